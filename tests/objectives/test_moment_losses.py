import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxstyle.objectives import moment_losses


def maps(rng, count):
    return [(rng.normal(size=(6, 7, 4)) @ rng.normal(size=(4, 4)) + 1).astype("f4") for _ in range(count)]


def test_the_style_distance_is_that_of_means_and_covariances_under_the_paintings_metric(rng):
    (x, style_image), weights = maps(rng, 2), rng.random((6, 7, 1), "f4")
    cells, theirs = x.reshape(-1, 4), style_image.reshape(-1, 4)
    wanted = np.cov(theirs.T, bias=True)
    values, vectors = np.linalg.eigh(wanted / np.trace(wanted) * 4 + 0.1 * np.eye(4))
    metric = vectors / values**0.5 @ vectors.T
    spread = metric @ (np.cov(cells.T, aweights=weights.ravel(), bias=True) - wanted)
    centre = np.average(cells, 0, weights.ravel()) - theirs.mean(0)
    squares = np.trace(spread @ spread) / np.trace(metric @ wanted @ metric @ wanted)
    expected = (squares + centre @ metric @ centre / np.trace(metric @ wanted) + 1e-3) ** 0.5

    target = moment_losses.build_style_target(moment_losses.compute_feature_sums(style_image))
    halves = (moment_losses.compute_feature_sums(x[rows], weights[rows]) for rows in (slice(3), slice(3, 6)))
    assert moment_losses.compute_style_distance(jax.tree.map(np.add, *halves), target) == pytest.approx(expected, 1e-3)


def test_decorrelation_is_one_minus_the_centred_cosine(rng):
    x, noise = maps(rng, 2)
    a, b = ((part - part.mean((0, 1))).ravel() for part in (x, x + noise))
    expected = 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert moment_losses.compute_decorrelation(moment_losses.compute_pair_sums(x, x + noise)) == pytest.approx(
        expected, abs=1e-3
    )


def test_palette_sums_are_weighted_sigmoids_with_a_finite_gradient_past_the_rgb_cube(rng):
    colors, weights = rng.uniform(-0.5, 1.5, (5, 6, 3)).astype("f4"), rng.random((2, 5, 6, 1), "f4")
    distances = ((colors - 0.5) @ moment_losses._DIRECTIONS.T)[..., None] - moment_losses._PLANES
    expected = np.einsum("rhw,hwdp->rdp", weights[..., 0], expit(2.5 * distances / moment_losses._SPACING))
    np.testing.assert_allclose(moment_losses.compute_palette_sums(colors, weights), expected.reshape(2, -1), atol=0.02)
    assert np.isfinite(jax.grad(lambda x: moment_losses.compute_palette_sums(x, weights).sum())(colors)).all()
