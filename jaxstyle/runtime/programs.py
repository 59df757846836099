"""Compiled programs, of which a process keeps a bounded number."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import jax

from jaxstyle.ops.backend import is_tuned_for_cpu

_MAX_PROGRAMS = 96  # for each function


def bounded_jit[R](function: Callable[..., R], donate_argnums: tuple[int, ...] = ()) -> Callable[..., R]:
    """`jax.jit` that drops its programs after every `_MAX_PROGRAMS` traces. Keyword-only parameters are static.

    JAX would keep thousands, and each holds hundreds of memory mappings, of which Linux allows 65,530.
    """
    trace_counter, is_full = itertools.count(1), False

    @functools.wraps(function)
    def trace(*args: object, **kwargs: object) -> R:
        nonlocal is_full
        is_full |= next(trace_counter) % _MAX_PROGRAMS == 0
        return function(*args, **kwargs)

    static_names = inspect.getfullargspec(inspect.unwrap(function)).kwonlyargs
    jitted = jax.jit(trace, static_argnames=static_names, donate_argnums=donate_argnums)

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> R:
        nonlocal is_full
        if is_full:
            is_full = False
            jitted.clear_cache()  # type: ignore[attr-defined]
        return jitted(*args, **kwargs)

    return call


@functools.partial(jax.tree_util.register_dataclass, data_fields=["leaves"], meta_fields=["structure"])
@dataclasses.dataclass(frozen=True, eq=False)
class FlatModule[Module]:
    """A Flax module flattened once. Traversing it on every call would cost as much as a GPU's whole pass."""

    leaves: list[jax.Array]
    structure: Any

    def unflatten(self) -> Module:
        return jax.tree.unflatten(self.structure, self.leaves)


def flatten_module[Module](module: Module) -> FlatModule[Module]:
    return FlatModule(*jax.tree.flatten(module))


def leaf_jit[R](function: Callable[..., R], donate_argnums: tuple[int, ...] = ()) -> Callable[..., R]:
    """`bounded_jit` for a function that has no loop and runs no user's code. Its float32 products keep all their bits.

    JAX's own operations are not traced as nested programs, which saves a quarter of the time that tracing takes.
    """

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> R:
        # A CPU always keeps the bits, and the explicit request makes XLA choose slower kernels there.
        precision = None if jax.default_backend() == "cpu" else "highest"
        with jax.default_matmul_precision(precision), jax.disable_jit(is_tuned_for_cpu()):
            return function(*args, **kwargs)

    return bounded_jit(call, donate_argnums)
