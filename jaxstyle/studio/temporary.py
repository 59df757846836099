"""A temporary directory that does not outlive this process, however it ends."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_CLEANUP_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1])"


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """A child process deletes the directory when its standard input closes, which happens after SIGKILL too."""
    directory = tempfile.mkdtemp(prefix="jaxstyle-")
    command = [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(directory)
