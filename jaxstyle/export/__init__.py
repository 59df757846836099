"""The pipeline as an ONNX file, translated from its jaxpr."""

from jaxstyle.controls import Controls
from jaxstyle.options import get_options

_UNSUPPORTED_PREFIXES = ("transform", "weights", "size", "tileable", "content_", "tile", "precision")
FIXED_CONTROLS = tuple(name for name in get_options(Controls) if not name.startswith(_UNSUPPORTED_PREFIXES))
