"""The training loop of every task, data-parallel over all devices and hosts."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxstyle.errors import InputError, build_missing_extra_error
from jaxstyle.io.images import write_image
from jaxstyle.io.sheets import build_sheet
from jaxstyle.models.header import RUN_MODEL
from jaxstyle.training.checkpoints import restore_checkpoint, save_checkpoint
from jaxstyle.training.config import TrainConfig
from jaxstyle.training.ctdp import CTDPTask
from jaxstyle.training.data import Batch, get_batch, prefetch_batches
from jaxstyle.training.distill import DistillTask
from jaxstyle.training.paper import AdaINTask, PretrainTask
from jaxstyle.training.recipe import RecipeTask
from jaxstyle.training.run_directory import MetricsLog, describe_run, lock_run_directory, write_config
from jaxstyle.training.step import State, create_state, make_step
from jaxstyle.training.task import AnyTask, Task

TASKS: dict[str, type[AnyTask]] = {
    "ctdp": CTDPTask,
    "pretrain": PretrainTask,
    "adain": AdaINTask,
    "recipe": RecipeTask,
    "distill": DistillTask,
}
MAX_CONSECUTIVE_SKIPS = 10
_PREVIEW_COUNT = 3


class Observer:
    """Receives a run's events. Setting `stop_requested` saves a checkpoint and ends the run."""

    stop_requested = False

    def on_download(self, done: int, total: int) -> None: ...

    def on_start(self, step: int) -> None: ...

    def on_message(self, message: str) -> None: ...

    def on_timing(self, step_seconds: float, wait_seconds: float) -> None:
        """Receives the duration of a step, and the part of it that was blocked on the input pipeline."""

    def stepped(self, metrics: dict[str, float]) -> None: ...


@contextlib.contextmanager
def _open_tensorboard(directory: Path, step: int) -> Iterator[Callable[[dict[str, float]], None]]:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise build_missing_extra_error("tensorboard", "--tensorboard") from error

    def write_metrics(metrics: dict[str, float]) -> None:
        for name in metrics.keys() - {"step"}:
            writer.add_scalar(name, metrics[name], metrics["step"])

    # An absolute path, since the writer takes "s3:" and "gs:" for cloud storage.
    with SummaryWriter(str(directory.resolve() / "tensorboard"), purge_step=step + 1, flush_secs=10) as writer:
        yield write_metrics


def _write_results(task: AnyTask, state: State, frozen: object, directory: Path, log: MetricsLog) -> None:
    """Writes the model, a preview and the loss plot."""
    average, frozen, step = jax.tree.map(lambda x: x.addressable_data(0), (state.average, frozen, state.step))
    model = task.export(average, frozen)
    task.save(directory / RUN_MODEL, model)
    columns = task.preview(model, get_batch(task.streams, range(_PREVIEW_COUNT)))
    (directory / "previews").mkdir(exist_ok=True)
    rows = list(zip(*(np.clip(column, 0, 1) for column in columns.values()), strict=True))
    write_image(directory / "previews" / f"{int(step):07}.jpg", build_sheet(rows, list(columns)))
    log.write_plot()


def _create_task(config: TrainConfig, observer: Observer) -> AnyTask:
    name = getattr(config, "task", None)
    task_class = TASKS.get(name) if isinstance(name, str) else name
    if not (isinstance(task_class, type) and issubclass(task_class, Task)):
        raise InputError(f"the config's task must be a subclass of Task or one of {', '.join(TASKS)}, not {name!r}")
    return task_class(config, observer.on_download)


def _run_steps(
    task: AnyTask, state: State, frozen: object, mesh: Mesh, observer: Observer
) -> Iterator[tuple[State, dict[str, float]]]:
    """Yields the state and the metrics after each step. The next step invalidates that state's buffers."""
    run_step, steps = make_step(task), range(int(state.step), task.config.steps)
    batches = iter(
        prefetch_batches(task.streams, task.config.batch_size, steps, jax.process_index(), jax.process_count())
    )

    def load_batch() -> tuple[dict[str, Array], float]:
        start_time = time.perf_counter()
        batch: Batch = next(batches, {})
        wait_seconds = time.perf_counter() - start_time
        # A stop request is part of the batch, so that all hosts agree on the last step.
        batch["stop"] = np.full(jax.local_device_count(), observer.stop_requested)
        return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("data")), batch), wait_seconds

    batch, _ = load_batch()
    for step in steps:
        start_time = time.perf_counter()
        state, results = run_step(state, frozen, batch)
        batch, wait_seconds = load_batch()  # overlaps the step, which runs asynchronously
        metrics = {name: value.item() for name, value in jax.device_get(results).items()}
        observer.on_timing(time.perf_counter() - start_time, wait_seconds)
        yield state, {"step": step + 1} | metrics


def train(config: TrainConfig, observer: Observer | None = None, task: AnyTask | None = None) -> int:
    """Trains, or resumes from the last checkpoint in `config.workdir`. Returns the step reached."""
    if config.workdir is None:
        raise InputError("--workdir must name a run directory")
    if config.batch_size % jax.device_count():
        raise InputError(f"--batch-size {config.batch_size} cannot be shared among {jax.device_count()} devices")
    directory, observer = Path(config.workdir), observer or Observer()
    task = task or _create_task(config, observer)
    mesh, run = Mesh(np.array(jax.devices()), "data"), describe_run(task)

    with lock_run_directory(directory, run) as changes, contextlib.ExitStack() as stack:
        params, frozen = task.start()
        state, frozen = jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec()), np.array(x)),
            (jax.jit(create_state, static_argnums=0)(config, params), frozen),
        )
        state, messages = restore_checkpoint(directory / "checkpoints", state)
        step = saved_step = int(state.step)
        if step > config.steps:
            raise InputError(f"{directory} has reached step {step}, past --steps {config.steps}")
        log = None
        listeners: list[Callable[[dict[str, float]], None]] = [observer.stepped]
        if jax.process_index() == 0:
            write_config(directory, run)
            log = MetricsLog(directory, step)
            if log.damaged_count:
                messages.append(f"dropped {log.damaged_count} damaged lines of {log.path}")
            listeners += [log.append, config.report]
            if config.tensorboard:
                listeners.append(stack.enter_context(_open_tensorboard(directory, step)))
        observer.on_start(step)
        for message in changes + messages:
            observer.on_message(message)

        skip_count = 0
        for state, metrics in _run_steps(task, state, frozen, mesh, observer):  # noqa: B020
            step, stop = int(metrics["step"]), metrics.pop("stop")
            for listener in listeners:
                listener(dict(metrics))
            skip_count = 0 if metrics["finite"] else skip_count + 1
            if skip_count:
                observer.on_message(f"step {step} was not finite, and was skipped")
            if skip_count == MAX_CONSECUTIVE_SKIPS:
                raise InputError(
                    f"{skip_count} steps in a row were not finite; the last checkpoint is of step {saved_step}. "
                    "Try a lower --learning-rate"
                )
            if stop or step == config.steps or (observer.stop_requested and jax.process_count() == 1):
                save_checkpoint(directory / "checkpoints", step, state)
                break
            if step % config.checkpoint_every == 0:
                save_checkpoint(directory / "checkpoints", saved_step := step, state)
                if log:
                    _write_results(task, state, frozen, directory, log)
        if log:
            _write_results(task, state, frozen, directory, log)

    for source in task.sources.values():
        if errors := list(source.errors.values()):
            observer.on_message(f"skipped {len(errors)} unreadable in {source.location}, such as {errors[0]}")
    return step
