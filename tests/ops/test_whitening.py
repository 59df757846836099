import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxstyle import patchified, wct
from jaxstyle.ops.patches import build_layout
from jaxstyle.ops.whitening import apply_patch_maps, compute_patch_maps, measure_covariances
from tests import reference


@pytest.fixture
def pair(rng):
    return [(rng.normal(size=(*s, 4)) @ (np.eye(4) + rng.random((4, 4))) + 2).astype("f4") for s in ((13, 11), (9, 14))]


def test_matches_the_eigendecomposition(pair):
    assert_allclose(wct(*pair), reference.wct(*pair), atol=2e-3)


def test_patchified_and_the_tiled_form_agree_with_a_loop(pair):
    expected = reference.patchwise(reference.wct, *pair, (2, 2), 0.3)
    assert_allclose(jax.jit(patchified(wct, blend=0.3))(*pair), expected, atol=5e-3)

    @jax.jit
    def apply_from_tables(content, style):
        tables = (measure_covariances(x, build_layout(x.shape, (2, 2))) for x in (content, style))
        return apply_patch_maps(content, build_layout(content.shape, (2, 2)), *compute_patch_maps(*tables, 0.3))

    assert_allclose(apply_from_tables(*pair), expected, atol=5e-3)


@pytest.mark.parametrize("rank", [0, 1])
def test_flat_and_rank_deficient_patches_are_stable(pair, rank, rng):
    content, style = (5 + rank * rng.normal(size=(13, 11, 1)) * np.arange(4) * 30).astype("f4"), pair[1]
    result = np.asarray(wct(content, style))
    assert_allclose(result.mean((0, 1)), style.mean((0, 1)), atol=1e-2)
    assert result.var((0, 1)).sum() <= style.var((0, 1)).sum()
    assert all(np.isfinite(g).all() for g in jax.grad(lambda c, s: (wct(c, s) ** 2).mean(), (0, 1))(content, style))
