"""The registry of the feature transforms of any-style models."""

from jaxstyle.errors import InputError
from jaxstyle.transforms.adain import ADAIN
from jaxstyle.transforms.base import Transform
from jaxstyle.transforms.wct import WCT

_TRANSFORMS = {"adain": ADAIN, "wct": WCT}


def register_transform(name: str, transform: Transform) -> None:
    """Makes `transform=name` choose this transform, in `stylize`, `render` and `encode_style`."""
    _TRANSFORMS[name] = transform


def get_transform(name: str) -> Transform:
    if name not in _TRANSFORMS:
        raise InputError(f"transform must be one of {', '.join(_TRANSFORMS)}, got {name!r}", "transform")
    return _TRANSFORMS[name]
