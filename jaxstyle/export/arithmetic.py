"""Elementwise primitives, in few passes: ONNX Runtime makes one for every operator, where XLA would fuse them."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np
from jax.core import ShapedArray

from jaxstyle.export.graph import Tensor, to_int64
from jaxstyle.export.values import Axes, Builder, Value, get_fastest_axes, get_planar_axes, is_narrow
from jaxstyle.ops.indexing import is_traced


def _is_number(x: Tensor) -> TypeGuard[np.ndarray]:
    return isinstance(x, np.ndarray) and x.shape == () and x.dtype == np.float32


def _is_zero(x: Tensor) -> bool:
    return isinstance(x, np.ndarray) and not x.any()


def _add_affine(graph: Builder, x: Tensor, scale: float, shift: float) -> Tensor:
    """Returns `x * scale + shift`, merged with any such node that produces `x`."""
    if inputs := graph.get_inputs(x, "DepthToSpace"):  # before it, the runtime folds the step into the convolution
        return graph.add("DepthToSpace", _add_affine(graph, inputs[0], scale, shift), blocksize=2)
    if (inputs := graph.get_inputs(x, "Add")) and _is_number(inputs[1]):
        x, shift = inputs[0], shift + scale * float(inputs[1])
    if (inputs := graph.get_inputs(x, "Mul")) and _is_number(inputs[1]):
        x, scale = inputs[0], scale * float(inputs[1])
    x = x if scale == 1 else graph.add("Mul", x, np.array(scale, np.float32))
    return x if shift == 0 else graph.add("Add", x, np.array(shift, np.float32))


def _add_clip(graph: Builder, x: Tensor, low: float, high: float) -> Tensor:
    """Returns `x` clipped, merged with any Clip that produces it."""
    if inputs := graph.get_inputs(x, "Clip"):
        x, (low, high) = inputs[0], np.clip(np.array(inputs[1:]), low, high)
    return graph.add("Clip", x, np.array(low, np.float32), np.array(high, np.float32))


def add_simplified(op_type: str, graph: Builder, *operands: Tensor) -> Tensor:
    """Equals `graph.add(op_type, *operands)` up to rounding."""
    if op_type in ("Add", "Mul", "Max", "Min") and _is_number(operands[0]):
        operands = operands[::-1]
    x, other = operands[0], operands[-1]
    if isinstance(x, str) and _is_number(other):
        number = float(other)
        if op_type in ("Add", "Sub"):
            return _add_affine(graph, x, 1, number if op_type == "Add" else -number)
        if op_type in ("Mul", "Div"):
            return _add_affine(graph, x, number if op_type == "Mul" else 1 / number, 0)
        if op_type in ("Max", "Min"):
            return _add_clip(graph, x, *((number, np.inf) if op_type == "Max" else (-np.inf, number)))
    inputs = graph.get_inputs(other, "Sub")
    is_full_mix = op_type == "Add" and inputs and all(isinstance(t, str) for t in (x, *inputs)) and inputs[1] == x
    if is_full_mix and other in graph.unbroadcast:
        return inputs[0]  # x + (y - x)
    return graph.add(op_type, *operands)


def _choose_axes(graph: Builder, operands: Sequence[Value], out: ShapedArray) -> Axes:
    """Returns the order that transposes the fewest large operands."""
    stored = sorted({axis for x in operands for axis in x.stored_axes})
    large, sizes = [x for x in operands if len(x.stored_axes) == len(stored)], [out.shape[axis] for axis in stored]
    if not large and len(sizes) == 2 and not is_traced(sizes) and sizes[0] > 2 * sizes[1]:
        return stored[1], stored[0]  # an outer product of pixels and channels, in the order of NCHW maps
    if not large or (is_narrow(out.shape) and any(0 < len(x.stored_axes) < len(stored) for x in operands)):
        return get_fastest_axes(out.shape)

    def get_cost(x: Value) -> tuple[int, bool, bool]:
        transpose_count = sum(graph.must_transpose(other, x.axes) for other in large)
        return transpose_count, not isinstance(x.tensor, str), x.axes != get_planar_axes(out.ndim)

    return min(large, key=get_cost).axes


def _apply(formula: Callable[..., Tensor], graph: Builder, *operands: Value, out: ShapedArray, **_: object) -> Value:
    axes, stored = _choose_axes(graph, operands, out), {axis for x in operands for axis in x.stored_axes}
    tensors = (graph.arrange(x, axes if x.stored_axes or not stored else ()) for x in operands)
    result = formula(graph, *tensors)
    if isinstance(result, str) and len(operands) > 1 and all(len(x.stored_axes) == len(stored) for x in operands):
        graph.unbroadcast.add(result)
    return Value(result, axes).keep_axes(stored)


def _select(graph: Builder, condition: Value, if_false: Value, if_true: Value, *, out: ShapedArray) -> Value:
    inputs = graph.get_inputs(condition.tensor, "Greater")
    if inputs and _is_zero(inputs[1]) and _is_zero(if_false.tensor) and out.dtype == np.float32:
        # A ReLU's derivative. Where and Sign are slow, and a second reader of the input would prevent its fusion.
        step = _add_clip(graph, _add_affine(graph, graph.add("Relu", inputs[0]), 1e20, 0), 0, 1)
        return RULES["mul"](graph, condition._replace(tensor=step), if_true, out=out)
    return _apply(lambda graph, *tensors: graph.add("Where", *tensors), graph, condition, if_true, if_false, out=out)


def _raise_to_integer(graph: Builder, x: Value, *, y: int, **_: object) -> Value:
    product = x.tensor if y else graph.add("Pow", x.tensor, to_int64(0))
    for _index in range(1, abs(y)):
        product = graph.add("Mul", product, x.tensor)
    return x._replace(tensor=graph.add("Reciprocal", product) if y < 0 else product)


def _convert(graph: Builder, x: Value, *, out: ShapedArray, **_: object) -> Value:
    dtype = np.int32 if out.dtype == np.uint16 else out.dtype  # the runtime's WebGPU build has no uint16
    return x if x.dtype == out.dtype else x._replace(tensor=graph.cast(x.tensor, dtype))


_OP_TYPES = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal"}
_OP_TYPES |= {name: name.title() for name in ("add", "sub", "mul", "div", "max", "min", "and", "or", "not", "neg")}
_OP_TYPES |= {name: name.title() for name in ("abs", "sign", "floor", "round", "sqrt", "exp", "log", "tanh")}
_OP_TYPES |= {"add_any": "Add", "logistic": "Sigmoid", "xor": "BitwiseXor"}
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "ne": lambda graph, a, b: graph.add("Not", graph.add("Equal", a, b)),
    "rem": lambda graph, a, b: graph.add("Mod", a, b, fmod=1),
    "pow": lambda graph, a, b: graph.add("Pow", a, graph.cast(b, np.float32)),
    "square": lambda graph, x: graph.add("Mul", x, x),
    "rsqrt": lambda graph, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "shift_right_logical": lambda graph, a, b: graph.add("BitShift", a, b, direction="RIGHT"),
    **{name: functools.partial(add_simplified, op_type) for name, op_type in _OP_TYPES.items()},
}
RULES: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_apply, formula) for name, formula in _FORMULAS.items()},
    **dict.fromkeys(("stop_gradient", "copy", "name", "reduce_precision", "convert_element_type"), _convert),
    "select_n": _select,
    "integer_pow": _raise_to_integer,
}
