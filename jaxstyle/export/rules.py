"""The translation of a jaxpr, by a rule for each primitive.

A rule takes the builder, the operands, and by keyword the primitive's parameters and `out`, the type of its result.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

from jaxstyle.errors import InputError
from jaxstyle.export import arithmetic, contractions, indexing
from jaxstyle.export.contractions import apply_to_maps
from jaxstyle.export.graph import Tensor, create_type
from jaxstyle.export.values import Builder, Value, create_constant, is_narrow

type Rule = Callable[..., Value | list[Value]]

_CALL_BODIES = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def translate(graph: Builder, function: ClosedJaxpr | Jaxpr, *arguments: Value) -> list[Value]:
    """Adds `function` to the graph, and returns its results."""
    jaxpr, constants = (function.jaxpr, function.consts) if isinstance(function, ClosedJaxpr) else (function, [])
    values = {var: create_constant(x, var.aval) for var, x in zip(jaxpr.constvars, constants, strict=True)}
    values |= {var: x.with_type(var.aval) for var, x in zip(jaxpr.invars, arguments, strict=True)}

    def get_value(var: Var | Literal) -> Value:
        return create_constant(var.val, var.aval) if isinstance(var, Literal) else values[var]

    for equation in jaxpr.eqns:
        name, parameters, operands = equation.primitive.name, equation.params, list(map(get_value, equation.invars))
        if rule := _FUNCTION_RULES.get(parameters["name"]) if name == "jit" else _RULES.get(name):
            results = rule(graph, *operands, out=equation.outvars[0].aval, **parameters)
        elif name in _CALL_BODIES:
            results = translate(graph, parameters[_CALL_BODIES[name]], *operands)
        else:
            raise InputError(f"this model and its controls need JAX's {name}, which cannot be exported")
        for var, result in zip(equation.outvars, results if isinstance(results, list) else [results], strict=True):
            values[var] = result.with_type(var.aval)
    return list(map(get_value, jaxpr.outvars))


def _translate_loop(
    graph: Builder,
    *operands: Value,
    cond_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_jaxpr: ClosedJaxpr,
    body_nconsts: int,
    **_: object,
) -> list[Value]:
    constant_count = cond_nconsts + body_nconsts
    initial = operands[constant_count:]

    def to_tensors(state: Sequence[Value]) -> list[Tensor]:
        conditions = translate(graph, cond_jaxpr, *operands[:cond_nconsts], *state)
        return list(map(graph.materialize, [*conditions, *state]))

    def to_values(names: Sequence[str]) -> list[Value]:
        return [Value.create_dense(name, len(x.shape)) for name, x in zip(names, initial, strict=True)]

    def build_body(names: Sequence[str]) -> list[Tensor]:
        return to_tensors(translate(graph, body_jaxpr, *operands[cond_nconsts:constant_count], *to_values(names)))

    types = [create_type(aval.dtype, aval.shape) for aval in body_jaxpr.out_avals]
    return to_values(graph.add_loop(to_tensors(initial), types, build_body))


def _depth_to_space(graph: Builder, x: Value, *, out: ShapedArray, **_: object) -> Value:
    """With many channels last, a Transpose of four axes copies long runs, and is faster than the operator."""
    if is_narrow(out.shape):
        return apply_to_maps("DepthToSpace", graph, x, blocksize=2)
    rows = graph.add("Reshape", graph.materialize(x), graph.evaluate_sizes([-1, x.shape[-2], 2, x.shape[-1] // 2]))
    pixels = graph.add("Reshape", graph.add("Transpose", rows, perm=[0, 2, 1, 3]), graph.evaluate_sizes(out.shape))
    return Value.create_dense(pixels, out.ndim)


_RULES: dict[str, Rule] = {**arithmetic.RULES, **indexing.RULES, **contractions.RULES, "while": _translate_loop}
# For the jitted functions that ONNX has an operator for.
_FUNCTION_RULES: dict[str, Rule] = {
    "relu": lambda graph, x, **_: x._replace(tensor=graph.add("Relu", x.tensor)),
    "repeat_2x": lambda graph, x, **_: apply_to_maps("Resize", graph, x, "", np.array([1, 1, 2, 2], np.float32)),
    "space_to_depth": lambda graph, x, **_: apply_to_maps("SpaceToDepth", graph, x, blocksize=2),
    "depth_to_space": _depth_to_space,
}
