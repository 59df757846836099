"""What all commands share: flags from dataclasses, one-line errors, progress bars and JAX's setup."""

import argparse
import atexit
import contextlib
import dataclasses
import functools
import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from PIL import Image

from jaxstyle.cli.cache import CACHE_WARNING, enable_compilation_cache, remove_cache_entries
from jaxstyle.errors import InputError, describe_error, describe_memory_error
from jaxstyle.io.files import MAX_PIXELS
from jaxstyle.memory import keep_freed_memory
from jaxstyle.options import format_flag, get_options

if TYPE_CHECKING:
    from rich.progress import Progress

Arguments = Sequence[str] | None
INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


def _print_line(line: object, stream: TextIO) -> None:
    """A closed pipe, as after `head`, does not stop the work."""
    try:
        print(line, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def log_message(message: str) -> None:
    """Prints to standard error. Control characters in a file name must not reach the terminal."""
    _print_line(_escape_control_characters(message), sys.stderr)


def log_error(error: InputError) -> None:
    """Spells the parameter that a library error names as its flag."""
    message = str(error)
    if error.parameter:
        message = re.sub(rf"(?<![\w-]){re.escape(error.parameter)}\b", format_flag(error.parameter), message, count=1)
    log_message(f"error: {message}")


def print_output_path(path: Path) -> None:
    """Prints to standard output, where a pipe gets the exact bytes of `path`."""
    _print_line(_escape_control_characters(str(path)) if sys.stdout.isatty() else path, sys.stdout)


def _escape_control_characters(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Parser(argparse.ArgumentParser):
    def __init__(self, description: str | None, add_help: bool = True) -> None:
        super().__init__(description=description, allow_abbrev=False, add_help=add_help)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def add_fields(self, cls: type, title: str, names: Iterable[str] | None = None, **defaults: str) -> None:
        """Adds a flag for each field of the dataclass `cls`. Only the flags that are given appear in the namespace.

        `defaults` replaces a field's default in the help text.
        """
        group, options = self.add_argument_group(title), get_options(cls)
        for option in (options[name] for name in names or options):
            shown = " ".join(map(str, option.default)) if isinstance(option.default, tuple) else option.default
            shown = defaults.get(option.name, shown)
            default = "" if shown is None or shown is False else f" (default: {shown})"
            add_flag = functools.partial(group.add_argument, option.flag, default=argparse.SUPPRESS)
            if option.kind is bool:
                action = add_flag(action=argparse.BooleanOptionalAction)
            else:
                metavar = None if option.choices else "TEXT" if option.kind is str else "N"
                kind = _parse_optional_text if option.optional and option.kind is str else option.kind
                action = add_flag(type=kind, nargs=option.count, choices=option.choices, metavar=metavar)
            action.help = option.info.help + default

    def add_vgg_weights_flag(self) -> None:
        description = "torchvision's VGG-16 weights, instead of the download"
        self.add_argument("--vgg-weights", type=Path, metavar="PATH", help=description)

    def add_distributed_flag(self) -> None:
        self.add_argument(
            "--distributed",
            nargs="*",
            metavar="HOST:PORT COUNT INDEX",
            help="run on several machines; under Slurm or MPI, give no values and start one task for each GPU",
        )


def _parse_optional_text(text: str) -> str | None:
    return None if text == "none" else text


def get_given_fields(cls: type, flags: argparse.Namespace) -> dict[str, Any]:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(cls) if field.name in flags}


def _show_warning(message: Warning | str, *location: object) -> None:
    if not (match := CACHE_WARNING.match(str(message))):
        log_message(f"warning: {message}")
    elif match[1] == "reading":  # the cache only saves time, so its errors are not shown
        remove_cache_entries(match[2])


def _configure_process(exit_status: list[int]) -> None:
    """Applies the process-wide settings. The process will exit with the status that is appended to `exit_status`."""

    def exit_immediately() -> None:
        """Skips Python's teardown, which is slow, and can crash while XLA is running an interrupted program."""
        if exit_status:
            with contextlib.suppress(BrokenPipeError):
                sys.stderr.flush()
                sys.stdout.flush()
            os._exit(exit_status[0])

    atexit.register(exit_immediately)  # handlers that libraries register later still run first
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, so that files are cleaned up
    keep_freed_memory()
    gc.set_threshold(1_000_000)  # imports and tracing create a million long-lived objects, which each collection visits


def _run_command(run: Callable[[Arguments], int | None], arguments: Arguments) -> int:
    try:
        return run(arguments) or 0
    except InputError as error:
        log_error(error)
    except BrokenPipeError:
        return _BROKEN_PIPE
    except OSError as error:
        log_message(f"error: {error.filename or 'system'}: {describe_error(error)}")
    except KeyboardInterrupt:
        log_message("interrupted")
        return INTERRUPTED
    except Exception as error:
        if not (message := describe_memory_error(error)):
            raise
        log_message(f"error: {message}")
    return 2


def command(run: Callable[[Arguments], int | None]) -> Callable[..., None]:
    """Decorates an entry point: bad input becomes one line and exit status 2, and a warning one line."""

    @functools.wraps(run)
    def main(arguments: Arguments = None) -> None:
        exit_status: list[int] = []
        if arguments is None:  # not called from another Python program
            _configure_process(exit_status)
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is 179 megapixels
        if isinstance(sys.stdout, io.TextIOWrapper):  # a file name need not be valid in the locale's encoding
            sys.stdout.reconfigure(encoding=sys.getfilesystemencoding(), errors=sys.getfilesystemencodeerrors())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")  # malformed EXIF blocks are common and harmless
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            exit_status.append(_run_command(run, arguments))
        if exit_status[0]:
            sys.exit(exit_status[0])

    return main


def start_jax(distributed: Sequence[str] | None = None) -> None:
    """Enables the compilation cache, joins the cluster that `--distributed` names, and logs the local devices."""
    if distributed and not (match := re.fullmatch(r"(\S+:\d{1,5}) (\d{1,9}) (\d{1,9})", " ".join(distributed))):
        raise InputError("--distributed takes HOST:PORT, the number of processes, and this one's index from 0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import logging

    import jax

    logging.getLogger("jax._src.xla_bridge").setLevel(logging.ERROR)  # the hint below replaces its warning
    enable_compilation_cache()
    if distributed is not None:
        try:
            jax.distributed.initialize(*((match[1], int(match[2]), int(match[3])) if distributed and match else ()))
        except ValueError as error:
            raise InputError(f"--distributed: {describe_error(error)}") from error
    devices = jax.local_devices()
    log_message(f"device: {devices[0].device_kind}" + (f" x{len(devices)}" if len(devices) > 1 else ""))
    if devices[0].platform == "cpu" and any(map(os.path.exists, ("/dev/nvidia0", "/usr/lib/wsl/lib/nvidia-smi"))):
        log_message(
            'an NVIDIA GPU is unused: pip install ".[cuda13]", or ".[cuda12]" for a driver older than 580 '
            "or a GPU older than Turing (compute capability 7.5)"
        )


@functools.cache
def _get_progress_display() -> Progress:
    from rich import console, progress

    columns = [*progress.Progress.get_default_columns(), progress.TextColumn("{task.fields[detail]}")]
    return progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=sys.stdout.isatty())


@contextlib.contextmanager
def show_progress(description: str) -> Iterator[Callable[..., None]]:
    """Yields `update(done, total)`. On a terminal, a bar appears with the first call that has `done < total`."""
    task, previous = None, 0

    def update(done: int, total: int, detail: str = "") -> None:
        nonlocal task, previous
        if task is None and done < total and sys.stderr.isatty():
            task = _get_progress_display().add_task(description, total=total, completed=done, detail=detail)
            _get_progress_display().start()
        if task is not None:
            display = _get_progress_display()
            set_state = display.reset if done < previous else display.update  # the next file starts at 0
            set_state(task, completed=(previous := done), total=total, detail=detail)

    try:
        yield update
    finally:
        if task is not None:
            _get_progress_display().stop()
            _get_progress_display().remove_task(task)
