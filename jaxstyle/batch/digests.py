"""SHA-256 digests of files, arrays and settings."""

import functools
import hashlib
from pathlib import Path

import numpy as np
from PIL import Image

from jaxstyle.io.sequences import find_frame_paths, is_sequence

_DIGEST_LENGTH = 32  # hexadecimal digits
_PACKAGE = Path(__file__).parents[1]
_UNRELATED_PACKAGES = ("configs", "evaluation", "export", "studio", "training")


def compute_file_digest(path: Path) -> str:
    if is_sequence(path):
        return compute_digest(find_frame_paths(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def _serialize(value: object) -> bytes:
    match value:
        case Path():
            return compute_file_digest(value).encode()
        case list() | tuple():
            return compute_digest(*value).encode()
        case dict():
            return compute_digest(*sorted(value.items())).encode()
        case Image.Image():
            return _serialize([np.asarray(value), value.getpalette(), value.info])
        case _ if hasattr(value, "__array__"):
            array = np.asarray(value)
            return f"{array.shape}{array.dtype}".encode() + array.tobytes()
    return ascii(value).encode()


def compute_digest(*values: object) -> str:
    """Hashes a `Path` by its file's bytes, arrays and containers by their elements, and anything else by its repr."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(hashlib.sha256(_serialize(value)).digest())
    return digest.hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def compute_code_digest() -> str:
    """Hashes the source and the auxiliary networks that results depend on, so no version has to be raised by hand."""
    sources = [
        path for path in _PACKAGE.rglob("*.py") if path.relative_to(_PACKAGE).parts[0] not in _UNRELATED_PACKAGES
    ]
    return compute_digest(*sorted([*sources, *_PACKAGE.glob("assets/*.safetensors")]))
