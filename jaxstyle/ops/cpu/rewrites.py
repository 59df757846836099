"""A convolution of NHWC maps, and exact rewrites of it that XLA runs faster in float32 on a CPU.

They serve the widest layers, and all of them where oneDNN cannot be called.
"""

import functools
import operator
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.ops.blocks import depth_to_space
from jaxstyle.ops.filters import pad_sides
from jaxstyle.ops.fusion import computed_once

_RGB = 3
_MAX_NARROW_CHANNELS = 16  # up to this many channels, memory traffic costs more than the products
# More points save more products, and magnify the rounding more.
_WINOGRAD_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


def convolve_directly(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """The reference that the other functions agree with."""
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
        precision="highest" if x.dtype == jnp.float32 else None,  # a GPU would otherwise round to TF32
    )


def _convolve_rows(x: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    """A kernel of one row. XLA gives 1-D convolutions to Eigen, which is a third faster than its 2-D choice."""
    layout = ("NWC", "WIO", "NWC")
    rows = x.reshape(-1, *x.shape[-2:])
    rows = jax.lax.conv_general_dilated(rows, kernel[0], (stride,), [(padding, padding)], dimension_numbers=layout)
    return rows.reshape(*x.shape[:-2], *rows.shape[1:])


def _slice_taps(x: Array, taps: int, stride: int, axis: int) -> list[Array]:
    """Returns the input of each tap of a kernel along one axis of a padded map."""
    span = x.shape[axis] - taps + 1
    return [jax.lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(taps)]


def extract_tap_windows(x: Array, taps: int, stride: int) -> list[Array]:
    """Returns the input of each tap of a square kernel on a padded map, in row-major order."""
    return [window for rows in _slice_taps(x, taps, stride, -3) for window in _slice_taps(rows, taps, stride, -2)]


def _sum_terms(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _multiply_unrolled(x: Array, matrix: Array) -> Array:
    """`x @ matrix` as multiply-adds, which fuse with whatever follows."""
    rows = matrix.reshape(len(matrix), *[1] * (x.ndim - 1), -1)
    return _sum_terms(x[..., channel : channel + 1] * row for channel, row in enumerate(rows))


def _convolve_to_rgb(x: Array, kernel: Array, padding: int) -> Array:
    """Three outputs leave most of each vector empty, so compute 2x2 pixels at once."""
    shifted = [jnp.pad(kernel, [(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)]) for i, j in np.ndindex(2, 2)]
    return depth_to_space(convolve_directly(x, jnp.concatenate(shifted, -1), 2, padding))


@functools.cache
def _build_toom_cook_matrices(taps: int) -> tuple[np.ndarray, ...]:
    """The input, kernel and output matrices, with a product for each point and one for infinity."""
    products = len(_WINOGRAD_POINTS) + 1

    def build_vandermonde(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_WINOGRAD_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = (
        np.linalg.inv(build_vandermonde(products)).T.round(12),
        build_vandermonde(taps),
        build_vandermonde(products + 1 - taps).T,
    )
    return tuple(matrix.astype(np.float32) for matrix in matrices)


def convolve_winograd(
    x: Array, kernel: Array, padding: int, convolve_rows: Callable[[Array, Array], Array], grouped: bool = False
) -> Array:
    """Winograd's minimal filtering down the rows only, in float32: for a 3x3 kernel, half the products or fewer.

    Whole rows are combined, so the transforms are contiguous passes. Doing both axes saves more
    products, but loses more than that to XLA's strided loops. With `grouped` all the points go through one grouped
    convolution, which leaves far less to compile.
    """
    taps, _, _, outputs = kernel.shape
    to_points, kernel_to_points, from_points = _build_toom_cook_matrices(taps)
    (step, products), height = from_points.shape, x.shape[1] + 2 * padding - taps + 1
    groups = -(-height // step)
    x = pad_sides(x, (padding, padding + groups * step - height), (0, 0))
    rows, kernel_rows = (
        _slice_taps(computed_once(x) if grouped else x, products, step, 1),
        _slice_taps(kernel, taps, 1, 0),
    )

    def evaluate_at_point(weights: np.ndarray, parts: list[Array]) -> Array:
        return _sum_terms(float(weight) * part for weight, part in zip(weights, parts, strict=True) if weight)

    def evaluate_at_all_points(weights: np.ndarray, parts: list[Array]) -> Array:
        terms = (part[..., None, :] * w.reshape(1, 1, 1, -1, 1) for w, part in zip(weights.T, parts, strict=True))
        # Fused with the sum, the reshape would make its loop four times slower.
        return jax.lax.collapse(computed_once(_sum_terms(terms)), 3)

    if grouped:
        grouped_output = convolve_rows(
            evaluate_at_all_points(to_points, rows), evaluate_at_all_points(kernel_to_points, kernel_rows)
        )
        partial_sums = [grouped_output[..., point * outputs : (point + 1) * outputs] for point in range(products)]
    else:
        points = zip(to_points, kernel_to_points, strict=True)
        partial_sums = [
            convolve_rows(evaluate_at_point(row, rows), evaluate_at_point(tap, kernel_rows)) for row, tap in points
        ]
    result = _sum_terms(
        partial_sum[:, :, None] * weights.reshape(1, 1, step, 1, 1)
        for partial_sum, weights in zip(partial_sums, from_points.T, strict=True)
    )
    return result.reshape(x.shape[0], groups * step, *result.shape[-2:])[:, :height]


def is_depthwise(x_shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> bool:
    return kernel_shape[2] < x_shape[-1]


def convolve_depthwise(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Shifted multiply-adds, which fuse on any backend; a grouped convolution does not."""
    windows = extract_tap_windows(pad_sides(x, (padding, padding), (padding, padding)), len(kernel), stride)
    return _sum_terms(map(operator.mul, windows, kernel.reshape(-1, 1, 1, 1, x.shape[-1])))


def convolve_fastest(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    taps, _, inputs, outputs = kernel.shape
    if is_depthwise(x.shape, kernel.shape):
        return convolve_depthwise(x, kernel, stride, padding)
    if taps == 1 and inputs > _RGB:
        return x @ kernel[0, 0]
    if inputs <= _RGB:
        x = pad_sides(x, (padding, padding), (padding, padding))
        return _sum_terms(
            map(_multiply_unrolled, extract_tap_windows(x, taps, stride), kernel.reshape(-1, inputs, outputs))
        )
    if (
        (taps, stride, outputs) == (3, 1, _RGB)
        and inputs <= _MAX_NARROW_CHANNELS
        and x.shape[1] % 2 == x.shape[2] % 2 == 0
    ):
        return _convolve_to_rgb(x, kernel, padding)
    if max(inputs, outputs // stride) <= _MAX_NARROW_CHANNELS:
        return convolve_directly(x, kernel, stride, padding)
    if stride > 1:
        bands = _slice_taps(pad_sides(x, (padding, padding), (0, 0)), taps, stride, 1)
        return _sum_terms(
            _convolve_rows(band, row, stride, padding) for band, row in zip(bands, kernel[:, None], strict=True)
        )
    return convolve_winograd(x, kernel, padding, functools.partial(_convolve_rows, padding=padding))
