"""The hidden directory from which an interrupted video resumes."""

import contextlib
import hashlib
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from jaxstyle.errors import InputError, describe_error
from jaxstyle.io.files import write_atomically

_STATE_FILE = "state.npz"


def _iter_fields(state: object, prefix: str = "") -> Iterator[tuple[str, object, str]]:
    """Yields the dotted path, the owner and the name of each array or number in nested objects."""
    for name, value in vars(state).items():
        if hasattr(value, "__dict__") and not hasattr(value, "__array__"):
            yield from _iter_fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, state, name


def save_state(directory: Path, times: list[int], state: object) -> None:
    arrays = {path: np.asarray(getattr(owner, name)) for path, owner, name in _iter_fields(state)}
    with write_atomically(directory / _STATE_FILE) as path:
        np.savez(path, times=times, allow_pickle=False, **arrays)


def restore_state(directory: Path, state: object) -> list[int]:
    """Sets the fields of `state`, and returns the saved `times`. Without an intact checkpoint it returns `[0]`."""
    try:
        with np.load(directory / _STATE_FILE) as file:
            arrays = dict(file)
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return [0]
    for path, owner, name in _iter_fields(state):
        setattr(owner, name, arrays[path] if arrays[path].ndim else arrays[path].item())
    return arrays["times"].tolist()


@contextlib.contextmanager
def open_checkpoint(target: Path, key: str) -> Iterator[Path]:
    """Yields a locked directory beside `target` for the job with the digest `key`.

    After a failure it remains if it holds a state. Success removes it, and any abandoned one of the same `target`.
    """
    prefix = f".jaxstyle-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}"
    directory = target.with_name(f"{prefix}-{key[:24]}.resume")
    try:
        directory.mkdir(exist_ok=True)
        with FileLock(directory / "lock", timeout=0):
            try:
                yield directory
            except BaseException:
                if not (directory / _STATE_FILE).exists():
                    shutil.rmtree(directory, ignore_errors=True)
                raise
    except Timeout as error:
        raise InputError(f"{target}: another process is writing the same video") from error
    except OSError as error:
        raise InputError(f"{target}: cannot write ({describe_error(error)})") from error
    for finished in list(target.parent.glob(f"{prefix}-*.resume")):
        with contextlib.suppress(OSError):  # in use
            FileLock(finished / "lock", timeout=0).acquire().lock.release()
            shutil.rmtree(finished)
