"""Primitives that combine many elements: reductions, matrix products, convolutions and pooling."""

import functools
import math
from collections.abc import Callable, Sequence
from string import ascii_letters

import numpy as np
from jax.core import ShapedArray
from jax.lax import ConvDimensionNumbers, DotDimensionNumbers

from jaxstyle.errors import InputError
from jaxstyle.export.arithmetic import add_simplified
from jaxstyle.export.graph import Tensor, to_int64
from jaxstyle.export.values import Builder, Shape, Value, get_fastest_axes, get_planar_axes


def _reduce(op_type: str, graph: Builder, x: Value, *, axes: Sequence[int], out: ShapedArray, **_: object) -> Value:
    if 0 in x.shape:  # a sum over the edges inside a grid of one patch
        return Value(np.zeros((), out.dtype), ())
    if long_axes := [axis for axis in axes if x.shape[axis] != 1]:
        x = graph.store_axes(x, long_axes)
        x = x._replace(tensor=graph.add(op_type, x.tensor, to_int64(list(map(x.axes.index, long_axes)))))
    return x.drop_axes(axes)


def _find_maximum(graph: Builder, x: Value, *, axes: Sequence[int], out: ShapedArray, **_: object) -> Value:
    indices = graph.add("ArgMax", graph.materialize(x), axis=axes[0], keepdims=0)
    return Value.create_dense(graph.cast(indices, out.dtype), out.ndim)


def _multiply(
    graph: Builder, *operands: Value, dimension_numbers: DotDimensionNumbers, out: ShapedArray, **_: object
) -> Value:
    summed, batch = (list(map(list, pair)) for pair in dimension_numbers)
    free_labels = iter(range(len(batch[0]), out.ndim))

    def get_label(side: int, axis: int) -> int:
        """Returns the axis of the result or, for a summed axis, a number after those."""
        if axis in summed[side]:
            return out.ndim + summed[side].index(axis)
        return batch[side].index(axis) if axis in batch[side] else next(free_labels)

    labels = [[get_label(side, axis) for axis in range(len(x.shape))] for side, x in enumerate(operands)]
    if len(summed[0]) == 1 and all(size == 1 for size in out.shape[: len(batch[0])]):
        pairs = [
            (x.drop_axes(axes), [label for label in x_labels if label >= len(axes)])
            for x, x_labels, axes in zip(operands, labels, batch, strict=True)
        ]
        # The larger operand keeps its order.
        pairs.sort(key=lambda pair: (-len(pair[1]), not isinstance(pair[0].tensor, str), -len(pair[0].stored_axes)))
        (x, x_labels), (matrix, matrix_labels) = pairs
        if len(matrix_labels) == 2:
            row = matrix_labels.index(out.ndim)
            product = _multiply_matrix(graph, x, x_labels.index(out.ndim), matrix, row)
            return product.relabel([matrix_labels[1 - row] if n == out.ndim else n for n in x_labels].__getitem__)
    terms = ["".join(ascii_letters[label] for label in term) for term in (*labels, range(out.ndim))]
    result = graph.add("Einsum", *map(graph.materialize, operands), equation="{},{}->{}".format(*terms))
    return Value.create_dense(result, out.ndim)


def _multiply_matrix(graph: Builder, x: Value, inner: int, matrix: Value, row: int) -> Value:
    """Contracts the axis `inner` of `x` with the axis `row` of `matrix`, whose other axis takes its index."""
    axes = tuple(x.stored_axes) if len(x.shape) == len(x.stored_axes) == 2 else get_fastest_axes(x.shape)

    def multiply_from_left(tensor: Tensor) -> Tensor:
        return graph.add("MatMul", graph.materialize(matrix, (1 - row, row)), tensor)

    if inner == axes[-2]:
        return Value(multiply_from_left(graph.materialize(x, axes)), axes)
    if len(axes) > 2 and inner == axes[-3]:  # merging the last two axes avoids a transpose
        maps, leading = graph.materialize(x, axes), [0] * (len(axes) - 2)  # Reshape copies a size for each 0
        product = multiply_from_left(graph.add("Reshape", maps, to_int64([*leading, -1])))
        shape = graph.add("Concat", to_int64(leading), graph.add("Shape", maps, start=len(leading)), axis=0)
        return Value(graph.add("Reshape", product, shape), axes)
    axes = (*(axis for axis in axes if axis != inner), inner)
    return Value(graph.add("MatMul", graph.materialize(x, axes), graph.materialize(matrix, (row, 1 - row))), axes)


def _flatten_padding(padding: Sequence[Shape]) -> list[int]:
    return [int(pair[end]) for end in (0, 1) for pair in padding]


def _convolve(
    graph: Builder,
    x: Value,
    kernel: Value,
    *,
    dimension_numbers: ConvDimensionNumbers,
    padding: Sequence[Shape],
    window_strides: Shape,
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    feature_group_count: int,
    **_: object,
) -> Value:
    if {*lhs_dilation, *rhs_dilation} != {1}:
        raise InputError("this model needs a dilated or transposed convolution, which cannot be exported")
    x_axes, kernel_axes, result_axes = map(tuple, dimension_numbers)
    tensors = [graph.materialize(x, x_axes), graph.materialize(kernel, kernel_axes)]
    strides, pads = window_strides, _flatten_padding(padding)
    if feature_group_count == 1 and (pixels := graph.get_inputs(tensors[0], "SpaceToDepth")):
        tensors = [*pixels, graph.add("DepthToSpace", tensors[1], blocksize=2)]  # the kernel separates the blocks
        strides, pads = [2 * n for n in strides], [2 * n for n in pads]
    return Value(graph.add("Conv", *tensors, strides=strides, pads=pads, group=feature_group_count), result_axes)


def apply_to_maps(op_type: str, graph: Builder, x: Value, *inputs: Tensor, **attributes: object) -> Value:
    """Applies an operator that takes NCHW."""
    axes = get_planar_axes(len(x.shape))
    return Value(graph.add(op_type, graph.materialize(x, axes), *inputs, **attributes), axes)


def _pool(
    op_type: str,
    graph: Builder,
    x: Value,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Sequence[Shape],
    **_: object,
) -> Value:
    window = {"kernel_shape": window_dimensions[-3:-1], "strides": window_strides[-3:-1]}
    window["pads"] = _flatten_padding(padding[-3:-1])
    if op_type == "MaxPool":
        return apply_to_maps(op_type, graph, x, **window)
    x, area = apply_to_maps(op_type, graph, x, count_include_pad=1, **window), math.prod(window_dimensions)
    return x._replace(tensor=add_simplified("Mul", graph, x.tensor, np.array(area, np.float32)))


RULES: dict[str, Callable[..., Value]] = {
    **{f"reduce_{name}": functools.partial(_reduce, f"Reduce{name.title()}") for name in ("sum", "max", "min")},
    "argmax": _find_maximum,
    "dot_general": _multiply,
    "conv_general_dilated": _convolve,
    "reduce_window_max": functools.partial(_pool, "MaxPool"),
    "reduce_window_sum": functools.partial(_pool, "AveragePool"),
}
