import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from jaxstyle.ops.color import compute_chroma_range, limit_chroma
from jaxstyle.ops.filters import guided_filter, sobel_magnitude

LUMA = np.array([0.299, 0.587, 0.114])


def test_guided_filter_is_that_of_he_et_al(rng):
    def blur(x):
        return ndimage.uniform_filter(x, (9, 9, 1), mode="nearest")

    x = rng.random((20, 17, 3)) * 0.2
    variance = blur(x * x) - blur(x) ** 2
    slope = variance / (variance + 4e-3)
    assert_allclose(jax.jit(guided_filter)(x), blur(slope) * x + blur((1 - slope) * blur(x)), atol=1e-5)


def test_sobel_magnitude_matches_scipy(rng):
    x = rng.random((7, 9, 3))
    expected = np.hypot(*(ndimage.sobel(x @ LUMA, axis, mode="nearest") for axis in (0, 1)))
    assert_allclose(jax.jit(sobel_magnitude)(x)[..., 0], expected, atol=1e-5)


def test_limit_chroma_keeps_the_luminance_and_the_colours_of_the_style(rng):
    x = rng.random((4, 4, 3), "f4").repeat(2, 0).repeat(2, 1)
    limit = jax.jit(lambda x, style: limit_chroma(x, compute_chroma_range(style)))
    assert_allclose(limit(x, x), x, atol=1e-5)
    assert_allclose(limit(x, np.full_like(x, 0.3)), (x @ LUMA)[..., None].repeat(3, -1), atol=1e-5)
