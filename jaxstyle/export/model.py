"""Tracing the pipeline for ONNX: its inputs, their sizes, and the style."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import Array, ShapeDtypeStruct

from jaxstyle import __version__
from jaxstyle.controls import GEOMETRY, Controls, ControlValue
from jaxstyle.errors import InputError
from jaxstyle.export import FIXED_CONTROLS
from jaxstyle.export.faces import compute_face_mask
from jaxstyle.export.graph import Tensor, create_type
from jaxstyle.export.rules import translate
from jaxstyle.export.values import Builder, Shape, Value
from jaxstyle.inference.devices import create_tiler
from jaxstyle.inference.draft import coarsen_style
from jaxstyle.inference.inputs import ImageLike
from jaxstyle.inference.layers import Layers
from jaxstyle.inference.pipeline import Hooks
from jaxstyle.inference.render import encode_style, render
from jaxstyle.inference.style import EncodedStyle, get_style_cell_counts
from jaxstyle.inference.stylizer import Stylizer
from jaxstyle.inference.validation import resolve_controls
from jaxstyle.io.arrays import Size
from jaxstyle.io.files import MAX_PIXELS
from jaxstyle.models.base import Model
from jaxstyle.models.files import ModelSource, resolve_model
from jaxstyle.ops.backend import plain
from jaxstyle.ops.patches import Grid
from jaxstyle.refinement.guidance import Guidance
from jaxstyle.refinement.schedule import plan_levels
from jaxstyle.runtime.rasters import to_raster
from jaxstyle.runtime.tiling import MAX_STRIDE, Tiler
from jaxstyle.transforms.adain import ADAIN

type Inputs = dict[str, ShapeDtypeStruct]
type Given = Mapping[str, ControlValue]

_SIZE_VARIABLES = {"content": ("batch", "height", "width"), "style": ("style_batch", "style_height", "style_width")}
_CELL_VARIABLES = ("style_rows", "style_cols")  # of the style once it is resized


def to_onnx(
    model: ModelSource = "lite", style: ImageLike = None, *, shape: Size | None = None, **controls: ControlValue
) -> onnx.ModelProto:
    """Returns an ONNX model, whose inputs are `content` and, for an any-style draft, `style` and `blend`.

    Args:
        model: from `load_model`, or anything that it takes.
        style: an image to fix in the file, in place of that input. Refinement needs one.
        shape: the content's height and width, which by default are free. Refinement needs them.
        **controls: any of `FIXED_CONTROLS`. A given `blend` takes the place of that input.
    """
    model = resolve_model(model)
    resolved = resolve_controls(model, controls, [style] if model.spec.takes_style or style is not None else [], 0)
    _validate(controls, resolved, model.spec.takes_style and style is None, shape)
    graph = Builder()
    if shape and resolved.quality != "draft":
        inputs, results = _add_refinement(graph, Stylizer(style, model=model, precision="float32", **controls), shape)
    else:
        inputs, results = _add_draft(graph, model, style, shape, controls, resolved)
    declared = [onnx.helper.make_value_info(name, create_type(x.dtype, x.shape)) for name, x in inputs.items()]
    names = resolved.branches() if len(results) > 1 else ["picture"]
    exported = graph.build_model(declared, [onnx.helper.make_value_info(x, declared[0].type) for x in names], results)
    exported.producer_name, exported.producer_version = "jaxstyle", __version__
    return exported


def _validate(given: Given, controls: Controls, has_style_input: bool, shape: Size | None) -> None:
    is_refined = controls.quality != "draft"
    for name in given:
        if name not in FIXED_CONTROLS:
            raise InputError(f"{name} cannot be fixed in an exported model", name)
        if has_style_input and (name in GEOMETRY or (name == "quality" and is_refined)):
            raise InputError(f"style must be fixed in the file to export {name} {given[name]}", "style")
    if shape and not (min(shape) > 0 and shape[0] * shape[1] <= MAX_PIXELS):
        raise InputError(f"size must be positive and within {MAX_PIXELS // 10**6} megapixels, got {shape}", "size")
    if is_refined and not shape:
        raise InputError(f"size must be fixed, as height and width, to export quality {controls.quality}", "size")
    if is_refined and controls.preserve_color:  # the targets would depend on the content, and ONNX has no eigh
        raise InputError("preserve_color can be exported only in a draft", "preserve_color")
    if not is_refined and controls.stroke not in (None, 1):
        raise InputError("stroke can be exported only with quality good or best", "stroke")


def _add_refinement(graph: Builder, stylizer: Stylizer, shape: Size) -> tuple[Inputs, list[Tensor]]:
    pipeline = stylizer.pipeline
    assert pipeline.targets
    guidance = Guidance(None, None, None, None, pipeline.controls)  # type: ignore[arg-type]
    for level in plan_levels(pipeline.get_working_size(shape), pipeline.controls):
        pipeline.targets.get(create_tiler(), level, guidance)  # the trace then finds it as a constant
    hooks = Hooks(find_detail=lambda content: lambda: compute_face_mask(content))

    def stylize(content: Array) -> Array:
        return pipeline.run(Tiler(), Layers(to_raster(content[0])), hooks)[0].crop()[None]

    inputs = {"content": ShapeDtypeStruct((1, *shape, 3), np.uint8)}
    return inputs, _add_function(graph, stylize, inputs)


def _add_draft(
    graph: Builder, model: Model, style: ImageLike, shape: Size | None, given: Given, controls: Controls
) -> tuple[Inputs, list[Tensor]]:
    (batch, *content_size), (_, *style_size), resized = _create_symbolic_sizes(controls.grid)
    inputs = {"content": ShapeDtypeStruct((batch, *(shape or content_size), 3), np.uint8)}
    if model.spec.takes_style and style is None:
        inputs["style"] = ShapeDtypeStruct((1, *style_size, 3), np.uint8)
    if model.spec.takes_style and "blend" not in given:
        inputs["blend"] = ShapeDtypeStruct((), np.float32)
    encoded = None if style is None else _encode_compactly(model, style, controls)
    fixed = {name: value for name, value in given.items() if name not in GEOMETRY}

    def count_cells() -> Array | np.ndarray:
        return get_style_cell_counts(jnp.stack(list(map(jnp.asarray, style_size))), controls.grid)

    def stylize(*values: Array) -> list[Array]:
        arrays = dict(zip(inputs, values, strict=True))
        style = Tiler().resize(to_raster(arrays["style"][0]), tuple(resized)).pixels if "style" in arrays else encoded
        blend = {"blend": arrays["blend"].clip(0, 1)} if "blend" in arrays else {}
        results = render(model, arrays["content"], style, precision="float32", **fixed, **blend)  # type: ignore[arg-type]
        return [results[name] for name in controls.branches()] if isinstance(results, dict) else [results]

    for name, variables in _SIZE_VARIABLES.items():
        graph.define_variables(variables, graph.add("Shape", name))
    graph.define_variables(_CELL_VARIABLES, graph.cast(_add_function(graph, count_cells, {})[0], np.int64))
    return inputs, _add_function(graph, stylize, inputs)


def _encode_compactly(model: Model, style: ImageLike, controls: Controls) -> EncodedStyle:
    """Returns the encoded style without the spare entries of its tables."""
    grid = controls.grid
    encoded = encode_style(style, model=model, grid=grid, precision="float32", **controls.get_geometry())
    statistics = coarsen_style(encoded.style, transform=ADAIN, grid=grid, coarser_grid=grid)
    return dataclasses.replace(encoded, style=statistics)


def _create_symbolic_sizes(grid: Grid) -> list[Shape]:
    """Returns the sizes of the content, of the style, and of the resized style."""
    # `render` coarsens a grid with more patches than the image has cells. A graph cannot, so that is ruled out.
    minima = zip(_SIZE_VARIABLES["content"][1:], grid, strict=True)
    scope = jax.export.SymbolicScope([f"{name} >= {MAX_STRIDE * (count - 1) + 1}" for name, count in minima])
    groups: list[Sequence[str]] = [*_SIZE_VARIABLES.values(), [f"{MAX_STRIDE} * {name}" for name in _CELL_VARIABLES]]
    return [jax.export.symbolic_shape(",".join(names), scope=scope) for names in groups]


def _add_function(graph: Builder, function: Callable[..., object], inputs: Inputs) -> list[Tensor]:
    with plain():
        jaxpr = jax.make_jaxpr(function)(*inputs.values())
    results = translate(graph, jaxpr, *(Value.create_dense(name, x.ndim) for name, x in inputs.items()))
    return list(map(graph.materialize, results))
