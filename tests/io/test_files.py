import os
import subprocess

from jaxstyle.io.files import write_atomically, write_bytes
from tests.helpers import build_environment, build_python_command, run_python

_WRITER = """
import sys
from jaxstyle.io.files import write_atomically
with write_atomically(sys.argv[1]) as part:
    part.write_text("half")
    print(flush=True)
    input()
"""


def test_replaced_file_keeps_its_permissions_and_is_staged_privately(tmp_path):
    (private := tmp_path / "a").touch(0o600)
    with write_atomically(private) as temporary:
        temporary.write_text("new")
        assert [part.stat().st_mode & 0o077 for part in tmp_path.glob(".*")] == [0]
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)


def test_write_removes_the_staging_directory_of_a_killed_process_only(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        build_python_command("-c", _WRITER, tmp_path / "a"), env=build_environment(), **pipes
    ) as child:
        child.stdout.readline()
        write_bytes(tmp_path / "b", b"")
        assert [part.read_text() for part in tmp_path.rglob("a")] == ["half"]
        child.kill()
    write_bytes(tmp_path / "b", b"")
    assert os.listdir(tmp_path) == ["b"]


def test_reading_images_changes_no_global_setting():
    result = run_python(
        "-c",
        "import warnings, numpy; from PIL import Image; Image.init()\n"
        "def settings(): return Image.MAX_IMAGE_PIXELS, warnings.filters[:], dict(Image.OPEN)\n"
        "before = settings()\n"
        "import jaxstyle; jaxstyle.read_image('tests/data/astronaut.heic')\n"
        "assert settings() == before",
    )
    assert (result.returncode, result.stderr) == (0, "")
