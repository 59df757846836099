import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxstyle import load_model
from jaxstyle.models.vgg import VGG
from jaxstyle.ops import backend
from jaxstyle.ops.blocks import depth_to_space, max_pool, space_to_depth
from jaxstyle.ops.convolution import convolve, convolve_separable, convolve_upsampled
from jaxstyle.ops.cpu import onednn
from jaxstyle.ops.cropping import cropped
from tests import reference

LAYERS = {
    "plain": lambda x, k: convolve(x, k, bias=k[0, 0, 0], relu=True),
    "down": lambda x, k: convolve(x, k, 2),
    "up": lambda x, k: convolve_upsampled(x, k),
    "skip": lambda x, k: convolve(jnp.tanh(convolve(x, k)), k, add=x, relu=True),
    "separable": lambda x, k: convolve_separable(x, k[:, :, :1], k[:1, :1], k[0, 0, 0]),
    "pool": lambda x, k: max_pool(x, ceil=True),
    "blocks": lambda x, k: depth_to_space(convolve(space_to_depth(x.repeat(2, 0).repeat(2, 1)), jnp.tile(k, (4, 4)))),
    "stripes": lambda x, k: x * jnp.cos(jnp.arange(len(x)))[:, None, None],
    "unknown": lambda x, k: x[::-1] - x.mean(),
}


def inner(x, margin):
    return x[margin : len(x) - margin, margin : x.shape[1] - margin]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=4), st.integers(30, 41), st.floats(0, 1))
def test_any_chain_of_layers_gives_the_crop_of_its_whole_result(names, height, share):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(height, 36, 4)).astype("f4"), rng.normal(0, 0.2, (3, 3, 4, 4)).astype("f4")

    def network(x, kernel):
        for name in names:
            x = LAYERS[name](x, kernel)
        return x

    whole = jax.jit(network)(x, kernel)
    margin = math.ceil(share * ((min(whole.shape[:2]) - 1) // 2))
    result = jax.jit(lambda x, kernel: cropped(lambda: network(x, kernel), margin))(x, kernel)
    assert_allclose(result, inner(whole, margin), atol=1e-4)


@pytest.mark.parametrize("case", ["float32", "bfloat16", "float32 without oneDNN"])
def test_strides_and_their_gradients(case, rng, monkeypatch):
    if "without" in case:
        monkeypatch.setattr(onednn, "is_available", lambda dtype: False)
    dtype, x = case.split()[0], rng.normal(size=(23, 20, 64)).astype("f4")
    kernels = [rng.normal(0, 0.04, (3, 3, 64, outputs)).astype("f4") for outputs in (64, 64, 3)]

    def network(x, first, second, head):
        return convolve(convolve_upsampled(convolve(convolve(x, first), first, 2), second), head).astype("f4")

    def derivatives(function):
        y, backward = jax.vjp(function, x, *kernels)
        return y, *backward(jnp.sin(np.arange(y.size).reshape(y.shape)))

    with backend.plain():
        expected = jax.jit(lambda: derivatives(lambda *a: inner(network(*a), 6)))()
    ours = jax.jit(lambda: derivatives(lambda x, *k: cropped(lambda: network(x.astype(dtype), *k), 6)))()
    small = reference.convolve(reference.convolve(x, kernels[0]), kernels[0], 2)
    exact = reference.convolve(reference.convolve(small.repeat(2, 0).repeat(2, 1), kernels[1]), kernels[2])
    for result, twin in zip(ours, [inner(exact, 6), *expected[1:]], strict=True):
        assert np.linalg.norm(result - twin) / np.linalg.norm(twin) < (1e-4 if dtype == "float32" else 0.03)


def products(function, *arguments):
    with backend.plain():
        return jax.jit(function).lower(*arguments).cost_analysis()["flops"]


def networks(name):
    """Each with its input's shapes and its results' strides, for a window of `side` pixels."""
    if name == "ctdp":
        model = load_model("ctdp-udnie")
        return model, [(lambda x: [model.branches(x, ["fusion"])["fusion"]], lambda n: [(n, n, 3)], (1,))]
    model = load_model(name) if name == "lite" else VGG(nnx.Rngs(0), depth=19, pytorch_adain=True)
    maps = jax.eval_shape(model.encode, jnp.zeros((8, 8, 3)))

    def features(side):
        return [(side // n, side // n, x.shape[-1]) for x, n in zip(maps, model.strides, strict=True)]

    return model, [(model.encode, lambda n: [(n, n, 3)], model.strides), (lambda *x: [model.decode(x)], features, (1,))]


@pytest.mark.parametrize("name", ["lite", "vgg", "ctdp"])
def test_a_models_reach_hides_the_edge_and_costs_less_than_half_of_it_would_uncropped(name, rng):
    model, parts = networks(name)
    for network, shapes, strides in parts:
        margins = [model.reach // n for n in strides]

        def part(*inputs, network=network, margins=margins):
            return cropped(lambda: network(*inputs), margins)

        side = 16 + 2 * model.reach
        wider = [rng.random(shape, "f4") for shape in shapes(side + 16)]
        window = [inner(x, (len(x) - shape[0]) // 2) for x, shape in zip(wider, shapes(side), strict=True)]
        for ours, whole in zip(jax.jit(part)(*window), jax.jit(network)(*wider), strict=True):
            assert_allclose(ours, inner(whole, (len(whole) - len(ours)) // 2), atol=1e-4 * np.abs(whole).max())

        def blank(side, shapes=shapes):
            return [jax.ShapeDtypeStruct(shape, "f4") for shape in shapes(side)]

        assert products(part, *blank(256 + 2 * model.reach)) < products(network, *blank(256 + model.reach))
