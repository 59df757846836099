"""Convolution through the oneDNN that jaxlib ships, with bias, ReLU and sums done in its registers.

By itself XLA widens a bfloat16 convolution to float32 on a CPU, and makes a further pass for what follows it.
"""

import functools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxlib.version import __version_info__ as jaxlib_version

from jaxstyle.ops.filters import pad_sides
from jaxstyle.ops.fusion import computed_once

BIAS, ADD, RELU = "BIAS", "BINARY_ADD", "RELU"  # what may follow a convolution, by XLA's names
# The call is XLA's own and no promised interface, so untested releases get the ordinary path, and a test fails.
_IS_TESTED_JAXLIB = (0, 12, 1) <= jaxlib_version < (0, 13)
_REQUIRED_CPU_FLAGS = {"float32": "avx2", "bfloat16": "avx512_bf16"}


@functools.cache
def is_available(dtype: str) -> bool:
    """Whether this jaxlib has the call, and this CPU the instructions."""
    usable = sys.platform == "linux" and _IS_TESTED_JAXLIB and dtype in _REQUIRED_CPU_FLAGS
    return usable and _REQUIRED_CPU_FLAGS[dtype] in Path("/proc/cpuinfo").read_text().split()


def convolve(x: Array, kernel: Array, *terms: Array, steps: tuple[str, ...], stride: int, padding: int) -> Array:
    """`x` is NHWC. Each of `steps` but the ReLU takes the next of `terms`."""
    height, width = (length + 2 * padding - 2 for length in x.shape[1:3])
    if kernel.shape[::3] != (3, 3) or stride > 1 or x.shape[-1] <= 3 or width % 4 or ADD in steps:
        return _call_onednn(x, kernel, terms, steps, (stride, stride), padding)
    # Three outputs leave most of each vector empty, so compute four neighbours at once.
    wide = jnp.concatenate([jnp.pad(kernel, [(0, 0), (i, 3 - i), (0, 0), (0, 0)]) for i in range(4)], -1)
    return _call_onednn(x, wide, [jnp.tile(bias, 4) for bias in terms], steps, (1, 4), padding).reshape(
        -1, height, width, 3
    )


def compute_kernel_gradient(x: Array, grad: Array, shape: tuple[int, ...], stride: int, padding: int) -> Array:
    """One convolution down the rows of the whole batch, with `grad` as its kernel and a row's pixels as channels."""
    (taps, _, inputs, outputs), (height, width) = shape, grad.shape[1:3]
    gap = (taps - 1) // stride  # rows of zeros that keep the images apart
    bits = x.view(jnp.uint16) if x.dtype == jnp.bfloat16 else x  # XLA would widen bfloat16 to move it
    rows = padding, stride * (height + gap) - x.shape[1] - padding
    lines = computed_once(pad_sides(bits, rows, (padding, padding)).swapaxes(2, 3))
    shifted = jnp.stack([lines[..., tap::stride][..., :width] for tap in range(taps)], 2)
    kernel = pad_sides(grad, (0, gap), (0, 0)).reshape(-1, 1, width, outputs)
    maps = shifted.reshape(1, -1, taps * inputs, width).view(x.dtype)
    sums = _call_onednn(maps, kernel[: len(kernel) - gap], dilations=(stride, 1), dtype=jnp.float32)
    return sums[0, :taps].reshape(shape)


def _call_onednn(
    x: Array,
    kernel: Array,
    terms: Sequence[Array] = (),
    steps: tuple[str, ...] = (),
    strides: tuple[int, int] = (1, 1),
    padding: int = 0,
    dilations: tuple[int, int] = (1, 1),
    dtype: DTypeLike | None = None,
) -> Array:
    lengths = [
        (x.shape[i + 1] + 2 * padding - dilations[i] * (kernel.shape[i] - 1) - 1) // strides[i] + 1 for i in (0, 1)
    ]
    maps = {"data": {"batch_dim": 0, "feature_dim": 3, "spatial_dims": [1, 2]}}
    config = {
        "dims": 4,
        "input": maps,
        "output": maps,
        "kernel": {"filter": {"input_feature_dim": 2, "output_feature_dim": 3, "spatial_dims": [0, 1]}},
        "window": {
            "pad_left": [padding] * 2,
            "pad_right": [padding] * 2,
            "strides": strides,
            "window_dilations": dilations,
        },
        "feature_groups": x.shape[-1] // kernel.shape[2],
        "fusions": {"ops": steps},
    }
    call = jax.ffi.ffi_call(
        "__onednn$convolution",
        jax.ShapeDtypeStruct((len(x), *lengths, kernel.shape[3]), dtype or x.dtype),
        custom_call_api_version=1,
        legacy_backend_config=json.dumps({"onednn_conv_config": config}),
    )
    return call(x, kernel, *terms)


def is_usable(context: Any) -> bool:
    """Returns whether the equation being lowered may make the call."""
    return not context.module_context.lowering_parameters.for_export and is_available(context.avals_in[0].dtype.name)
