import jax
import numpy as np
import pytest
from pytest import approx

from jaxstyle import patch_moments
from jaxstyle.objectives import losses
from tests import reference


@pytest.fixture
def pair(rng):
    return rng.random((2, 1, 8, 8, 3), "f4")


def compute_reference_gram(x):
    return np.mean([np.outer(pixel, pixel) for pixel in x.reshape(-1, 3)], 0)


def test_squared_error():
    assert losses.squared_error(np.float32([1, 2, 5]), np.float32([1, 0, 2])) == approx(13 / 3)


def test_gram_losses_and_gradient(pair):
    actual, expected = map(compute_reference_gram, pair)
    grams = [losses.compute_gram(x) for x in pair]
    assert losses.gram_error(*grams) == approx(((actual / 3 - expected / 3) ** 2).mean(), 1e-4)
    assert losses.gram_distance(*grams)[0] == approx(np.linalg.norm(actual - expected) / np.linalg.norm(expected), 1e-4)
    grad = jax.grad(lambda x: losses.compute_gram(x)[0, 0, 1])(pair[0])
    np.testing.assert_allclose(grad, pair[0][..., [1, 0, 2]] * [1, 1, 0] / 64, atol=1e-7)


def test_patch_and_global_moment_errors(pair):
    patch, whole = jax.jit(lambda pair: losses.moment_errors(*map(patch_moments, pair)))(pair)
    assert patch[0] == approx(reference.moment_error(*pair[:, 0], (2, 2)), 1e-4)
    assert whole[0] == approx(reference.moment_error(*pair[:, 0], (1, 1)), 1e-3)


def test_masked_total_variation_excludes_the_content_edges():
    def create_step_edge(column):
        return np.broadcast_to((np.arange(9) > column)[:, None], (1, 4, 9, 3)).astype("f4")

    assert losses.masked_total_variation(create_step_edge(1) / 2, create_step_edge(5)) == approx(0.5 / 8)
    assert losses.masked_total_variation(create_step_edge(5) / 2, create_step_edge(5)) == 0
    assert losses.total_variation(create_step_edge(5).swapaxes(1, 2)) == approx(1 / 8)


def test_consistency_gradient_reaches_only_the_fusion_decoder(pair):
    value, grads = jax.value_and_grad(losses.decoding_consistency, (0, 1))(*pair)
    assert value == approx(np.abs(pair[0] - pair[1]).mean()) and grads[0].all() and not grads[1].any()


def test_adversarial_losses():
    real, fake = np.float32([1, 0.5]), np.float32([0, 0.4])
    assert losses.generator_loss(fake) == approx((1 + 0.36) / 2)
    assert losses.discriminator_loss(real, fake) == approx((0.125 + 0.08) / 2)


def test_tone_range_and_palette_losses(pair):
    assert losses.tone_loss(pair[0] * 3 + 1, pair[0]) == approx(0, abs=2e-2)
    assert losses.tone_loss(1 - pair[0] * 3, pair[0]) == approx(2, abs=2e-2)
    assert losses.range_loss(np.float32([-0.2, 0.5, 1.1])) == approx(0.1)
    grey_axis = np.full((1, 3), 3**-0.5, "f4")
    ramp = np.linspace(0, 1, 1600, dtype="f4").reshape(40, 40, 1).repeat(3, -1)
    quantiles, key = losses.compute_color_quantiles(ramp, grey_axis)[0], jax.random.key(0)
    np.testing.assert_allclose(quantiles, np.linspace(0, 3**0.5, 256), atol=1e-2)
    assert losses.palette_loss(ramp[::-1], ramp, key) < 1e-4 < losses.palette_loss(ramp**2, ramp, key)
