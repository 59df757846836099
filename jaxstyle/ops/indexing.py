"""Index arithmetic that works on integers, traced values and symbolic sizes alike."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(*values: object) -> bool:
    return any(isinstance(x, jax.core.Tracer) or jax.export.is_symbolic_dim(x) for x in jax.tree.leaves(values))


def get_namespace(*values: object) -> ModuleType:
    """Returns NumPy if all `values` are concrete, since it compiles nothing, and otherwise `jax.numpy`."""
    return jnp if is_traced(values) else np


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def fold_index(index: Any, length: Any, wrap: bool = False) -> Any:
    """Maps `index` into `range(length)`: by mirroring at the edges or, with `wrap`, periodically."""
    if wrap:
        return index % length
    index = index % (2 * length)
    return get_namespace(index).minimum(index, 2 * length - 1 - index)
