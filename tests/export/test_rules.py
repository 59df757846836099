"""Refinement amplifies rounding errors, so the rules that it needs are compared with JAX here, one step at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

from jaxstyle.models.loss_network import load_loss_network
from jaxstyle.objectives.matching import compute_scores, extract_patches, find_matches
from jaxstyle.objectives.moment_losses import compute_feature_sums
from jaxstyle.refinement.optimizer import scale_by_pyramid_adam
from tests.export.runtime import run_function


def compute_network_loss(x, index):
    features = load_loss_network()(jnp.moveaxis(x, 0, -1), ["relu1_1", "relu2_1", "relu3_1"])
    return sum((compute_feature_sums(y[1:-1, 1:-1]).moments()[1] ** 2).sum() for y in features.values())


def compute_patch_loss(x, index):
    bank = np.random.default_rng(1).normal(size=(20, 48)).astype(np.float32)
    patches = extract_patches(jnp.moveaxis(x, 0, -1), 4, 2).reshape(-1, 48)
    scores = compute_scores(patches, bank)
    return (patches * jnp.asarray(bank)[find_matches(scores - scores.max(0) / 2)]).sum()


def run_optimizer(x, index):
    optimizer = scale_by_pyramid_adam(jnp.eye(3)[::-1] + 0.1, (0.5, 0.8, 0.3))

    def run_step(step, carry):
        updates, state = optimizer.update(carry[0] - 0.1 * step, carry[1])
        return carry[0] - 0.01 * updates, state

    return lax.fori_loop(0, index, run_step, (x, optimizer.init(x)))


FUNCTIONS = {
    "network gradient": jax.grad(compute_network_loss),
    "matching gradient": jax.grad(compute_patch_loss),
    "optimizer loop": run_optimizer,
    "loop that never runs": lambda x, index: lax.fori_loop(5, index, lambda _, y: y + 1, x),
    "slice past the edge": lambda x, index: lax.dynamic_slice(x.mT, (0, 9 * index, index), (3, 4, 5)),
    "slice gradient": jax.grad(lambda x, index: (lax.dynamic_slice(x, (0, index, 1), (3, 4, 5)) ** 3).sum()),
    "update": lambda x, index: lax.dynamic_update_slice(x, 2 * x[:, :5, :7], (0, index, 9 * index)),
    "batch of slices": lambda x, index: jax.vmap(lambda i: lax.dynamic_slice(x, (0, i, 2), (3, 4, 5)))(np.arange(3)),
    "full mix with a broadcast": lambda x, index: (x + 1.0 * (x[:, :1] - x)).sum(1),
    "padding": lambda x, index: lax.pad(x.mT, 2.0, [(0, 0, 0), (-1, 2, 1), (1, -2, 0)]),
    "padded max pooling": lambda x, index: nnx.max_pool(-x.transpose(1, 2, 0), (3, 3), (2, 2), "SAME"),
    "padded average pooling": lambda x, index: nnx.avg_pool(x.transpose(1, 2, 0), (3, 3), padding="SAME"),
    "variance": lambda x, index: jax.nn.standardize(x, (1, 2)),
    "reshape": lambda x, index: (x.transpose(1, 2, 0).reshape(-1, 3), x.mT.reshape(3, 4, -1), x.repeat(2, 1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_translation_matches_jax(name, rng):
    arrays = rng.random((3, 16, 24), np.float32), np.array(3, np.int32)
    expected_results = jax.tree.leaves(jax.jit(FUNCTIONS[name])(*arrays))
    for result, expected in zip(run_function(FUNCTIONS[name], *arrays), expected_results, strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4 * np.abs(expected).max())
