import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from jaxstyle.refinement.optimizer import compute_color_axes, scale_by_pyramid_adam


def test_a_first_step_is_the_sum_of_bilinear_bands_along_the_colour_axes(rng):
    gradient, axes = rng.normal(size=(3, 64, 64)).astype("f4"), rng.normal(size=(3, 3)).astype("f4")
    band, expected, enlargements, gains = np.einsum("ji,jhw->ihw", axes, gradient), 0, [], (0.55, 0.8, 0.5, 0.35)
    for gain in gains:
        step = gain * band / np.sqrt(0.8 * band**2 + 0.2 * np.mean(band**2))
        for matrix in reversed(enlargements):
            step = matrix @ step @ matrix.T
        expected += step
        matrix = ndimage.zoom(np.eye(len(band[0]) // 2), (2, 1), order=1, mode="grid-constant", grid_mode=True)
        enlargements.append(matrix)
        band = matrix.T @ band @ matrix
    optimizer = scale_by_pyramid_adam(axes, gains)
    updates, _ = jax.jit(lambda gradient: optimizer.update(gradient, optimizer.init(gradient)))(gradient)
    assert_allclose(updates, np.einsum("ij,jhw->ihw", axes, expected), atol=1e-3)


def test_a_grey_style_has_no_colour_axis():
    axes = compute_color_axes(np.full((3, 3), 0.08, "f4"))
    assert np.ptp(axes, axis=0).max() < 1e-3 < np.abs(axes).max()
