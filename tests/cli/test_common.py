import gc
import importlib.util
import os
import subprocess
import warnings

import pytest

from jaxstyle import InputError
from jaxstyle.cli import common, train
from jaxstyle.cli.common import command
from tests.helpers import build_environment, build_python_command, run_python

_COMPILE = """
import sys, jax
from jaxstyle.cli import cache, common

@common.command
def main(arguments):
    cache.MAX_BYTES = int(sys.argv[1])
    cache.enable_compilation_cache()
    for size in sys.argv[2:]:
        jax.jit(jax.lax.sin).lower(jax.ShapeDtypeStruct([int(size)], "float32")).compile()

main()
"""


def test_the_cache_is_bounded_and_replaces_a_truncated_entry(tmp_path):
    def compile_programs(max_bytes, *sizes):
        done = run_python("-c", _COMPILE, max_bytes, *sizes, JAXSTYLE_CACHE=str(tmp_path))
        assert (done.returncode, done.stderr) == (0, "")
        return {path: path.stat().st_size for path in tmp_path.glob("compiled/*-cache")}

    ((entry, size),) = compile_programs(10**6, 1).items()
    entry.write_bytes(entry.read_bytes()[:50])
    (tmp_path / "compiled" / "without-access-time-cache").write_bytes(bytes(10 * size))
    sizes = compile_programs(5 * size, 2, 1, 3)
    assert sizes[entry] > size / 2 and sum(sizes.values()) <= 5 * size and len(sizes) > 1


def test_a_parameter_is_spelled_as_its_flag_and_a_warning_is_one_line(capsys):
    @command
    def main(arguments):
        warnings.warn("skipped 2 packets", stacklevel=1)
        raise InputError("content_zoom must be in [0, 0.5], got content_zoom", parameter="content_zoom")

    with pytest.raises(SystemExit, match="2"):
        main([])
    expected = ["warning: skipped 2 packets", "error: --content-zoom must be in [0, 0.5], got content_zoom"]
    assert capsys.readouterr().err.splitlines() == expected


def test_running_out_of_memory_is_one_line(capsys):
    @command
    def main(arguments):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.\nBufferAssignment")

    with pytest.raises(SystemExit, match="2"):
        main([])
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")


def test_a_command_called_from_python_keeps_the_allocator_and_collector_settings(monkeypatch):
    monkeypatch.setattr(common, "keep_freed_memory", pytest.fail)
    threshold = gc.get_threshold()
    command(lambda arguments: common.start_jax())([])
    assert gc.get_threshold() == threshold and threshold[0] < 200_000


def test_training_without_grain_names_the_python_version(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="2"):
        train.main(["--config", "ctdp"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "needs Python 3.14" in line and "uv run" in line


def test_a_closed_pipe_does_not_end_the_command():
    script = (
        "from jaxstyle.cli.common import *\n@command\n"
        "def main(_): print_output_path('a'); log_message('b'); return 7\nmain()"
    )
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as closed:
        assert (
            subprocess.run(
                build_python_command("-c", script), env=build_environment(), stdout=closed, stderr=closed
            ).returncode
            == 7
        )
