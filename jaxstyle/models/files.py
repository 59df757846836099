"""Model files: safetensors, with the architecture and the format version in the metadata."""

import functools
import json
import os
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import DTypeLike

from jaxstyle.assets import find_bundled_models
from jaxstyle.errors import InputError
from jaxstyle.io.files import write_bytes
from jaxstyle.models.base import Model
from jaxstyle.models.ctdp import CTDP
from jaxstyle.models.header import FORMAT_VERSION, METADATA_KEY, open_safetensors, read_header
from jaxstyle.models.imagenet import Progress, load_imagenet_tensors
from jaxstyle.models.lite import Lite
from jaxstyle.models.tensors import get_tensors, with_tensors
from jaxstyle.models.vgg import VGG
from jaxstyle.specs import SPECS, get_spec

ModelSource = Model | str | os.PathLike[str]
_KINDS: dict[str, type[Model]] = {}


def register_model[ModelClass: type[Model]](cls: ModelClass) -> ModelClass:
    """A class decorator that lets `stylize` use a model of your own, and `load_model` read its files.

    Files are loaded into `cls(None, **settings)`, whose parameters need only have the right shapes.
    """
    _KINDS[cls.kind], SPECS[cls.kind] = cls, cls.spec
    return cls


for _bundled_class in (Lite, VGG, CTDP):
    register_model(_bundled_class)


def get_model_class(kind: str) -> Any:
    get_spec(kind)  # imports its plugin, if any
    return _KINDS[kind]


def load_model(
    model: str | os.PathLike[str] = "lite",
    *,
    vgg_weights: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Model:
    """Loads a bundled model by name, a weights file or a run directory.

    A model on the ImageNet VGG-16 downloads that once, calling `progress(done, total)`, unless
    `vgg_weights` names a file that holds it.
    """
    path, kind, settings = read_header(model)
    try:
        skeleton = get_model_class(kind)(None, **settings)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: unknown architecture {kind} {settings}") from error
    with open_safetensors(path) as file:
        tensors = file.get_tensors()
    if settings.get("imagenet"):
        encoder = load_imagenet_tensors(16, vgg_weights, progress)
        tensors |= {f"encoder.{name}": tensor for name, tensor in encoder.items()}
    elif vgg_weights is not None:
        raise InputError(f"vgg_weights does not apply to {model}, which holds all its weights", "vgg_weights")
    return with_tensors(skeleton, tensors, path)


def save_model(path: str | os.PathLike[str], model: Model, *, dtype: DTypeLike = np.float32) -> None:
    """Writes a file that `load_model` reads, atomically."""
    if np.dtype(dtype).name not in ("float16", "bfloat16", "float32", "float64"):
        raise InputError(f"dtype must be a float of 16 bits or more, got {np.dtype(dtype).name}")
    settings = model.settings()
    tensors = {
        name: np.asarray(tensor, dtype, order="C")
        for name, tensor in get_tensors(model).items()
        if not (settings.get("imagenet") and name.startswith("encoder."))
    }
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise InputError(f"{path}: not written, because the weights are not finite")
    metadata = {"format_version": FORMAT_VERSION, "kind": model.kind, "settings": settings}
    write_bytes(path, safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(metadata)}))


@functools.cache
def _load_bundled_model(name: str) -> Model:
    return load_model(name)


def resolve_model(model: ModelSource) -> Model:
    """Loads `model` unless it is a `Model`. Only bundled models are cached, since other files may change."""
    if isinstance(model, Model):
        return model
    return _load_bundled_model(str(model)) if str(model) in find_bundled_models() else load_model(model)
