import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxstyle.ops import backend
from jaxstyle.ops.blocks import l2_pool, max_pool
from jaxstyle.ops.convolution import convolve, convolve_separable, convolve_upsampled
from jaxstyle.ops.cpu import onednn, primitive
from tests import reference

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs the CPU backend")


@pytest.fixture(params=["float32", "bfloat16", "float32 without oneDNN"])
def dtype(request, monkeypatch):
    if "without" in request.param:
        monkeypatch.setattr(onednn, "is_available", lambda dtype: False)
    return jnp.dtype(request.param.split()[0]).type


def normal(rng, *shape, scale=1.0):
    """Values that bfloat16 holds exactly."""
    return rng.normal(0, scale, shape).astype(jnp.bfloat16).astype("f4")


def assert_twins(function, x, *weights, dtype):
    """The result, a forward derivative and all gradients agree with the plain twin's in float32."""

    def derivatives(*arguments):
        y, backward = jax.vjp(function, *arguments)
        waves = jax.tree.map(lambda a: jnp.sin(np.arange(a.size).reshape(a.shape)).astype(a.dtype), (y, arguments))
        return y, jax.jvp(function, arguments, waves[1])[1], *backward(waves[0])

    with backend.plain():
        expected = jax.jit(derivatives)(x, *weights)
    for ours, twin in zip(jax.jit(derivatives)(x.astype(dtype), *weights), expected, strict=True):
        error = np.linalg.norm(np.asarray(ours, "f4") - twin) / np.linalg.norm(twin)
        assert error < (1e-4 if dtype == jnp.float32 else 0.08)  # in bfloat16 a few ReLUs switch


@pytest.mark.parametrize(
    ("size", "inputs", "outputs", "stride"),
    [
        ((9, 7), 3, 8, 1),
        ((8, 6), 3, 8, 2),
        ((6, 8), 16, 3, 1),
        ((7, 5), 8, 8, 1),
        ((9, 8), 20, 24, 2),
        ((13, 5), 20, 24, 1),
    ],
)
def test_each_fast_path_equals_the_plain_formula(size, inputs, outputs, stride, dtype, rng):
    x, kernel = normal(rng, 2, *size, inputs), normal(rng, 3, 3, inputs, outputs, scale=0.1)
    result, exact = jax.jit(lambda *a: convolve(*a, stride))(x.astype(dtype), kernel), dtype == jnp.float32
    assert result.dtype == dtype
    expected = reference.convolve(x[1], kernel, stride)
    assert_allclose(np.asarray(result[1], "f4"), expected, atol=1e-4, rtol=0 if exact else 2**-8)
    assert_twins(functools.partial(convolve, stride=stride), x, kernel, dtype=dtype)


def with_all_steps(x, kernel, bias):
    return convolve(x, kernel, bias=bias, add=x, relu=True, then_add=2 * x)


def test_the_steps_after_a_convolution(dtype, rng):
    x, kernel, bias = normal(rng, 7, 5, 8), normal(rng, 3, 3, 8, 8, scale=0.1), normal(rng, 8)
    expected = np.maximum(reference.convolve(x, kernel) + bias + x, 0) + 2 * x
    result = np.asarray(jax.jit(lambda *a: with_all_steps(*a))(x.astype(dtype), kernel, bias), "f4")
    assert_allclose(result, expected, atol=1e-5 if dtype == jnp.float32 else 0.06)
    assert_twins(with_all_steps, x, kernel, bias, dtype=dtype)


@pytest.mark.parametrize("axes", [(1, None, None), (None, 0, None), (0, None, 0)])
def test_vmap_equals_a_loop(axes, rng):
    cases = normal(rng, 2, 7, 5, 8), normal(rng, 2, 3, 3, 8, 8, scale=0.1), normal(rng, 2, 8)
    mapped = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in zip(cases, axes, strict=True)]
    second = [x[0 if axis is None else 1] for x, axis in zip(cases, axes, strict=True)]
    assert_allclose(jax.vmap(with_all_steps, axes)(*mapped)[1], with_all_steps(*second), atol=1e-5)


def test_folded_upsampling(dtype, rng):
    x, kernel, bias = normal(rng, 1, 9, 4, 20), normal(rng, 3, 3, 20, 6, scale=0.1), normal(rng, 6)
    expected = np.maximum(reference.convolve(x[0].repeat(2, 0).repeat(2, 1), kernel) + bias, 0)

    def layer(x, kernel, bias):
        return convolve_upsampled(x, kernel, bias=bias, relu=True)

    result = np.asarray(jax.jit(layer)(x.astype(dtype), kernel, bias)[0], "f4")
    assert_allclose(result, expected, atol=1e-4 if dtype == jnp.float32 else 0.03)
    assert_twins(layer, x, kernel, bias, dtype=dtype)


def test_separable(dtype, rng):
    channels = 16
    x, depthwise = normal(rng, 5, 6, channels), normal(rng, 3, 3, 1, channels, scale=0.3)
    pointwise, bias = normal(rng, 1, 1, channels, channels, scale=0.2), normal(rng, channels)
    expected = x + np.maximum(reference.convolve(x, depthwise * np.eye(channels)) @ pointwise[0, 0] + bias, 0)
    result = np.asarray(jax.jit(lambda *a: convolve_separable(*a))(x.astype(dtype), depthwise, pointwise, bias), "f4")
    assert_allclose(result, expected, atol=1e-5 if dtype == jnp.float32 else 0.06)
    assert_twins(convolve_separable, x, depthwise, pointwise, bias, dtype=dtype)


def test_gradients_of_gradients_and_of_each_picture(rng):
    x, kernel = normal(rng, 2, 5, 4, 6), normal(rng, 3, 3, 6, 6, scale=0.1)
    slope = jax.grad(lambda kernel, x: jnp.sin(convolve(x, kernel)).sum())

    def both(kernel, x):
        return jax.vmap(slope, (None, 0))(kernel, x), jax.grad(lambda k: (slope(k, x) ** 2).sum())(kernel)

    with backend.plain():
        expected = jax.jit(both)(kernel, x)
    jax.tree.map(functools.partial(assert_allclose, atol=1e-2, rtol=1e-4), jax.jit(both)(kernel, x), expected)


@on_cpu
def test_the_switch_reaches_through_jit(rng):
    arguments = normal(rng, 4, 4, 8), normal(rng, 3, 3, 8, 8)
    assert "conv_general_dilated" not in str(jax.make_jaxpr(convolve)(*arguments))
    with backend.plain():
        assert "conv_general_dilated" in str(jax.make_jaxpr(convolve)(*arguments))


@pytest.mark.parametrize("height", [20, 23])
def test_winograd_and_its_gradients(height, rng, monkeypatch):
    monkeypatch.setattr(primitive, "_WINOGRAD_MIN_PRODUCTS", 0)
    x, bias = normal(rng, height, 17, 64), normal(rng, 80)
    first, second = normal(rng, 3, 3, 64, 80, scale=0.03), normal(rng, 3, 3, 80, 16, scale=0.03)

    def network(x, first, second):
        return convolve_upsampled(convolve(x, first, bias=bias, relu=True), second)

    hidden = np.maximum(reference.convolve(x, first) + bias, 0)
    expected = reference.convolve(hidden.repeat(2, 0).repeat(2, 1), second)
    assert_allclose(jax.jit(network)(x, first, second), expected, atol=1e-4)
    assert_twins(network, x, first, second, dtype=jnp.float32)


@on_cpu
@pytest.mark.skipif(
    sys.platform != "linux" or "avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs Linux with AVX2"
)
def test_onednn_is_used_and_runs_from_many_threads_with_the_disk_cache_on(rng):
    """This fails on a jaxlib release that `onednn` has not been tested with, since it loses the fast path."""
    x, kernels = normal(rng, 64, 64, 32), list(normal(rng, 6, 3, 3, 32, 32))
    run = jax.jit(lambda x, kernels: jnp.stack([convolve(x, kernel) for kernel in kernels]))
    assert "__onednn$" in run.lower(x, kernels).as_text()
    assert "__onednn$" not in jax.export.export(run)(x, kernels).mlir_module()
    least = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        expected = np.stack([convolve(x, kernel) for kernel in kernels])
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", least)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: np.array_equal(run(x, kernels), expected), range(40)))


def test_max_pool_and_its_gradient(dtype, rng):
    x = rng.permutation(40).reshape(5, 4, 2).astype(dtype) - dtype(20)
    pooled = np.asarray(x[:4], "f4").reshape(2, 2, 2, 2, 2).max((1, 3))
    assert_allclose(np.asarray(max_pool(x), "f4"), pooled)
    assert_allclose(np.asarray(max_pool(x, ceil=True)[2], "f4"), np.asarray(x[4], "f4").reshape(2, 2, 2).max(1))
    assert_allclose(np.asarray(jax.grad(lambda x: max_pool(x).sum())(x), "f4"), np.isin(np.asarray(x, "f4"), pooled))
    assert_twins(max_pool, np.asarray(x, "f4"), dtype=dtype)


def test_l2_pool_and_its_gradient(rng):
    x, weights = normal(rng, 4, 6, 2), normal(rng, 2, 3, 2)

    def pool_plainly(x):
        return (x.reshape(2, 2, 3, 2, 2) ** 2).mean((1, 3)) ** 0.5

    (result, pullback), (expected, expected_pullback) = (jax.vjp(pool, x) for pool in (l2_pool, pool_plainly))
    assert_allclose(result, expected, atol=1e-5)
    assert_allclose(pullback(weights)[0], expected_pullback(weights)[0], atol=1e-5)
