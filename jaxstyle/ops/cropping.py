"""Runs a network whose output will be cropped, computing each layer only where later layers read it.

A tile's halo is the receptive radius of the whole network, which only its first layer needs. The traced equations are
visited in reverse to find how much of each map can be trimmed, and are then run on the trimmed maps.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Literal, Var

from jaxstyle.ops import backend
from jaxstyle.ops.blocks import depth_to_space, max_pool, space_to_depth
from jaxstyle.ops.convolution import convolve_in_steps
from jaxstyle.ops.cpu.primitive import convolution_p
from jaxstyle.ops.cpu.rewrites import is_depthwise
from jaxstyle.ops.filters import pad_sides
from jaxstyle.ops.fusion import computed_once

type Atom = Any  # a `Var` or a `Literal`. JAX annotates their `aval` as having no shape
type Equation = Any
Trim = np.ndarray  # `[[top, bottom], [left, right]]`: the cells trimmed from a `(..., H, W, C)` map
_NO_TRIM = np.zeros((2, 2), int)
_POINTWISE = {"add", "sub", "mul", "div", "neg", "max", "min", "clamp", "tanh", "integer_pow", "convert_element_type"}
_DOWNSAMPLERS: dict[str, Callable[[Array], Array]] = {"space_to_depth": space_to_depth, "max_pool": max_pool}


class _Plan(NamedTuple):
    """How to run one equation on trimmed maps."""

    input_trims: Sequence[Trim]  # of each operand
    run: Callable[..., object]
    output_trims: Sequence[Trim] | None  # None: the output is trimmed as its operands are


def trim_edges(x: Array, trim: Trim | int) -> Array:
    (top, bottom), (left, right) = np.broadcast_to(trim, (2, 2)).tolist()
    if not np.any(trim):
        return x
    starts = [0] * (x.ndim - 3) + [top, left, 0]
    return jax.lax.slice(x, starts, [*x.shape[:-3], x.shape[-3] - bottom, x.shape[-2] - right, x.shape[-1]])


def _get_spatial_shape(atom: Atom) -> tuple[int, ...]:
    return atom.aval.shape[-3:-1]


def _get_name(equation: Equation) -> str:
    """Returns the name of the primitive, or of the function that it calls."""
    body = equation.params.get("call_jaxpr")
    return body.jaxpr.debug_info.func_name if body else equation.params.get("name", equation.primitive.name)


def _bind_unchanged(equation: Equation) -> Callable[..., object]:
    return functools.partial(equation.primitive.bind, **equation.primitive.get_bind_params(equation.params))


def _broadcast_trim(equation: Equation, trim: Trim) -> list[Trim]:
    """Returns the output's `trim` for each operand, with zeros along the axes that the operand is broadcast over."""
    lengths = _get_spatial_shape(equation.outvars[0])
    return [
        trim * [[a == b] for a, b in zip(_get_spatial_shape(x), lengths, strict=True)] if x.aval.ndim >= 3 else _NO_TRIM
        for x in equation.invars
    ]


def _plan_convolution(equation: Equation, trim: Trim) -> _Plan:
    (x, kernel, *_), parameters = equation.invars, equation.params
    taps, stride, padding = kernel.aval.shape[0], parameters["stride"], parameters["padding"]
    lengths = zip(_get_spatial_shape(x), _get_spatial_shape(equation.outvars[0]), strict=True)
    unused = [[-padding, int(side - (result - 1) * stride - taps) + padding] for side, result in lengths]
    input_trim, terms = trim * stride + unused, _broadcast_trim(equation, trim)[2:]
    # These are cheap, and come with skip connections: unused border cells cost less than a cropped copy for the sum.
    if taps == 1 or is_depthwise(x.aval.shape, kernel.aval.shape) or not trim.any():
        return _Plan([input_trim.clip(0), _NO_TRIM, *terms], functools.partial(convolve_in_steps, **parameters), None)

    def run(x: Array, *others: Array) -> Array:
        x = pad_sides(x, *(-input_trim).clip(0).tolist()) if input_trim.min() < 0 else x
        return convolve_in_steps(x, *others, steps=parameters["steps"], stride=stride, padding=0)

    return _Plan([input_trim.clip(0), _NO_TRIM, *terms], run, [trim])


def _plan_equation(equation: Equation, trims: list[Trim]) -> _Plan:
    """An unknown operation is computed untrimmed."""
    parameters, trim = equation.params, trims[0]
    if equation.primitive is convolution_p:
        return _plan_convolution(equation, trim)
    if equation.invars and any(map(np.any, trims)):
        name, before, after = _get_name(equation), equation.invars[0].aval.shape, equation.outvars[0].aval.shape
        if name in _POINTWISE:
            return _Plan(_broadcast_trim(equation, trim), _bind_unchanged(equation), [trim])
        if name == "reshape" and before[-3:] == after[-3:]:
            return _Plan([trim], lambda x: x.reshape(*after[:-3], *x.shape[-3:]), None)
        if name == "slice" and not parameters["strides"] and (before[:-3], before[-1]) == (after[:-3], after[-1]):
            cut = [[parameters["start_indices"][i], int(before[i] - parameters["limit_indices"][i])] for i in (-3, -2)]
            return _Plan([trim + cut], lambda x: x, [trim])
        if name == "depth_to_space":
            return _Plan([trim // 2], depth_to_space, [trim // 2 * 2])
        if name in _DOWNSAMPLERS and before[-3:-1] == (2 * after[-3], 2 * after[-2]):
            return _Plan([2 * trim], _DOWNSAMPLERS[name], [trim])
        if name == "_materialize":
            return _Plan(trims, lambda *maps: computed_once(maps), trims)
    return _Plan([_NO_TRIM] * len(equation.invars), _bind_unchanged(equation), [_NO_TRIM] * len(trims))


def cropped[Maps](network: Callable[[], Maps], halos: int | Sequence[int]) -> Maps:
    """Returns `network()` with a halo trimmed from each of its maps: one halo for all, or one for each."""
    if not np.any(halos):
        return network()
    with backend.cropping():
        traced, shapes = jax.make_jaxpr(lambda: network(), return_shape=True)()
    jaxpr = traced.jaxpr
    requested = [_NO_TRIM + halo for halo in np.broadcast_to(halos, len(jaxpr.outvars))]

    required_trims: dict[Var, Trim] = {}

    def require(atoms: Sequence[Atom], trims: Sequence[Trim]) -> None:
        for atom, trim in zip(atoms, trims, strict=True):
            if not isinstance(atom, Literal):
                required_trims[atom] = np.minimum(required_trims.get(atom, trim), trim)

    require(jaxpr.outvars, requested)
    plans: list[tuple[Equation, _Plan]] = []
    for equation in reversed(jaxpr.eqns):
        if any(result in required_trims for result in equation.outvars):
            plan = _plan_equation(equation, [required_trims.get(result, _NO_TRIM) for result in equation.outvars])
            require(equation.invars, plan.input_trims)
            plans.append((equation, plan))

    known = {variable: (value, _NO_TRIM) for variable, value in zip(jaxpr.constvars, traced.consts, strict=True)}

    def read(atom: Atom, trim: Trim) -> Array:
        return atom.val if isinstance(atom, Literal) else trim_edges(known[atom][0], trim - known[atom][1])

    for equation, (input_trims, run, output_trims) in reversed(plans):
        if output_trims is None:
            maps = [x for index, x in enumerate(equation.invars) if index != 1 and x.aval.ndim >= 3]
            output_trims = [np.max([known[x][1] for x in maps], 0)]
            input_trims = [output_trims[0] if x in maps else _NO_TRIM for x in equation.invars]
        results = run(*map(read, equation.invars, input_trims))
        known.update(zip(equation.outvars, zip(jax.tree.leaves(results), output_trims, strict=True), strict=True))
    return jax.tree.unflatten(jax.tree.structure(shapes), list(map(read, jaxpr.outvars, requested)))
