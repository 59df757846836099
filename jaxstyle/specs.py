"""Which controls each kind of model takes, and their validation. It loads no JAX, so a command can fail at once."""

import dataclasses
from collections.abc import Callable, Mapping

from jaxstyle.controls import AnyStyleControl, Control, Controls, ControlValue, CTDPControl
from jaxstyle.errors import InputError
from jaxstyle.options import get_options
from jaxstyle.plugins import import_model_plugin

_MIN_TILE_SIZE = 32
_CONTROL_INFOS = {name: option.info for name, option in get_options(Controls).items()}
COMMON_CONTROLS = tuple(name for name, info in _CONTROL_INFOS.items() if type(info) is Control)
ANY_STYLE_CONTROLS = tuple(name for name, info in _CONTROL_INFOS.items() if isinstance(info, AnyStyleControl))
CTDP_CONTROLS = tuple(name for name, info in _CONTROL_INFOS.items() if isinstance(info, CTDPControl))


@dataclasses.dataclass(frozen=True)
class Spec:
    """The controls and inputs that a kind of model supports.

    Attributes:
        about: a one-line description.
        controls: the names of the controls that it honours.
        takes_style: whether it needs a style image.
        shows_layers: whether it has feature maps to show.
        check: raises an `InputError` for controls that conflict.
    """

    about: str
    controls: tuple[str, ...] = COMMON_CONTROLS
    takes_style: bool = False
    shows_layers: bool = False
    check: Callable[[Controls], None] = lambda controls: None


def _require(condition: object, parameter: str, message: str) -> None:
    if not condition:
        raise InputError(f"{parameter} {message}", parameter)


def _check_ctdp(controls: Controls) -> None:
    for name in ("color", "texture"):
        is_used = "fusion" in controls.branches() or getattr(controls, name) == 1
        _require(is_used, name, f"weighs the fusion, and does not apply to the {controls.branch} branch")
    _require(not controls.noise or controls.branch != "texture", "noise", "does not apply to the texture branch")
    _require(controls.noise or not controls.noise_channels, "noise_channels", "needs noise above 0")


def _check_any_style(controls: Controls) -> None:
    _require(controls.branch in ("color", "fusion"), "branch", f"must be color or fusion, got {controls.branch!r}")
    if controls.branch == "color":
        for name in ("abstraction", "stroke", "transform", "preserve_color"):
            is_default = getattr(controls, name) in (getattr(Controls, name), 1 if name == "stroke" else None)
            _require(is_default, name, "does not apply to the color branch")
    is_refined = controls.quality != "draft"
    _require(is_refined or controls.abstraction == Controls.abstraction, "abstraction", "needs quality good or best")


ANY_STYLE = Spec("any style", ANY_STYLE_CONTROLS + COMMON_CONTROLS, takes_style=True, check=_check_any_style)
SPECS = {
    "lite": dataclasses.replace(ANY_STYLE, about="any style, fast (the default)"),
    "vgg": dataclasses.replace(ANY_STYLE, about="any style, the paper's network"),
    "ctdp": Spec(
        "one painting: colour, texture and their fusion",
        CTDP_CONTROLS + COMMON_CONTROLS,
        shows_layers=True,
        check=_check_ctdp,
    ),
}


def get_spec(kind: str) -> Spec:
    if kind not in SPECS:
        import_model_plugin(kind)
    if kind not in SPECS:
        raise InputError(f"unknown architecture {kind}: install its package, or call jaxstyle.register_model")
    return SPECS[kind]


def validate_controls(
    kind: str, given: Mapping[str, ControlValue], style_count: int, mask_count: int, style_mask_count: int = 0
) -> Controls:
    """Returns the controls for a model of this `kind`. One that it cannot honour is an error, never ignored."""
    spec = get_spec(kind)
    for name in given:
        if name not in _CONTROL_INFOS:
            raise InputError(f"there is no control named {name!r}")
        _require(name in spec.controls, name, f"does not apply to a {kind} model")
    controls = Controls(**given)  # type: ignore[arg-type]
    spec.check(controls)
    tile, stroke, quality = controls.tile, controls.stroke or 1, controls.quality
    _require(not tile or tile >= _MIN_TILE_SIZE, "tile", f"must be 0 or at least {_MIN_TILE_SIZE}, got {tile}")
    _require(stroke >= 1 or quality != "draft", "stroke", f"must be at least 1 for a draft, got {stroke}")
    if not spec.takes_style:
        _require(quality == "draft", "quality", f"{quality} needs a style to refine against, and {kind} takes none")
        for name, count in (("style", style_count), ("style_mask", style_mask_count)):
            _require(not count, name, f"does not apply to a {kind} model, whose style is built in")
        _require(mask_count <= 1, "mask", f"takes one image with a {kind} model, got {mask_count}")
        return dataclasses.replace(controls, grid=(1, 1))
    _require(style_count, "style", f"is required by a {kind} model")
    counts = {"weights": len(controls.weights or ()), "mask": mask_count, "style_mask": style_mask_count}
    for name, count in counts.items():
        _require(count in (0, style_count), name, f"needs one value for each of the {style_count} styles, got {count}")
    _require(any(controls.weights or [1]), "weights", "must not all be 0")
    # A photograph has no strokes to refine or enlarge.
    return dataclasses.replace(controls, quality="draft", stroke=1) if controls.branch == "color" else controls
