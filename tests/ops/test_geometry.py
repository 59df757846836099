import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from jaxstyle import geometric_transform
from jaxstyle.ops.geometry import remove_edge_steps
from tests.helpers import abs_diff

X = np.random.default_rng(0).random((8, 8, 3), "f4")
transform_image = jax.jit(geometric_transform, static_argnames="flip")


@pytest.mark.parametrize(
    ("controls", "expected"),
    [
        ({}, X),
        ({"rotate": 90.0}, np.rot90(X, -1)),
        ({"rotate": -540.0}, X[::-1, ::-1]),
        ({"flip": "horizontal"}, X[:, ::-1]),
        ({"flip": "vertical", "rotate": 90.0}, np.rot90(X[::-1], -1)),
        ({"translate": (0.25, 0.5)}, np.pad(X, [(4, 0), (2, 0), (0, 0)], "symmetric")[:8, :8]),
        ({"rotate": 180.0, "translate": (1.0, 0.0)}, X[::-1]),
    ],
)
def test_exact_cases(controls, expected):
    assert_allclose(transform_image(X, **controls), expected, atol=1e-5)


def test_any_angle_and_zoom_agree_with_scipy(rng):
    x = ndimage.gaussian_filter(rng.random((30, 41)), 3).astype("f4")
    rotated = ndimage.rotate(x, -33, reshape=False, mode="reflect")
    assert_allclose(transform_image(x[..., None], rotate=33.0)[..., 0], rotated, atol=1e-3)
    zoomed = ndimage.affine_transform(x, [0.6, 0.6], 0.2 * (np.array(x.shape) - 1), mode="reflect")
    assert_allclose(transform_image(x[..., None], zoom=0.4)[..., 0], zoomed, atol=1e-3)


def test_batches_and_gradients():
    assert_allclose(jax.vmap(lambda a: transform_image(X, rotate=a))(np.float32([0, 180]))[1], X[::-1, ::-1], atol=1e-5)
    ramp = np.tile(np.arange(8, dtype="f4")[None, :, None], (8, 1, 1))
    assert jax.grad(lambda t: transform_image(ramp, translate=(t, 0.0))[4, 4, 0])(0.01) == pytest.approx(-8, abs=1e-3)


def test_removing_edge_steps_joins_the_edges_and_keeps_the_detail(rng):
    texture = rng.normal(0, 0.01, (40, 50, 1)).astype("f4")
    image = texture + np.linspace(0, 1, 40, dtype="f4")[:, None, None] * np.linspace(1, 2, 50, dtype="f4")[:, None]
    result = np.asarray(jax.jit(remove_edge_steps)(image))
    assert abs_diff(result[0], result[-1]).mean() < 0.06 and abs_diff(result[:, 0], result[:, -1]).mean() < 0.06
    laplacians = [ndimage.laplace(x[..., 0])[1:-1, 1:-1] for x in (result, image)]
    assert_allclose(*laplacians, atol=1e-4)
