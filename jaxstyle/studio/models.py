"""The models that the server offers. No request can name any other file."""

import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from jaxstyle.assets import find_bundled_models
from jaxstyle.controls import ControlValue
from jaxstyle.errors import InputError
from jaxstyle.models.base import Model
from jaxstyle.models.files import load_model
from jaxstyle.models.header import read_header
from jaxstyle.specs import get_spec
from jaxstyle.studio.request import OPTIONS


class ModelInfo:
    """A model's description, and its weights once they are loaded."""

    def __init__(self, name: str, vgg_weights: Path | None = None) -> None:
        header = read_header(name)
        self.name, self.spec = name, get_spec(header.kind)
        self.default_controls: dict[str, ControlValue] = {"quality": "good"} if self.spec.takes_style else {}
        # Absolute paths, because the copied command runs in another directory.
        self.source = name if name in find_bundled_models() else str(Path(name).resolve())
        self._uses_imagenet = bool(header.settings.get("imagenet"))
        self._vgg_weights = str(vgg_weights.resolve()) if vgg_weights and self._uses_imagenet else None
        self._model: Model | None = None
        self._lock = threading.Lock()
        for path in filter(re.compile(r"[\x00-\x1f\x7f-\x9f]").search, (self.source, self._vgg_weights or "")):
            raise InputError(f"{path}: a path with control characters cannot go into the copied command")

    def get_model(self, update_status: Callable[..., None]) -> Model:
        def on_progress(done: int, total: int) -> None:
            update_status(message=f"Downloading the model: {done / 1e6:.0f} of {total / 1e6:.0f} MB")

        with self._lock:
            if self._model is None:
                update_status(message="Loading the model")
                try:
                    self._model = load_model(self.source, vgg_weights=self._vgg_weights, progress=on_progress)
                except InputError as error:
                    print(f"error: {error}", file=sys.stderr)
                    message = f"The model {self.name} could not be loaded. The studio's terminal says why."
                    raise InputError(message, parameter="model") from error
            return self._model

    def to_json(self) -> dict[str, object]:
        description = f"{self.spec.about[:1].upper()}{self.spec.about[1:]}."
        if self._uses_imagenet and not self._vgg_weights:
            description += " Its first use downloads VGG-16."
        arguments = {"model": self.source, "vgg_weights": self._vgg_weights}
        return {
            "name": self.name,
            "description": description,
            "takesStyle": self.spec.takes_style,
            "controls": [name for name in self.spec.controls if name in OPTIONS],
            "arguments": {name: value for name, value in arguments.items() if value not in (None, "lite")},
        }
