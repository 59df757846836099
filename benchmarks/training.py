"""The step time of every training config, and a whole `ctdp_quick` run."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

import jaxstyle
from benchmarks import baselines
from benchmarks.harness import Rows, format_ratio, run_python, time_interleaved
from benchmarks.networks import DEVICE, MEMORY_FORMATS
from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO
from jaxstyle.evaluation.metrics import compute_jensen_shannon
from jaxstyle.training.config import list_bundled_configs, load_config
from jaxstyle.training.data import get_batch, prefetch_batches
from jaxstyle.training.loop import Observer, train
from jaxstyle.training.paper import AdaINTask
from jaxstyle.training.step import create_state, make_step


class StepTimer(Observer):
    def __init__(self, step_count: int) -> None:
        self.step_count, self.timings = step_count, []

    def on_timing(self, step_seconds: float, wait_seconds: float) -> None:
        self.timings.append((step_seconds, wait_seconds))
        self.stop_requested = len(self.timings) >= self.step_count


def _time_config(name: str) -> dict[str, object]:
    # The untimed steps compile, and on a GPU empty the prefetch buffer.
    untimed_count, timed_count = (2, 4) if jax.default_backend() == "cpu" else (36, 100)
    with tempfile.TemporaryDirectory() as directory:
        config, timer = load_config(name)(workdir=directory), StepTimer(untimed_count + timed_count)
        train(config, timer)
    step, wait = np.mean(timer.timings[untimed_count:], 0)
    batch = f"{config.batch_size} of {config.crop_size}"
    return {"config": name, "batch": batch, "step, ms": step * 1e3, "waiting for data": f"{wait / step:.1%}"}


def measure_training_steps(sizes: list[str]) -> Rows:
    """A step of each config at its defaults, and the fraction of it that is blocked on the input pipeline."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as executor:
        return list(executor.map(_time_config, list_bundled_configs()))


def measure_ctdp_quick(sizes: list[str]) -> Rows:
    """`train.py --config ctdp_quick` on Café Terrace at Night, with an empty cache."""
    config, style = load_config("ctdp_quick")(), jaxstyle.read_image(EXAMPLE_PAINTING)
    with tempfile.TemporaryDirectory() as directory:
        flags = "--config", "ctdp_quick", "--style", EXAMPLE_PAINTING, "--workdir", f"{directory}/run"
        run = run_python("train.py", *flags, JAXSTYLE_CACHE=directory, HF_HUB_OFFLINE="1")
        results = [jaxstyle.stylize(EXAMPLE_PHOTO, model=model) for model in (config.start, f"{directory}/run")]
    yield {
        "steps": config.steps,
        "minutes": run.seconds / 60,
        "peak MB": run.peak_megabytes,
        "palette JSD: before, after": ", ".join(f"{compute_jensen_shannon(x, style, (1, 1)):.2f}" for x in results),
    }


def measure_adain_step(sizes: list[str]) -> Rows:
    """A step of configs/adain.py against the same step in PyTorch, and the input pipeline, in milliseconds."""
    config = load_config("adain")(batch_size=4, crop_size=128)
    task = AdaINTask(config)
    params, frozen = task.start()
    state, step = jax.tree.map(jax.numpy.copy, create_state(config, params)), make_step(task)
    batch = get_batch(task.streams, range(config.batch_size))

    def ours() -> None:
        nonlocal state
        state = jax.block_until_ready(step(state, frozen, batch | {"stop": np.zeros(1, bool)}))[0]

    half = task.dtype == "bfloat16"
    theirs = {
        name: baselines.make_training_step(batch, DEVICE, name == "channels-last", half) for name in MEMORY_FORMATS
    }
    ms = time_interleaved({"ours": ours} | theirs)
    load_batches = {"": lambda: list(prefetch_batches(task.streams, config.batch_size, range(16)))}
    loading = time_interleaved(load_batches, 1)[""] / 16
    gain = format_ratio(min(ms[name] for name in MEMORY_FORMATS) / ms["ours"])
    yield {"batch": f"{config.batch_size} of {config.crop_size}", "vs best": gain} | ms | {"loading a batch": loading}
