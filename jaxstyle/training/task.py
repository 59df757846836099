"""The interface between the training loop and what it trains."""

from functools import partial
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.assets import PAINTINGS, PHOTOS
from jaxstyle.errors import InputError
from jaxstyle.inference.render import render
from jaxstyle.models.base import Model
from jaxstyle.models.files import load_model, save_model
from jaxstyle.models.header import read_header
from jaxstyle.models.imagenet import Progress
from jaxstyle.models.precision import get_compute_dtype
from jaxstyle.training.config import TrainConfig
from jaxstyle.training.data import Batch, ImageSource, augment_content, augment_style, create_stream

Params = dict[str, Any]  # pytrees, by name
Terms = dict[str, Array]

DISCRIMINATOR = "critic"  # the entry of `Params` that has an optimizer of its own
_SMALL_DATA_SET_SIZE = 50


class Task[Config: TrainConfig, Frozen = object]:
    """A subclass validates its inputs and fills `streams` in its constructor, and leaves slow work to `start`."""

    objective = 1  # the version of the loss, which a run directory records

    def __init__(self, config: Config, progress: Progress | None = None) -> None:
        self.config, self.progress = config, progress
        self.dtype = get_compute_dtype(config.precision)
        self.saved_dtype = np.float16 if config.half else np.float32
        self.sources: dict[str, ImageSource] = {}  # by config field
        self.streams: dict[str, grain.MapDataset] = {}
        self.fingerprints: dict[str, str] = {}  # of input files that must not change when the run resumes

    def add_photos(self, side: int, short_side: int) -> None:
        """Adds content crops of `side` pixels to each batch, as "photos"."""
        source = self.sources["content"] = ImageSource(self.config.content or PHOTOS)
        augment = partial(augment_content, size=side, short_side=short_side, strong=len(source) < _SMALL_DATA_SET_SIZE)
        self.streams["photos"] = create_stream(source, augment, self.config.seed)

    def add_paintings(self, side: int) -> None:
        """Adds style crops of `side` pixels to each batch, as "paintings"."""
        source = self.sources["style"] = ImageSource(self.config.style or PAINTINGS)
        self.streams["paintings"] = create_stream(source, partial(augment_style, size=side), self.config.seed + 1)

    def starting_model(self, kind: str) -> Any:
        """Loads `config.start`, which must be a model of this `kind`. Returns None if it is not set."""
        if self.config.start is None:
            return None
        header = read_header(self.config.start)
        if header.kind != kind:
            raise InputError(f"--start {self.config.start} is a {header.kind} model, but this config trains {kind}")
        weights = self.config.vgg_weights if header.settings.get("imagenet") else None
        return load_model(self.config.start, vgg_weights=weights, progress=self.progress)

    def start(self) -> tuple[Params, Frozen]:
        """Returns the trainable parameters, and a pytree of frozen arrays."""
        raise NotImplementedError

    def loss(self, params: Params, frozen: Frozen, batch: dict[str, Array], key: Array) -> Terms:
        """Returns the weighted terms, whose sum is minimized. A term whose name starts with `_` is only logged."""
        raise NotImplementedError

    def export(self, params: Params, frozen: Frozen) -> Model:
        return params["model"]

    def save(self, path: Path, model: Model) -> None:
        save_model(path, model, dtype=self.saved_dtype)

    def preview(self, model: Any, batch: Batch) -> dict[str, ArrayLike]:
        """Returns columns of images, by title."""
        if not model.spec.takes_style:
            return {"content": batch["photos"], "result": np.asarray(render(model, batch["photos"]))}
        result = jax.jit(type(model).__call__)(model, batch["photos"], batch["paintings"])
        return {"content": batch["photos"], "style": batch["paintings"], "result": result}


type AnyTask = Task[Any, Any]


def crop_square(x: Array, offset: Array, size: int) -> Array:
    """Crops a batch at a traced `(row, column)` offset.

    A loss on such a crop of a larger window keeps the network from learning a frame or a lattice.
    """
    return jax.lax.dynamic_slice(x, (0, offset[0], offset[1], 0), (x.shape[0], size, size, x.shape[3]))
