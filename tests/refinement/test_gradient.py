import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jaxstyle.models.loss_network import load_loss_network
from jaxstyle.objectives.moment_losses import compute_feature_sums


def test_saved_activations_give_the_gradient_of_the_whole_pass(rng):
    network, image = load_loss_network(), rng.normal(size=(12, 16, 3)).astype("f4")
    saved = jax.jit(lambda x: network.run_layers(x, 0, "relu2_2"))(image)

    @jax.jit
    @jax.grad
    def differentiate(x, saved):
        return sum((y**2).sum() for y in network.run_layers(x, 0, "relu2_2", saved).values())

    assert_allclose(differentiate(image, saved), differentiate(image, None), rtol=1e-3, atol=1e-3)


def test_feature_sums_inside_a_halo_have_the_gradient_of_their_formula(rng):
    features, weights = rng.normal(size=(7, 8, 3)).astype("f4"), rng.random((2, 3, 4, 1), "f4")
    gradients = rng.normal(size=(2, 3)).astype("f4"), rng.normal(size=(2, 3, 3)).astype("f4")

    def compute_expected(x):
        weighted = weights * x[None, 2:-2, 2:-2]
        return weighted.sum((1, 2)), jnp.einsum("rhwc,hwd->rcd", weighted, x[2:-2, 2:-2])

    def differentiate(function):
        sums, pull_back = jax.vjp(function, features)
        return np.concatenate([x.ravel() for x in (*sums, *pull_back(gradients))])

    with jax.default_matmul_precision("highest"):
        actual = differentiate(lambda x: compute_feature_sums(x, weights)[1:])
        assert_allclose(actual, differentiate(compute_expected), atol=1e-4)
