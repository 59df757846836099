"""`-` as a path: standard input and output pass through temporary files."""

import argparse
import contextlib
import functools
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxstyle.batch.targets import OutputOptions, get_result_suffix
from jaxstyle.cli.common import get_given_fields, print_output_path
from jaxstyle.errors import InputError
from jaxstyle.io.formats import open_image

_PIPE = Path("-")


def _save_standard_input(directory: Path) -> Path:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("- reads standard input, and nothing is piped into it")
    data = sys.stdin.buffer.read()
    with open_image(data, "standard input") as image:
        path = directory / f"stdin.{'jpg' if image.format in ('JPEG', 'MPO') else str(image.format).lower()}"
    path.write_bytes(data)
    return path


def _copy_to_standard_output(path: Path) -> None:
    with path.open("rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def redirect_pipes(flags: argparse.Namespace) -> Iterator[Callable[[Path], None]]:
    """Replaces `-` in `flags` with temporary paths. Yields the function to call with each written file."""
    inputs = flags.content, flags.style, flags.mask, flags.style_mask, (detail_masks := [flags.detail_mask])
    if sum(paths.count(_PIPE) for paths in inputs) > 1:
        raise InputError("standard input holds one image, so - can appear only once among the inputs")
    flags.is_piped = flags.output == str(_PIPE)
    with contextlib.ExitStack() as stack:
        get_directory = functools.cache(lambda: Path(stack.enter_context(tempfile.TemporaryDirectory())))
        for paths in inputs:
            paths[:] = [_save_standard_input(get_directory()) if path == _PIPE else path for path in paths]
        (flags.detail_mask,) = detail_masks
        if flags.is_piped:
            if sys.stdout.isatty():
                raise InputError("--output - writes an image's bytes: redirect them to a file or a pipe")
            suffix = get_result_suffix(flags.content[0], OutputOptions(**get_given_fields(OutputOptions, flags)))
            flags.output = str(get_directory() / f"stdout{suffix}")
        yield _copy_to_standard_output if flags.is_piped else print_output_path
