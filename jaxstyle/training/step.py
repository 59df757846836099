"""The optimizer and the jitted training step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxstyle.training.config import TrainConfig
from jaxstyle.training.task import DISCRIMINATOR, AnyTask, Params, Terms

_DISCRIMINATOR_LEARNING_RATE = 2e-4
_MUON_MIN_CHANNELS = 16


class State(NamedTuple):
    step: Array
    params: Params
    average: Params
    optimizer: optax.OptState


def compute_schedule(config: TrainConfig, step: Array) -> Array:
    """Returns the fraction of the peak learning rate: a linear warmup, a plateau and a linear decay."""
    warmup = (step + 1) / max(config.warmup_steps, 1)
    decay = (config.steps - step) / max(config.decay_share * config.steps, 1)
    return jnp.minimum(jnp.minimum(warmup, decay), 1)


def make_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    def get_matrix_axes(kernel: Array) -> optax.contrib.MuonDimensionNumbers | None:
        is_wide = kernel.ndim == 4 and min(kernel.shape[2:]) >= _MUON_MIN_CHANNELS
        return optax.contrib.MuonDimensionNumbers((0, 1, 2), 3) if is_wide else None

    network = optax.adam(config.learning_rate)
    if config.optimizer == "muon":
        network = optax.contrib.muon(
            config.learning_rate,
            beta=0.9,
            weight_decay=0.03,
            adam_learning_rate=config.learning_rate / 2,
            muon_weight_dimension_numbers=lambda params: jax.tree.map(get_matrix_axes, params),
            consistent_rms=0.2,
        )
    if config.clip_norm:
        network = optax.chain(optax.clip_by_global_norm(config.clip_norm), network)
    return optax.partition(
        {"network": network, DISCRIMINATOR: optax.adam(_DISCRIMINATOR_LEARNING_RATE, b1=0.5)},
        lambda params: {name: DISCRIMINATOR if name == DISCRIMINATOR else "network" for name in params},
    )


def create_state(config: TrainConfig, params: Params) -> State:
    return State(jnp.zeros((), jnp.int32), params, params, make_optimizer(config).init(params))


def make_step(task: AnyTask) -> Callable[[State, object, dict[str, Array]], tuple[State, Terms]]:
    """`(state, frozen, batch) -> (state, metrics)`. A step that is not finite changes only the step count."""
    config, optimizer = task.config, make_optimizer(task.config)

    def run_step(state: State, frozen: object, batch: dict[str, Array]) -> tuple[State, Terms]:
        def compute_loss(params: Params) -> tuple[Array, Terms]:
            terms = task.loss(params, frozen, batch, jax.random.fold_in(jax.random.key(config.seed), state.step))
            return jnp.asarray(sum(value for name, value in terms.items() if name[0] != "_")), terms

        (loss, terms), grads = jax.value_and_grad(compute_loss, has_aux=True)(state.params)
        updates, optimizer_state = optimizer.update(grads, state.optimizer, state.params)
        params = optax.apply_updates(state.params, optax.tree.scale(compute_schedule(config, state.step), updates))
        # The decay warms up, or a short run would export its initial weights.
        decay = jnp.minimum(config.average, state.step / (state.step + 9))
        updated = State(state.step, params, optax.incremental_update(params, state.average, 1 - decay), optimizer_state)
        finite = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves((loss, params, optimizer_state))]).all()
        new_state = optax.tree.where(finite, updated, state)._replace(step=state.step + 1)
        metrics = {name.lstrip("_"): value for name, value in terms.items()}
        return new_state, metrics | {"loss": loss, "finite": finite, "stop": batch["stop"].any()}

    return jax.jit(run_step, donate_argnums=0)
