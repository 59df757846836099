"""The one switch between the rewrites that XLA runs faster and their reference implementations."""

from contextlib import AbstractContextManager

import jax

_plain = jax.make_user_context(False)  # a key of `jit`'s caches, so neither setting reuses the other's traces
_cropping = jax.make_user_context(False)


def plain() -> AbstractContextManager[None]:
    """Within this, every operation traces as its textbook formula in standard JAX primitives."""
    return _plain(True)


def is_plain() -> bool:
    return _plain.value


def cropping() -> AbstractContextManager[None]:
    """For `cropped`, as it traces a network: each convolution stays one equation, and the edges will be trimmed."""
    return _cropping(True)


def is_cropping() -> bool:
    return _cropping.value


def is_tuned_for_cpu() -> bool:
    """Whether the CPU's rewrites apply. They have no rules for sharding."""
    sharded = jax.device_count() > 1 or jax.sharding.get_abstract_mesh().manual_axes
    return jax.default_backend() == "cpu" and not (is_plain() or sharded)
