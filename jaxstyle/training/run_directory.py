"""A run directory's own files: config.json, metrics.jsonl and loss.png."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict, get_origin, get_type_hints

import filelock
import jax
from jax.experimental import multihost_utils

from jaxstyle.errors import InputError, describe_error
from jaxstyle.io.files import write_bytes
from jaxstyle.io.sheets import write_plots
from jaxstyle.models.header import RUN_MODEL
from jaxstyle.options import format_flag
from jaxstyle.training.task import AnyTask

FORMAT_VERSION = 1
_LOCK_FILE = ".lock"
_MUTABLE_FIELDS = ("workdir", "steps", "checkpoint_every", "half", "tensorboard")
_PATH_FIELDS = ("content", "style", "start", "vgg_weights")
_OBJECTIVE_INDEPENDENT_FIELDS = ("content", "style", "seed", "optimizer", "absolute")


class RunInfo(TypedDict):
    """The contents of config.json."""

    format_version: int
    task: str
    objective: int
    config: dict[str, object]
    fingerprints: dict[str, str]
    data: dict[str, str]


def describe_run(task: AnyTask) -> RunInfo:
    fields = json.loads(json.dumps(dataclasses.asdict(task.config)))
    fields |= {
        name: str(Path(fields[name]).resolve()) for name in _PATH_FIELDS if fields[name] and Path(fields[name]).exists()
    }
    return {
        "format_version": FORMAT_VERSION,
        "task": str(getattr(task.config.task, "__name__", task.config.task)),
        "objective": task.objective,
        "config": fields,
        "fingerprints": task.fingerprints,
        "data": {name: source.compute_fingerprint() for name, source in task.sources.items()},
    }


def _read_config(path: Path) -> RunInfo:
    advice = f"restore it, or train into another --workdir with --start {path.parent}"
    try:
        run = {"objective": 1, "data": {}} | json.loads(path.read_bytes())  # jaxstyle 0.1 wrote neither
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: damaged ({describe_error(error)}); {advice}") from error
    if isinstance(version := run.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path}: format version {version} needs a newer jaxstyle")
    for name, annotation in get_type_hints(RunInfo).items():
        if not isinstance(run.get(name), get_origin(annotation) or annotation):
            raise InputError(f"{path}: damaged (no valid {name}); {advice}")
    return run


def _check_resumable(directory: Path, run: RunInfo) -> list[str]:
    """Raises unless `directory` is empty or holds this same run. Returns a message for each tolerated change."""
    path = directory / "config.json"
    if not path.exists():
        if any(entry.name[0] != "." for entry in directory.iterdir()):
            raise InputError(f"{directory}: not a run directory, and not empty; choose another --workdir")
        return []
    old = _read_config(path)
    if old["task"] != run["task"]:
        raise InputError(
            f"{directory} holds a run of the task {old['task']}, not {run['task']}; choose another --workdir"
        )
    if not any(entry.name.isdigit() for entry in (directory / "checkpoints").glob("*")):
        if (directory / RUN_MODEL).exists():
            raise InputError(
                f"{directory} holds a trained model but no checkpoint; choose another --workdir, "
                f"and add --start {directory} to continue from that model"
            )
        return []  # no trained state exists

    messages, fixed = [], [name for name in run["config"] if name not in _MUTABLE_FIELDS]
    if old["objective"] != run["objective"]:
        # Loss weights, sizes and learning rates do not carry over between objectives.
        fixed = [name for name in fixed if name in _OBJECTIVE_INDEPENDENT_FIELDS]
        messages.append(f"the objective has changed since {directory} was trained; its new settings apply")
    for name in fixed:
        if (before := old["config"].get(name, now := run["config"][name])) != now:
            raise InputError(
                f"{directory} was trained with {format_flag(name)} {before}, not {now}; choose another --workdir"
            )
    for name, value in run["fingerprints"].items():
        if old["fingerprints"].get(name) != value:
            raise InputError(f"the image of {format_flag(name)} has changed since {directory} was trained")
    return messages + [
        f"the images of {format_flag(name)} have changed since {directory} was trained; using the current ones"
        for name, value in run["data"].items()
        if old["data"].get(name, value) != value
    ]


def write_config(directory: Path, run: RunInfo) -> None:
    write_bytes(directory / "config.json", json.dumps(run, indent=2).encode())


@contextlib.contextmanager
def lock_run_directory(directory: Path, run: RunInfo) -> Iterator[list[str]]:
    """The first host holds the lock. Yields a message for each change since `directory` was last trained."""
    directory.mkdir(parents=True, exist_ok=True)
    messages = _check_resumable(directory, run)
    with contextlib.ExitStack() as stack:
        multihost_utils.sync_global_devices("checked")
        if jax.process_index() == 0:
            try:
                stack.enter_context(filelock.FileLock(directory / _LOCK_FILE, timeout=0))
            except filelock.Timeout as error:
                raise InputError(f"{directory}: another run is using this directory") from error
            if not (directory / "config.json").exists():
                write_config(directory, run)
        multihost_utils.sync_global_devices("locked")
        yield messages


def _parse_row(line: bytes) -> dict[str, float] | None:
    try:
        row = json.loads(line, parse_int=float)
        if math.isfinite(row["step"]) and all(isinstance(value, float | bool | None) for value in row.values()):
            return row
    except ValueError, TypeError, KeyError, RecursionError:
        pass
    return None


class MetricsLog:
    """One JSON line a step. Damaged lines are dropped, as are those past the checkpoint that a run resumes from."""

    def __init__(self, directory: Path, step: int) -> None:
        self.path = directory / "metrics.jsonl"
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        rows = {line: row for line in lines if (row := _parse_row(line))}
        self.damaged_count = len(set(lines) - rows.keys())
        kept = {line: row for line, row in rows.items() if row["step"] <= step}
        write_bytes(self.path, b"".join(line + b"\n" for line in kept))
        self._rows = list(kept.values())

    def append(self, row: dict[str, float]) -> None:
        self._rows.append(row)
        with self.path.open("a") as file:
            file.write(json.dumps({name: x if math.isfinite(x) else None for name, x in row.items()}) + "\n")

    def write_plot(self) -> None:
        rows = [row for row in self._rows if row.get("finite")]
        rows = rows[:: len(rows) // 2000 + 1]
        if rows:
            names = ["loss", *(name for name in rows[-1] if name not in ("loss", "step", "finite"))]
            panels = {name: [row.get(name, math.nan) for row in rows] for name in names}
            write_plots(self.path.with_name("loss.png"), [row["step"] for row in rows], panels, bars=False)
