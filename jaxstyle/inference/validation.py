"""Validates the controls of a public function against its model and styles. Values may be traced."""

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxstyle.controls import GEOMETRY, Controls, ControlValue
from jaxstyle.errors import InputError
from jaxstyle.inference.style import EncodedStyle, compute_encoder_digest
from jaxstyle.models.base import Model
from jaxstyle.ops.indexing import is_traced
from jaxstyle.options import get_options
from jaxstyle.specs import validate_controls
from jaxstyle.transforms import get_transform


def _apply_encoded_styles(model: Model, styles: Sequence[object], given: dict[str, Any], has_style_mask: bool) -> None:
    """Adds to `given` the controls that the encoded ones of `styles` fix."""
    if not (encoded := [style for style in styles if isinstance(style, EncodedStyle)]):
        return
    if len({compute_encoder_digest(model), *(style.encoder_digest for style in encoded)} - {None}) > 1:
        raise InputError("style was encoded by another model", "style")
    for name in [*(given.keys() & set(GEOMETRY)), *["style_mask"] * has_style_mask]:
        raise InputError(f"{name} cannot change an encoded style: give it to encode_style", name)
    for style, name in itertools.product(encoded, ("grid", "transform")):
        if not np.array_equal(given.setdefault(name, fixed := getattr(style, name)), fixed):
            raise InputError(f"{name} must be {fixed}, with which the style was encoded, got {given[name]}", name)


def _replace_traced(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `given` with a valid value of the same shape in place of each traced one."""
    concrete, options = dict(given), get_options(Controls)
    for name in (name for name in options.keys() & given.keys() if is_traced(given[name])):
        if not options[name].info.traceable or (name == "seed" and given.get("quality", "draft") == "draft"):
            raise InputError(f"{name} determines the program, and cannot be traced", name)
        concrete[name] = [1] * len(given[name]) if options[name].count else options[name].default
        if (shape := jnp.asarray(given[name]).shape) != np.shape(concrete[name]):
            raise InputError(f"{name} has shape {shape}: use jax.vmap for a value for each image", name)
    return concrete


def with_values(controls: Controls, values: Mapping[str, ControlValue]) -> Controls:
    """`dataclasses.replace` without validation, for values that may be traced."""
    controls = copy.copy(controls)
    vars(controls).update(values)
    return controls


def resolve_controls(
    model: Model,
    given: Mapping[str, ControlValue],
    styles: Sequence[object],
    mask_count: int,
    style_mask_count: int = 0,
) -> Controls:
    """`validate_controls`, with what encoded styles fix and what the transform allows. Traced values pass through."""
    concrete = _replace_traced(given)
    if model.spec.takes_style:
        _apply_encoded_styles(model, styles, concrete, style_mask_count > 0)
    controls = validate_controls(model.kind, concrete, len(styles), mask_count, style_mask_count)
    name, transform = controls.transform, get_transform(controls.transform)
    if max(controls.grid) > transform.largest_grid:
        raise InputError(f"grid must be at most {transform.largest_grid} for {name}, got {controls.grid}", "grid")
    if not transform.mixes:
        if concrete.get("seams") == "soft" or mask_count or len(styles) > 1:
            raise InputError(f"transform {name} takes no soft seams, masks or mixed styles", "transform")
        controls = dataclasses.replace(controls, seams="hard")
    return with_values(controls, {name: value for name, value in given.items() if is_traced(value)})
