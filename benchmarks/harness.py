"""Timing, test images and tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxstyle.assets import EXAMPLE_PAINTING, PHOTOS
from jaxstyle.io.arrays import resize
from jaxstyle.io.images import read_image

ROOT = Path(__file__).parents[1]
type Rows = Iterable[Mapping[str, object]]
type Runner = Callable[[np.ndarray], np.ndarray]


def load_content(height: int, width: int, name: str = "coffee") -> np.ndarray:
    return resize(read_image(PHOTOS / f"{name}.jpg"), (height, width))


def load_style() -> np.ndarray:
    return read_image(EXAMPLE_PAINTING)


def time_interleaved(
    runs: Mapping[str, Callable[[], object]], seconds: float = 4, min_rounds: int = 1
) -> dict[str, float]:
    """Returns the median milliseconds of each of `runs`, alternated for `seconds` after one untimed warm-up round."""
    for run in runs.values():
        run()
    times: dict[str, list[float]] = {name: [] for name in runs}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or min(map(len, times.values())) < min_rounds:
        for name, run in runs.items():
            time.sleep(0.01)  # lets the previous run's threads stop spinning
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * float(np.median(values)) for name, values in times.items()}


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def run_python(*arguments: object, expected_status: int = 0, **environment: str) -> ProcessUsage:
    """Runs Python with `arguments`. Peak memory is polled, since a child inherits its parent's `ru_maxrss`."""
    start, peak = time.perf_counter(), 0.0
    command = [sys.executable, *map(str, arguments)]
    devnull = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=ROOT, stdout=devnull, stderr=devnull, env=os.environ | environment) as child:
        while child.poll() is None:
            for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                peak = int(line.split()[1]) * 1024 / 1e6 if line.startswith("VmHWM") else peak
            time.sleep(0.01)
    if child.returncode != expected_status:
        raise RuntimeError(f"exit status {child.returncode} from {command}")
    return ProcessUsage(time.perf_counter() - start, peak)


def format_ratio(value: float) -> str:
    return f"{value:.2f}x"


def format_table(rows: Sequence[Mapping[str, object]]) -> str:
    def format_cell(value: object) -> str:
        return (
            f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}" if isinstance(value, float) else str(value)
        )

    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([format_cell(row.get(name, "")) for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
