"""Orbax checkpoints. Each is written atomically, and the last two are kept."""

import itertools
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from jaxstyle.errors import InputError, describe_error
from jaxstyle.models.tensors import get_tensors
from jaxstyle.training.step import State


def list_checkpoints(directory: Path) -> list[Path]:
    """Returns the committed checkpoints in `directory`, newest first."""
    paths = [path for path in directory.glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: int(path.name), reverse=True)


def restore_checkpoint(directory: Path, initial: State) -> tuple[State, list[str]]:
    """Returns the newest readable state, or `initial` if there is no checkpoint, and a message for each unreadable one.

    Unreadable checkpoints move to `damaged-checkpoints`, but only once an older one has been read.
    """
    target, failures = get_tensors(initial), {}
    state = initial
    for path in list_checkpoints(directory):
        try:
            with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
                tensors = checkpointer.restore(path.resolve() / "default", target)
            state = jax.tree.unflatten(jax.tree.structure(initial), [tensors[name] for name in target])
            break
        except Exception as error:  # TensorStore reports damage under many types
            failures[path] = describe_error(error)[:200]
    if failures and state is initial:
        raise InputError(
            f"{directory}: no checkpoint is readable ({next(iter(failures.values()))}); "
            f"train into another --workdir with --start {directory.parent}"
        )

    messages = []
    multihost_utils.sync_global_devices("restored")
    for path in failures if jax.process_index() == 0 else ():
        candidates = (directory.with_name("damaged-checkpoints") / f"{path.name}-{n}" for n in itertools.count(1))
        destination = next(candidate for candidate in candidates if not candidate.exists())
        destination.parent.mkdir(exist_ok=True)
        path.rename(destination)
        messages.append(f"the checkpoint of step {path.name} is damaged, and was moved to {destination}")
    multihost_utils.sync_global_devices("moved")
    return state, messages


def save_checkpoint(directory: Path, step: int, state: State) -> None:
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(2),
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
    )
    try:
        with ocp.CheckpointManager(directory.resolve(), options=options) as manager:
            # Stored by name, so that the format does not depend on how Flax and Optax nest their classes.
            manager.save(step, args=ocp.args.StandardSave(get_tensors(state)), force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        raise InputError(
            f"{directory}: cannot write step {step}; earlier checkpoints are intact ({describe_error(error)[:200]})"
        ) from error
