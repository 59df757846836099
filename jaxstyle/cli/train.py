"""Trains a model. A config is a Python file with one frozen dataclass, and each field is a flag."""

import dataclasses
import datetime
import importlib.util
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from jaxstyle.cli.common import (
    INTERRUPTED,
    Arguments,
    Parser,
    command,
    get_given_fields,
    log_message,
    print_output_path,
    show_progress,
    start_jax,
)
from jaxstyle.errors import InputError
from jaxstyle.training.config import CTDPConfig, TrainConfig, list_bundled_configs, load_config

_WARMUP_STEP_COUNT = 2  # untimed, because they compile


def _parse_arguments(arguments: Arguments) -> tuple[TrainConfig, tuple[str, ...] | None]:
    parser = Parser(__doc__, add_help=False)
    parser.add_argument("--config", help=f"a file, or one of {', '.join(list_bundled_configs())}")
    name = parser.parse_known_args(arguments)[0].config
    parser.add_argument("-h", "--help", action="help", help="show this help; with --config, its flags too")
    parser.add_distributed_flag()
    if name is None:
        parser.parse_known_args(arguments)
        raise InputError(f"--config is needed: a file, or one of {', '.join(list_bundled_configs())}")
    cls = load_config(name)
    parser.add_fields(cls, f"fields of {name}")
    flags = parser.parse_args(arguments)
    config = cls(**get_given_fields(cls, flags))
    if config.workdir is None:
        style_suffix = f"-{Path(config.style).stem}" if isinstance(config, CTDPConfig) and config.style else ""
        config = dataclasses.replace(config, workdir=f"runs/{Path(name).stem}{style_suffix}")
    return config, flags.distributed


@dataclasses.dataclass
class _TerminalObserver:
    """An `Observer`, which is not imported because it loads JAX."""

    config: TrainConfig
    on_download: Callable[..., None]
    update_bar: Callable[..., None]
    on_message: Callable[[str], None] = log_message
    stop_requested: bool = False
    timings: list[tuple[float, float]] = dataclasses.field(default_factory=list)

    def request_stop(self, *_: object) -> None:
        self.stop_requested = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait

    def on_start(self, step: int) -> None:
        log_message(f"{'resuming at step ' + str(step) if step else 'starting'} in {self.config.workdir}")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.request_stop)

    def on_timing(self, step_seconds: float, wait_seconds: float) -> None:
        self.timings.append((step_seconds, wait_seconds))

    def stepped(self, metrics: dict[str, float]) -> None:
        self.update_bar(metrics["step"], self.config.steps, f"step {metrics['step']}, loss {metrics['loss']:.4g}")
        if len(self.timings) == _WARMUP_STEP_COUNT + 1:
            step_seconds = self.timings[-1][0]
            remaining = datetime.timedelta(seconds=round(step_seconds * (self.config.steps - metrics["step"])))
            log_message(f"{step_seconds:.2f} s a step: about {remaining} to go")

    def log_timings(self) -> None:
        if timings := self.timings[_WARMUP_STEP_COUNT:]:
            total, wait = map(sum, zip(*timings, strict=True))
            log_message(f"{total / len(timings) * 1e3:.1f} ms a step, {wait / total:.1%} of it waiting for data")


def _ignore_abandoned_write(event: sys.UnraisableHookArgs) -> None:
    """After one write of a checkpoint fails, each of the others would print a traceback."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


@command
def main(arguments: Arguments) -> int:
    if not importlib.util.find_spec("grain"):
        raise InputError(
            "training needs Python 3.14, since Grain has no build for a newer one. "
            "In a clone, `pip install uv && uv run --isolated train.py ...` fetches it"
        )
    config, distributed = _parse_arguments(arguments)
    import logging

    import jax

    if distributed is not None:
        # Only the first host writes the cache. On a resume it would run ahead, and time out while the others compile.
        jax.config.update("jax_enable_compilation_cache", False)
    start_jax(distributed)
    if jax.default_backend() == "cpu" and (warning := config.get_cpu_warning()):
        log_message(warning)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what our own errors say
    sys.unraisablehook = _ignore_abandoned_write
    from jaxstyle.training.loop import train

    with show_progress("downloading VGG-16") as downloading, show_progress("training") as update:
        observer = _TerminalObserver(config, downloading, update)
        step = train(config, observer)  # type: ignore[arg-type]
    observer.log_timings()
    print_output_path(Path(str(config.workdir), "model.safetensors"))
    if step < config.steps:
        log_message(f"saved at step {step}; the same command resumes from there")
    return INTERRUPTED if step < config.steps else 0
