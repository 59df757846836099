"""Gradient descent on one block of one level: a Python loop on a CPU, and otherwise one program for all steps."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxstyle.refinement.gradient import BlockInputs, Config, Problem, Step, TiledObjective
from jaxstyle.refinement.objective import StyleStatistics
from jaxstyle.refinement.optimizer import scale_by_pyramid_adam
from jaxstyle.runtime.programs import bounded_jit, leaf_jit
from jaxstyle.runtime.tiling import Tiler, add_trees

_USUAL_ROUGHNESS = 0.08**2
_WATCH_INTERVAL = 6


class State(NamedTuple):
    image: Array
    optimizer: optax.OptState
    gradient: Array  # zero between steps; its buffer is reused


class Carry(NamedTuple):
    state: State
    exp_scores: Array
    offset: StyleStatistics | None


type RunStep = Callable[[Step, Carry], Carry]


def _create_optimizer(problem: Problem) -> optax.GradientTransformation:
    _, target, settings, step_count = problem
    # Steps that suit rough brushwork would leave grain on a smooth style.
    learning_rate = settings.learning_rate * ((target.roughness.mean() / _USUAL_ROUGHNESS) ** 0.27).clip(0.4, 1.5)
    if target.bank is None:  # at the fine levels a thumbnail has only blur to offer
        learning_rate *= 1 - target.min_detail
    # The loss network hardly sees pixel-sized colour, which would leave fringes.
    finest_gain = settings.band_gains[0] * jnp.array([settings.minor_axis_gain, settings.minor_axis_gain, 1])
    gains = finest_gain[:, None, None], *settings.band_gains[1:]
    return optax.chain(
        scale_by_pyramid_adam(target.color_axes, gains, settings.b1, settings.b2, settings.floor),
        optax.scale_by_learning_rate(lambda step: learning_rate * (1 - (step / step_count) ** 2)),
    )


@leaf_jit
def _initialize(problem: Problem, start: Array) -> State:
    return State(start.copy(), _create_optimizer(problem).init(start), jnp.zeros_like(start))


@functools.partial(leaf_jit, donate_argnums=(0,))
def _update(state: State, problem: Problem, update_mask: Array, wrap_indices: tuple[Array, Array] | None) -> State:
    def wrap(image: Array) -> Array:
        return image if wrap_indices is None else image[:, wrap_indices[0]][:, :, wrap_indices[1]]

    gradient = wrap(jax.linear_transpose(wrap, state.image)(state.gradient)[0])
    updates, optimizer = _create_optimizer(problem).update(gradient, state.optimizer)
    return State(wrap((state.image + update_mask * updates).clip(0, 1)), optimizer, jnp.zeros_like(gradient))


@leaf_jit
def _update_offset(
    offset: StyleStatistics, block: StyleStatistics, whole: StyleStatistics, step: Array
) -> StyleStatistics:
    """Returns the offset that maps the first step's `block` statistics to `whole`, scaled to the block's area."""
    fraction = block.area / (whole.area + 1e-6)
    first = jax.tree.map(lambda part, total: (total.T * fraction).T - part, block, whole)
    return jax.tree.map(functools.partial(jnp.where, step == 0), first, offset)


def _run_steps(
    tiler: Tiler,
    problem: Problem,
    inputs: BlockInputs,
    whole: StyleStatistics | None,
    config: Config,
    loop: Callable[[RunStep, Carry], Carry],
    origins: Sequence[np.ndarray] | None = None,
    step_work: float = 0,
) -> Array:
    tiled = TiledObjective(tiler, problem, inputs, config, origins)

    def run_step(step: Step, carry: Carry) -> Carry:
        state, exp_scores, offset = carry
        statistics, pullbacks = tiled.measure(state.image, exp_scores, step)
        if whole is not None:  # the block changes as the whole image must, and no further
            offset = _update_offset(offset, statistics.style, whole, step)
            statistics = statistics._replace(style=add_trees(statistics.style, offset))
        state = state._replace(gradient=tiled.add_gradient(state.gradient, statistics, pullbacks, step_work))
        state = _update(state, problem, inputs.update_mask, inputs.wrap_indices)
        return Carry(state, statistics.deep.exp_scores if statistics.deep else exp_scores, offset)

    return loop(run_step, Carry(_initialize(problem, inputs.start), tiled.initial_scores, whole)).state.image


@bounded_jit
def _run_fused(problem: Problem, inputs: BlockInputs, whole: StyleStatistics | None, *, config: Config) -> Array:
    loop = functools.partial(jax.lax.fori_loop, 0, problem.step_count)
    return _run_steps(Tiler(), problem, inputs, whole, config, loop)


def descend(
    tiler: Tiler,
    problem: Problem,
    inputs: BlockInputs,
    whole: StyleStatistics | None,
    config: Config,
    step_count: int,
    step_work: float,
    origins: Sequence[np.ndarray] | None = None,
    watch: Callable[[Array], None] | None = None,
) -> Array:
    """Returns the block's image after its steps. `whole` is how the image that holds the block was at the start."""
    if tiler.is_fused:
        return _run_fused(problem, inputs, whole, config=config)

    def loop(run_step: RunStep, carry: Carry) -> Carry:
        for step in range(step_count):
            carry = run_step(np.int32(step), carry)
            if watch and step % _WATCH_INTERVAL == _WATCH_INTERVAL - 1 and step < step_count - 1:
                watch(carry.state.image)
        return carry

    return _run_steps(tiler, problem, inputs, whole, config, loop, origins, step_work)
