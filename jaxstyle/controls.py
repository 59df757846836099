"""The one list of controls. Keywords, flags, validation, the studio's form and the API's schema derive from it."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from jaxstyle.options import About, ValidatedConfig

if TYPE_CHECKING:  # this module loads no JAX, so that a command can check its flags at once
    from jax import Array

type ControlValue = float | str | Sequence[float] | Array | None

Flip = Literal["horizontal", "vertical", "both"]
Branch = Literal["color", "texture", "fusion", "all"]
Quality = Literal["draft", "good", "best"]
Seams = Literal["soft", "hard"]
Precision = Literal["float32", "bfloat16"]
GEOMETRY = ("flip", "rotate", "zoom", "translate")
MAX_WORKING_SIZE = 1500


class Control(About):
    """A control that every model takes."""


class AnyStyleControl(Control):
    """A control of the models that take a style image."""


class CTDPControl(Control):
    """A control of CTDP models."""


class BranchControl(AnyStyleControl, CTDPControl):
    """A control of both."""


@dataclasses.dataclass(frozen=True)
class Controls(ValidatedConfig):
    grid: Annotated[tuple[int, int], AnyStyleControl("patches down and across", 1, 32)] = (2, 2)
    blend: Annotated[
        float, AnyStyleControl("the paper's alpha: 0 is patch by patch, 1 is plain AdaIN", 0, 1, traceable=True)
    ] = 0.5
    seams: Annotated[Seams, AnyStyleControl("between patches; hard is the paper's")] = "soft"
    transform: Annotated[str, AnyStyleControl("adain; or wct, which whitens and colours, with hard seams")] = "adain"
    weights: Annotated[
        tuple[float, ...] | None, AnyStyleControl("each style's weight, or its mask's strength", 0, traceable=True)
    ] = None
    flip: Annotated[Flip | None, AnyStyleControl("mirror the style")] = None
    rotate: Annotated[float, AnyStyleControl("rotate the style clockwise, in degrees", traceable=True)] = 0.0
    zoom: Annotated[float, AnyStyleControl("the fraction of the style that is cropped", 0, 0.5, traceable=True)] = 0.0
    translate: Annotated[
        tuple[float, float], AnyStyleControl("move the style right and down", -1, 1, traceable=True)
    ] = (0.0, 0.0)
    abstraction: Annotated[
        float, AnyStyleControl("0 keeps the content; 1 rebuilds it from the style's motifs", 0, 1, traceable=True)
    ] = 0.5

    branch: Annotated[Branch, BranchControl("the output; color is a photograph in the style's palette")] = "fusion"
    color: Annotated[float, CTDPControl("shallow features in the fusion: lambda_s", 0, 10, traceable=True)] = 1.0
    texture: Annotated[float, CTDPControl("deep features in the fusion: lambda_d", 0, 10, traceable=True)] = 1.0
    smooth: Annotated[bool, CTDPControl("guided-filter the content first, which removes texture")] = False
    noise: Annotated[float, CTDPControl("deviation of noise added to the first layer", 0, 10)] = 0.0
    noise_channels: Annotated[tuple[int, ...] | None, CTDPControl("only these channels get noise", 0, 15)] = None

    quality: Annotated[Quality, Control("the network alone; refined; or refined at every pixel, for print")] = "draft"
    seed: Annotated[int, Control("another seed gives other strokes", 0, 2**31 - 1, traceable=True)] = 0
    size: Annotated[int | None, Control("the result's long side; by default the content's", 1, 65535)] = None
    strength: Annotated[float, Control("0 returns the input, 1 is the full style", 0, 1, traceable=True)] = 1.0
    preserve_color: Annotated[bool, Control("the style's strokes in the content's own colours")] = False
    stroke: Annotated[float | None, Control("the size of strokes and motifs; below 1 only if refined", 0.25, 64)] = None
    tileable: Annotated[bool, Control("make opposite edges of the result join")] = False
    content_flip: Annotated[Flip | None, Control("mirror the content")] = None
    content_rotate: Annotated[float, Control("rotate the content clockwise, in degrees", traceable=True)] = 0.0
    content_zoom: Annotated[float, Control("the fraction of the content that is cropped", 0, 0.5, traceable=True)] = 0.0
    content_translate: Annotated[
        tuple[float, float], Control("move the content right and down", -1, 1, traceable=True)
    ] = (0.0, 0.0)
    tile: Annotated[int | None, Control("the side of a draft's tiles; 0 never tiles", 0)] = None
    precision: Annotated[Precision | None, Control("of the convolutions; by default the faster one")] = None

    def get_geometry(self, prefix: str = "") -> dict[str, Any]:
        """Returns the geometric transform of the style or, with the prefix "content_", of the content."""
        return {name: getattr(self, prefix + name) for name in GEOMETRY}

    def branches(self) -> tuple[str, ...]:
        return ("color", "texture", "fusion") if self.branch == "all" else (self.branch,)
