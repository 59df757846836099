"""Finding a model file and reading its metadata, without loading JAX."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from jaxstyle.assets import find_bundled_models
from jaxstyle.errors import InputError, describe_error

FORMAT_VERSION = 1
METADATA_KEY = "jaxstyle"
RUN_MODEL = "model.safetensors"


class Header(NamedTuple):
    path: Path
    kind: str
    settings: dict[str, Any]


@contextlib.contextmanager
def open_safetensors(path: Path) -> Iterator[safe_open]:
    """Opens a file whose tensors all have a floating-point type that NumPy reads."""
    if path.exists() and not path.is_file():  # opening a FIFO would block
        raise InputError(f"{path}: not a regular file")
    try:
        with safe_open(path, "numpy") as file:
            for name in file.offset_keys():
                if (dtype := file.get_slice(name).get_dtype()) not in ("F16", "BF16", "F32", "F64"):
                    raise InputError(f"{path}: the tensor {name!r} has type {dtype}, not a float of 16 bits or more")
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: not a readable weights file ({describe_error(error)})") from error


def read_header(model: str | os.PathLike[str]) -> Header:
    """`model` is a bundled name, a weights file or a run directory."""
    path = find_bundled_models().get(str(model), Path(model))
    if path.is_dir():
        path /= RUN_MODEL
    if not path.exists():
        raise InputError(f"{path}: no such model; the bundled ones are {', '.join(find_bundled_models())}")
    metadata = None
    with open_safetensors(path) as file, contextlib.suppress(KeyError, ValueError, RecursionError):
        metadata = json.loads((file.metadata() or {})[METADATA_KEY])
    match metadata:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise InputError(f"{path}: format version {version} needs a newer jaxstyle")
        case {"format_version": int(), "kind": str(kind), "settings": dict(settings)} if kind.isprintable():
            return Header(path, kind, settings)
    raise InputError(f"{path}: not a jaxstyle model (its metadata names no architecture)")
