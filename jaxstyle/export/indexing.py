"""Primitives that move elements: reshaping, slicing, padding and gathering."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jax.core import ShapedArray
from jax.lax import GatherDimensionNumbers

from jaxstyle.errors import InputError
from jaxstyle.export.graph import Tensor, to_int64
from jaxstyle.export.values import Axes, Builder, Dimension, Shape, Value, get_fastest_axes


def _convert_size(graph: Builder, *, dim: Dimension, out: ShapedArray) -> Value:
    return Value(graph.cast(graph.evaluate_sizes([dim]), out.dtype), (None,))


def _create_range(graph: Builder, *, dimension: int, out: ShapedArray, **_: object) -> Value:
    stop = graph.add("Squeeze", graph.evaluate_sizes([out.shape[dimension]]), to_int64([0]))
    return Value(graph.cast(graph.add("Range", to_int64(0), stop, to_int64(1)), out.dtype), (dimension,))


def _reshape(graph: Builder, x: Value, *, out: ShapedArray, **_: object) -> Value:
    """Keeps the tensor's order if the axes that change are adjacent in it."""
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (x.shape, out.shape))
    labels = {}
    for end in (0, -1):
        while old and new and x.shape[old[end]] == out.shape[new[end]]:
            label = new.pop(end)
            labels[old.pop(end)] = label
    if not set(old) & set(x.stored_axes):
        return x.relabel(labels.get)
    start = x.axes.index(old[0]) if old[0] in x.axes else 0
    if list(x.axes[start : start + len(old)]) != old:
        return Value.create_dense(graph.add("Reshape", graph.materialize(x), graph.evaluate_sizes(out.shape)), out.ndim)
    kept = x.relabel(labels.get).axes
    axes = (*kept[:start], *new, *kept[start + len(old) :])
    sizes = graph.evaluate_sizes(1 if axis is None else out.shape[axis] for axis in axes)
    return Value(graph.add("Reshape", x.tensor, sizes), axes)


def _tile(graph: Builder, x: Value, *, reps: Sequence[int], out: ShapedArray) -> Value:
    return Value.create_dense(graph.add("Tile", graph.materialize(x), graph.evaluate_sizes(reps)), out.ndim)


def _slice(
    graph: Builder, x: Value, start_indices: Shape, limit_indices: Shape, strides: Shape | None = None, **_: object
) -> Value:
    bounds = list(zip(start_indices, limit_indices, strides or [1] * len(x.shape), strict=True))
    axes = [axis for axis in x.stored_axes if bounds[axis] != (0, x.shape[axis], 1)]
    if not axes:
        return x
    starts, stops, steps = map(graph.evaluate_sizes, zip(*(bounds[axis] for axis in axes), strict=True))
    return x._replace(tensor=graph.add("Slice", x.tensor, starts, stops, _locate_axes(x, axes), steps))


def _locate_axes(x: Value, axes: Sequence[int]) -> np.ndarray:
    return to_int64(list(map(x.axes.index, axes)))


def _clip_indices(graph: Builder, indices: Tensor, maxima: Tensor) -> Tensor:
    return graph.add("Max", graph.add("Min", graph.cast(indices, np.int64), maxima), to_int64(0))


def _compute_padding(graph: Builder, outer: Shape, inner: Shape, starts: Sequence[Value], axes: Axes) -> list[Tensor]:
    """Returns the distances before and after a window of shape `inner`, which is moved to fit in `outer`."""
    total = graph.evaluate_sizes(0 if axis is None else outer[axis] - inner[axis] for axis in axes)
    offsets = (graph.arrange(starts[axis or 0], (None,)) for axis in axes)  # that of a unit axis is clipped to 0
    before = _clip_indices(graph, graph.add("Concat", *offsets, axis=0), total)
    return [before, graph.add("Sub", total, before)]


def _slice_dynamically(graph: Builder, x: Value, *starts: Value, out: ShapedArray, **_: object) -> Value:
    if not (axes := [axis for axis in x.stored_axes if x.shape[axis] != out.shape[axis]]):
        return x
    before = _compute_padding(graph, x.shape, out.shape, starts, tuple(axes))[0]
    stops = graph.add("Add", before, graph.evaluate_sizes(out.shape[axis] for axis in axes))
    return x._replace(tensor=graph.add("Slice", x.tensor, before, stops, _locate_axes(x, axes)))


def _update_slice(graph: Builder, x: Value, window: Value, *starts: Value, **_: object) -> Value:
    if not (axes := [axis for axis, size in enumerate(x.shape) if size != window.shape[axis]]):
        return window
    window = graph.store_axes(window, [*axes, *x.stored_axes])
    pads = graph.add("Concat", *_compute_padding(graph, x.shape, window.shape, starts, window.axes), axis=0)
    if not x.stored_axes:
        return window._replace(tensor=graph.add("Pad", window.tensor, pads, graph.arrange(x, ())))
    ones = graph.materialize(Value(np.array(1, np.float32), (), window.shape), window.keep_axes(axes).axes)
    is_inside, padded = graph.cast(graph.add("Pad", ones, pads), bool), graph.add("Pad", window.tensor, pads)
    return window._replace(tensor=graph.add("Where", is_inside, padded, graph.arrange(x, window.axes)))


def _pad(graph: Builder, x: Value, fill: Value, *, padding_config: Sequence[Shape], **_: object) -> Value:
    """Every Pad lists all axes, since ONNX Runtime's transpose optimizer ignores the operator's `axes`."""
    if not (axes := [axis for axis, config in enumerate(padding_config) if config != (0, 0, 0)]):
        return x
    x, fill_tensor = graph.store_axes(x, axes), graph.arrange(fill, ())
    tensor, configs = x.tensor, [(0, 0, 0) if axis is None else padding_config[axis] for axis in x.axes]
    for axis in (axis for axis in axes if padding_config[axis][2]):  # each gap reads one appended element
        size, step = x.shape[axis], padding_config[axis][2] + 1
        indices = np.full((size - 1) * step + 1, size, np.int64)
        indices[::step] = range(size)
        one_more = to_int64([0] * len(x.axes) + [other == axis for other in x.axes])
        tensor = graph.add("Gather", graph.add("Pad", tensor, one_more, fill_tensor), indices, axis=x.axes.index(axis))
    pads = graph.evaluate_sizes(config[end] for end in (0, 1) for config in configs)
    return x._replace(tensor=graph.add("Pad", tensor, pads, fill_tensor))


def _reverse(graph: Builder, x: Value, *, dimensions: Sequence[int], **_: object) -> Value:
    x, steps = graph.store_axes(x, dimensions), np.full(len(dimensions), -1, np.int64)
    return x._replace(tensor=graph.add("Slice", x.tensor, steps, steps << 31, _locate_axes(x, dimensions), steps))


def _concatenate(graph: Builder, *parts: Value, dimension: int, out: ShapedArray) -> Value:
    parts = tuple(x for x in parts if x.shape[dimension] != 0)  # ONNX Runtime mistakes an empty Expand for no change
    if len(parts) == 1:
        return parts[0]
    axes = next((x.axes for x in parts if len(x.stored_axes) == out.ndim), get_fastest_axes(out.shape))
    return Value(graph.add("Concat", *(graph.materialize(x, axes) for x in parts), axis=axes.index(dimension)), axes)


def _stack(graph: Builder, *parts: Value, axis: int, out: ShapedArray) -> Value:
    aval = out.update(shape=(*out.shape[:axis], 1, *out.shape[axis + 1 :]))
    expanded = (x.relabel(lambda old: old + (old >= axis)).with_type(aval) for x in parts)
    return _concatenate(graph, *expanded, dimension=axis, out=out)


def _split(graph: Builder, x: Value, *, sizes: Shape, axis: int, **_: object) -> list[Value]:
    def slice_part(start: Dimension, stop: Dimension) -> Value:
        starts, stops = [0] * len(x.shape), list(x.shape)
        starts[axis], stops[axis] = start, stop
        return _slice(graph, x, starts, stops)

    return list(itertools.starmap(slice_part, itertools.pairwise(itertools.accumulate(sizes, initial=0))))


def _unstack(graph: Builder, x: Value, *, axis: int, **_: object) -> list[Value]:
    return [part.drop_axes([axis]) for part in _split(graph, x, sizes=[1] * x.shape[axis], axis=axis)]


def _gather(
    graph: Builder,
    x: Value,
    indices: Value,
    *,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Shape,
    out: ShapedArray,
    **_: object,
) -> Value:
    """Handles windows at constant offsets, and `jnp.take` with a vector of indices, which are clipped."""
    offset_axes, collapsed_axes, indexed_axes, _x_batch_axes, batch_axes = dimension_numbers

    def slice_at(offsets: Tensor) -> Value:
        starts = np.zeros(len(x.shape), int)
        starts[list(indexed_axes)] = offsets
        stops = [start + size for start, size in zip(starts.tolist(), slice_sizes, strict=True)]
        return _slice(graph, x, starts.tolist(), stops).drop_axes(collapsed_axes)

    if isinstance(indices.tensor, np.ndarray) and len(indices.shape) == 1:  # a slice of an array of symbolic size
        return slice_at(graph.materialize(indices))
    if isinstance(indices.tensor, np.ndarray) and len(indexed_axes) > 1 and offset_axes == tuple(range(1, out.ndim)):
        return _stack(graph, *map(slice_at, graph.materialize(indices)), axis=0, out=out)  # `vmap` of `dynamic_slice`
    axis, indices = indexed_axes[0], indices.drop_axes(batch_axes)  # only batches of one pass the next test
    if indices.shape[1:] != (1,) or slice_sizes != (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        raise InputError("this model and its controls need a gather that cannot be exported")
    if axis not in x.stored_axes:
        return x
    clipped = _clip_indices(graph, graph.materialize(indices, (0,)), graph.evaluate_sizes([x.shape[axis] - 1]))
    axes = x.axes if out.dtype.kind == "u" else get_fastest_axes(x.shape)  # an image's halo is not worth a transpose
    tensor = graph.add("Gather", graph.arrange(x, axes), clipped, axis=axes.index(axis))
    return Value(tensor, axes).keep_axes(x.stored_axes)


RULES: dict[str, Callable[..., Value | list[Value]]] = {
    "broadcast_in_dim": lambda graph, x, broadcast_dimensions, **_: x.relabel(broadcast_dimensions.__getitem__),
    "transpose": lambda graph, x, permutation, **_: x.relabel(permutation.index),
    "squeeze": lambda graph, x, dimensions, **_: x.drop_axes(dimensions),
    "dim_as_value": _convert_size,
    "iota": _create_range,
    "reshape": _reshape,
    "tile": _tile,
    "slice": _slice,
    "dynamic_slice": _slice_dynamically,
    "dynamic_update_slice": _update_slice,
    "pad": _pad,
    "rev": _reverse,
    "concatenate": _concatenate,
    "stack": _stack,
    "split": _split,
    "unstack": _unstack,
    "gather": _gather,
}
