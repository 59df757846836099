"""JAX's arrays as ONNX tensors whose axes may lie in any order.

Transposing, squeezing and broadcasting only relabel the axes. So feature maps stay NCHW, as ONNX requires, from one
convolution to the next, while the jaxpr sees them as NHWC.
"""

import ast
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.core import AbstractValue, ShapedArray

from jaxstyle.export.graph import Graph, Tensor, to_int64

type Axes = tuple[int | None, ...]
type Dimension = Any  # an integer or a symbolic size, for which JAX has no public type
type Shape = Sequence[Dimension]

_SIZE_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}


class Value(NamedTuple):
    tensor: Tensor
    axes: Axes  # for each axis of the tensor, the array's axis that it stores, or None if its size is 1
    shape: Shape = ()  # of the array, which is constant along any axis that is not stored
    dtype: np.dtype | None = None

    @classmethod
    def create_dense(cls, tensor: Tensor, rank: int) -> Value:
        return cls(tensor, tuple(range(rank)))

    @property
    def stored_axes(self) -> list[int]:
        return _drop_unit_axes(self.axes)

    def relabel(self, get_label: Callable[[int], int | None]) -> Value:
        return self._replace(axes=tuple(None if axis is None else get_label(axis) for axis in self.axes))

    def keep_axes(self, axes: Container[int]) -> Value:
        return self.relabel(lambda axis: axis if axis in axes else None)

    def drop_axes(self, axes: Sequence[int]) -> Value:
        """Returns the value without `axes`, whose size is 1."""
        value = self.relabel(lambda axis: None if axis in axes else axis - sum(other < axis for other in axes))
        return value._replace(shape=tuple(size for axis, size in enumerate(self.shape) if axis not in axes))

    def with_type(self, aval: AbstractValue) -> Value:
        assert isinstance(aval, ShapedArray)
        tensor, axes, *_ = self.relabel(lambda axis: None if aval.shape[axis] == 1 else axis)
        return Value(tensor, axes, aval.shape, aval.dtype)


def create_constant(array: object, aval: AbstractValue) -> Value:
    assert isinstance(aval, ShapedArray)
    return Value.create_dense(np.asarray(array, aval.dtype), len(aval.shape)).with_type(aval)


def get_planar_axes(rank: int) -> Axes:
    """Returns NCHW for `(..., H, W, C)`, and the array's own order for a lower rank."""
    if rank < 3:
        return tuple(range(rank))
    return (*(range(rank - 3) or [None]), rank - 1, rank - 3, rank - 2)


def is_narrow(shape: Shape) -> bool:
    return len(shape) >= 3 and shape[-1] in range(5)


def get_fastest_axes(shape: Shape) -> Axes:
    """Returns the order for work outside the convolutions: channels last, unless they are too few to vectorize."""
    rank, planar = len(shape), get_planar_axes(len(shape))
    return planar if rank < 3 or is_narrow(shape) else (*planar[:-3], rank - 3, rank - 2, rank - 1)


def _find_unit_axes(axes: Axes) -> list[int]:
    return [index for index, axis in enumerate(axes) if axis is None]


def _drop_unit_axes(axes: Axes) -> list[int]:
    return [axis for axis in axes if axis is not None]


def _get_order(value: Value, axes: Axes) -> tuple[int, ...]:
    return tuple(value.stored_axes.index(axis) for axis in axes if axis in value.stored_axes)


class Builder(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.unbroadcast: set[str] = set()  # the results of elementwise nodes whose operands have one shape
        self._transposed: set[tuple[str, tuple[int, ...]]] = set()
        self._variables: dict[str, Tensor] = {}  # a vector of length 1 for each variable of the symbolic sizes

    def define_variables(self, names: Sequence[str], sizes: Tensor) -> None:
        self._variables |= {name: self.add("Gather", sizes, to_int64([index])) for index, name in enumerate(names)}

    def _evaluate_size(self, term: ast.expr) -> Tensor:
        match term:
            case ast.Name(name):
                return self._variables[name]
            case ast.Constant(number):
                return to_int64([number])
            case ast.UnaryOp(ast.USub(), operand):
                return self.add("Neg", self._evaluate_size(operand))
            case ast.BinOp(left, operator, right):
                return self.add(_SIZE_OPERATORS[type(operator)], *map(self._evaluate_size, (left, right)))
            case ast.Call(ast.Name("floordiv"), operands):  # Div rounds towards zero
                a, b = map(self._evaluate_size, operands)
                return self.add("Div", self.add("Sub", a, self.add("Mod", a, b)), b)
            case ast.Call(ast.Name("mod" | "min" | "max" as name), operands):
                return self.add(name.title(), *map(self._evaluate_size, operands))
        raise NotImplementedError(f"the symbolic size {ast.unparse(term)}")

    def evaluate_sizes(self, sizes: Iterable[Dimension]) -> Tensor:
        """Returns integers or symbolic sizes as an int64 vector."""
        parts = [self._evaluate_size(ast.parse(str(size), mode="eval").body) for size in sizes]
        if all(isinstance(part, np.ndarray) for part in parts):
            return to_int64(parts).ravel()
        return self.add("Concat", *parts, axis=0)

    def arrange(self, value: Value, axes: Axes) -> Tensor:
        """Returns a tensor with `axes`, of size 1 along those that `value` does not store."""
        tensor, current = value.tensor, value.axes
        target = tuple(axis if axis in value.stored_axes else None for axis in axes)
        if isinstance(tensor, str):
            self._transposed.add((tensor, _get_order(value, axes)))
            channels_last = (*current[:1], *current[2:], *current[1:2])
            is_feature_map = len(current) == 4 and None not in current[1:] and not is_narrow(value.shape)
            if is_feature_map and _drop_unit_axes(channels_last) == _drop_unit_axes(target):
                tensor, current = self._to_channels_last(tensor), channels_last
        if _drop_unit_axes(current) != _drop_unit_axes(target):
            if (missing := len(target) - len(current)) > 0:
                tensor, current = self.add("Unsqueeze", tensor, to_int64(range(missing))), (None,) * missing + current
            unit_axes, padded = iter(_find_unit_axes(current)), (None,) * (len(current) - len(target)) + target
            permutation = [next(unit_axes) if axis is None else current.index(axis) for axis in padded]
            tensor, current = self.add("Transpose", tensor, perm=permutation), padded
        for op_type, unit_indices in (("Squeeze", _find_unit_axes(current)), ("Unsqueeze", _find_unit_axes(target))):
            tensor = self.add(op_type, tensor, to_int64(unit_indices)) if current != target and unit_indices else tensor
        return tensor

    def _to_channels_last(self, maps: Tensor) -> Tensor:
        """Uses a Transpose of three axes: OpenVINO elides it, and ONNX Runtime has a fast kernel for it."""
        pixels = self.add("Transpose", self.add("Reshape", maps, to_int64([0, 0, -1])), perm=[0, 2, 1])
        return self.add("Reshape", pixels, self.add("Gather", self.add("Shape", maps), to_int64([0, 2, 3, 1])))

    def must_transpose(self, value: Value, axes: Axes) -> bool:
        """Returns whether `arrange` would add a pass over `value`."""
        order = _get_order(value, axes)
        is_moved = isinstance(value.tensor, str) and list(order) != sorted(order)
        return is_moved and (value.tensor, order) not in self._transposed

    def materialize(self, value: Value, axes: Axes | None = None) -> Tensor:
        """Returns a tensor of the full size, with `axes` or else the array's own."""
        axes = tuple(range(len(value.shape))) if axes is None else axes
        sizes = [1 if axis is None or axis in value.stored_axes else value.shape[axis] for axis in axes]
        tensor = self.arrange(value, axes)
        return tensor if all(size == 1 for size in sizes) else self.add("Expand", tensor, self.evaluate_sizes(sizes))

    def store_axes(self, value: Value, axes: Iterable[int]) -> Value:
        """Returns `value` with a tensor in which `axes` are present."""
        if set(axes) <= set(value.stored_axes):
            return value
        fastest = get_fastest_axes(value.shape)
        return value._replace(tensor=self.materialize(value, fastest), axes=fastest)
