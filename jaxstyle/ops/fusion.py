"""Keeping XLA from fusing a small computation into a large one, which would repeat it for every element."""

import jax

from jaxstyle.ops.backend import is_plain


def computed_once[Tree](values: Tree) -> Tree:
    """Returns the same arrays, materialized in memory."""
    return values if is_plain() else _materialize(values)


@jax.custom_jvp
def _materialize[Tree](values: Tree) -> Tree:
    if jax.default_backend() != "cpu":
        return jax.lax.optimization_barrier(values)

    # The CPU compiler drops barriers before it fuses, but it cannot see through a loop that never runs.
    never = jax.lax.optimization_barrier(False)
    return jax.lax.while_loop(lambda state: state[0], jax.lax.optimization_barrier, (never, values))[1]


_materialize.defjvp(lambda values, tangents: (_materialize(*values), *tangents))
