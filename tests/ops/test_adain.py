import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxstyle import adain, depatchify, patch_moments, patchified, patchified_adain, patchify
from jaxstyle.ops import backend
from jaxstyle.ops.moments import measure_moments
from jaxstyle.ops.patches import Layout, build_patch_axis
from tests import reference
from tests.helpers import run_python

grids = st.tuples(st.integers(1, 5), st.integers(1, 5))
sizes = st.tuples(st.integers(5, 23), st.integers(5, 23))
seeds = st.integers(0, 2**31)


def create_maps(seed, *sizes):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(*size, 3)) * rng.uniform(0.5, 3, 3) + rng.normal(size=3)).astype("f4") for size in sizes]


@given(seeds, sizes, sizes, grids, st.floats(0, 1))
def test_agrees_with_equations_5_to_9(seed, size, style_size, grid, blend):
    content, style = create_maps(seed, size, style_size)
    expected = reference.patchwise(reference.adain, content, style, grid, blend)
    assert_allclose(patchified_adain(content, style, grid=grid, blend=blend), expected, atol=2e-4)


@given(seeds, sizes, sizes, grids)
def test_soft_seams_interpolate_means_and_deviations(seed, size, style_size, grid):
    content, style = create_maps(seed, size, style_size)
    expected = reference.smooth_adain(content, style, grid)
    assert_allclose(patchified_adain(content, style, grid=grid, smooth=True), expected, rtol=1e-3, atol=2e-4)


@given(grids, st.integers(1, 3), st.integers(1, 3))
def test_patchify_splits_and_depatchify_inverts_it(grid, height, width):
    x = np.arange(2 * grid[0] * height * grid[1] * width * 2).reshape(2, grid[0] * height, grid[1] * width, 2)
    patches = np.asarray(patchify(x, grid))
    for window, patch in zip(reference.cuts(x.shape[1:], grid), patches[1].reshape(-1, height, width, 2), strict=True):
        assert_array_equal(patch, x[1][window])
    assert_array_equal(depatchify(patches), x)


def test_array_blend_broadcasts_over_the_batch_and_not_the_channels():
    *contents, style = create_maps(0, (6, 7), (6, 7), (6, 7), (5, 5))  # three images of three channels
    blends = np.float32([0, 0.4, 1])
    expected = [
        reference.patchwise(reference.adain, c, style, (2, 1), b) for c, b in zip(contents, blends, strict=True)
    ]
    assert_allclose(patchified_adain(np.stack(contents), style, grid=[2, 1], blend=blends), expected, atol=1e-4)
    assert_allclose(patchified(adain, grid=(2, 1), blend=blends)(np.stack(contents), style), expected, atol=1e-4)
    with pytest.raises(ValueError, match="leading axes"):
        patchified_adain(contents[0], style, blend=blends)


def test_a_mask_and_precomputed_moments():
    content, style = create_maps(0, (12, 10), (8, 18))
    expected = content.copy()
    expected[:, :4] = reference.patchwise(reference.adain, content[:, :4], style, (3, 1), 0.3)
    mask = np.broadcast_to(np.arange(10) < 4, (12, 10))
    assert_allclose(patchified_adain(content, patch_moments(style, (3, 1)), blend=0.3, mask=mask), expected, atol=1e-4)
    with pytest.raises(ValueError, match="of grid"):
        patchified_adain(content, patch_moments(style), grid=(3, 1))


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.float16, 1e-2), (jnp.bfloat16, 6e-2)])
def test_keeps_the_dtype_under_strict_promotion(dtype, tolerance):
    content, style = (x.astype(dtype) for x in create_maps(1, (9, 11), (7, 7)))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        result = patchified_adain(content, style, blend=0.3)
    assert result.dtype == dtype
    expected = reference.patchwise(reference.adain, content, style, (2, 2), 0.3)
    assert_allclose(np.asarray(result, float), expected, atol=tolerance)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("case", ["flat", "one cell", "large mean"])
def test_degenerate_inputs_give_correct_values_and_finite_gradients(case, dtype, rng):
    size = (2, 2, 3) if case == "one cell" else (8, 8, 3)
    content = {"flat": np.full(size, 3.0), "one cell": rng.normal(size=size), "large mean": rng.normal(1000, 1, size)}
    content, style = content[case].astype(dtype), rng.normal(size=(8, 8, 3)).astype(dtype)
    expected = reference.patchwise(reference.adain, content, style, (2, 2), 0)
    tolerance = 1e-3 if dtype == jnp.float32 else 0.04
    assert_allclose(np.asarray(patchified_adain(content, style), float), expected, atol=tolerance)
    assert all(np.isfinite(np.asarray(grad, float)).all() for grad in compute_gradients(content, style))


@jax.jit
def compute_gradients(content, style):
    return jax.grad(lambda c, s: (patchified_adain(c, s).astype("f4") ** 2).mean(), (0, 1))(content, style)


def test_gradient_matches_finite_differences(rng):
    content, style = create_maps(2, (8, 8), (8, 8))
    direction = rng.normal(size=style.shape)
    for argument in (0, 1):

        def compute_loss(step, argument=argument):
            perturbed = [x + step * direction * (i == argument) for i, x in enumerate((content, style))]
            return (reference.patchwise(reference.adain, *perturbed, (2, 2), 0) ** 2).mean()

        derivative = (np.asarray(compute_gradients(content, style)[argument]) * direction).sum()
        assert derivative == pytest.approx((compute_loss(1e-5) - compute_loss(-1e-5)) / 2e-5, abs=1e-4)


def test_vmap_scan_and_broadcasting():
    *contents, style = create_maps(3, (6, 7), (6, 7), (5, 5))
    contents, blends = np.stack(contents), np.float32([0.2, 0.9])
    expected = [
        reference.patchwise(reference.adain, c, style, (2, 2), b) for c, b in zip(contents, blends, strict=True)
    ]

    def apply_adain(content, blend):
        return patchified_adain(content, style, blend=blend)

    assert_allclose(jax.jit(jax.vmap(apply_adain))(contents, blends), expected, atol=1e-4)
    assert_allclose(
        jax.lax.scan(lambda _, x: (None, apply_adain(*x)), None, (contents, blends))[1], expected, atol=1e-4
    )
    assert_allclose(apply_adain(contents, 0.9)[1], expected[1], atol=1e-4)
    assert patchified_adain(contents[:, None], np.stack([style] * 3)).shape == (2, 3, 6, 7, 3)


def test_under_sharding_and_without_flax_or_orbax():
    script = """
import sys, jax, numpy as np
from jaxstyle import patchified_adain
assert not any(name.split(".")[0] in ("flax", "orbax") for name in sys.modules)
x, y = np.random.default_rng(0).normal(size=(2, 4, 8, 8, 4)).astype("f4")
expected = patchified_adain(x, y, smooth=True, blend=0.5)
for axis_type in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
    with jax.set_mesh(jax.make_mesh((2,), ("d",), axis_types=(axis_type,))):
        for spec in jax.P("d"), jax.P(None, "d"), jax.P(None, None, None, "d"):
            result = patchified_adain(*jax.device_put((x, y), spec), smooth=True, blend=0.5)
            np.testing.assert_allclose(result, expected, atol=1e-5)
        assert patchified_adain(*jax.device_put((x, y), jax.P("d"))).sharding.spec[0] == "d"
"""
    result = run_python("-c", script, JAX_NUM_CPU_DEVICES="2")
    assert result.returncode == 0, result.stderr


def test_weighted_moments(rng):
    x, weights = rng.normal(size=(6, 6, 2)).astype("f4"), rng.random((6, 6, 1), "f4")
    table = patch_moments(x, (2, 1), weights=weights)
    mean = np.average(x[3:].reshape(-1, 2), 0, weights[3:].ravel())
    assert_allclose(table.mean[1, 0], mean, atol=1e-5)
    assert_allclose(table.variance[1, 0], np.average((x[3:] - mean).reshape(-1, 2) ** 2, 0, weights[3:].ravel()), 1e-4)


@pytest.mark.parametrize(
    ("style", "grid", "message"),
    [((4, 4, 3), (5, 1), "finer than"), ((8, 8, 2), (2, 2), "channels"), ((8, 8, 3), (0, 2), "at least 1")],
)
def test_invalid_arguments_name_the_cause(style, grid, message):
    with pytest.raises(ValueError, match=message):
        patchified_adain(np.zeros((8, 8, 3)), np.zeros(style), grid=grid)
    with pytest.raises(ValueError, match="does not divide"):
        patchify(np.zeros((8, 8, 3)), (3, 2))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("weighted", [False, True])
def test_moments_of_a_traced_layout_equal_the_plain_implementation(dtype, weighted, rng):
    x = (rng.normal(size=(9, 7, 4)) + 3).astype(dtype)
    weights = rng.random((2, 9, 7, 1)).astype("f4") if weighted else None
    layout = Layout(build_patch_axis(6, 2, window=slice(-2, 7), slots=3), build_patch_axis(6, 3, window=slice(-1, 6)))

    def measure_with_tangents(x, layout):
        return jax.jvp(lambda x: measure_moments(x[None], layout, weights), (x,), (x,))

    with backend.plain():
        expected = jax.jit(measure_with_tangents)(x, layout)
    for actual, plain in zip(*map(jax.tree.leaves, (jax.jit(measure_with_tangents)(x, layout), expected)), strict=True):
        np.testing.assert_allclose(actual, plain, atol=1e-4)
