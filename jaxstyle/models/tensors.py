"""A module's parameters as a flat dictionary, by dotted name."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import KeyPath
from numpy.typing import ArrayLike

from jaxstyle.errors import InputError


def _format_name(path: KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def get_tensors(tree: object) -> dict[str, Any]:
    return {_format_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def with_tensors[Tree](skeleton: Tree, tensors: Mapping[str, ArrayLike], source: object) -> Tree:
    """Returns `skeleton` with every parameter taken from `tensors`. Errors name `source`."""

    def get_checked_tensor(path: KeyPath, placeholder: Array | jax.ShapeDtypeStruct) -> np.ndarray:
        name = _format_name(path)
        if name not in tensors:
            raise InputError(f"{source}: the tensor {name} is missing")
        tensor = np.asarray(tensors[name], np.float32)
        if tensor.shape == (1,) and not placeholder.shape:  # a model file may store a scalar with this shape
            tensor = tensor.reshape(())
        if tensor.shape != placeholder.shape:
            raise InputError(f"{source}: the tensor {name} has shape {tensor.shape}, not {placeholder.shape}")
        if not np.isfinite(tensor).all():
            raise InputError(f"{source}: the tensor {name} is not finite")
        return tensor

    return jax.device_put(jax.tree.map_with_path(get_checked_tensor, skeleton))


def from_torch_layout(weight: np.ndarray) -> np.ndarray:
    """`(out, in, h, w) -> (h, w, in, out)`."""
    return np.moveaxis(weight, (0, 1), (-1, -2)) if weight.ndim == 4 else weight
