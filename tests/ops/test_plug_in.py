import jax
import numpy as np
import pytest
from flax import nnx

from examples.plug_in import LearnedLinear, SimpleCovariance, apply_patchified
from tests import reference


@pytest.mark.parametrize("module_class", [LearnedLinear, SimpleCovariance])
def test_a_learned_module_acts_patch_by_patch_and_still_trains(module_class, rng):
    module = module_class(6, 3, nnx.Rngs(0))
    content, style = rng.normal(size=(9, 8, 6)).astype("f4"), rng.normal(1, 2, (6, 6, 6)).astype("f4")
    apply_module = jax.jit(module_class.__call__)
    expected = reference.patchwise(lambda c, s: np.asarray(apply_module(module, c, s)), content, style, (2, 2), 0.25)
    np.testing.assert_allclose(apply_patchified(module, content, style), expected, atol=1e-4)
    grads = jax.grad(lambda module: (apply_patchified(module, content, style) ** 2).mean())(module)
    assert all(np.isfinite(grad).all() and np.any(grad) for grad in jax.tree.leaves(grads))
