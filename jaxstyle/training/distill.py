"""Distilling a loss network from VGG-16."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.errors import InputError
from jaxstyle.io.files import write_bytes
from jaxstyle.models.imagenet import Progress, load_imagenet_encoder
from jaxstyle.models.loss_network import LossNetwork
from jaxstyle.models.tensors import get_tensors
from jaxstyle.models.vgg import STYLE_LAYERS, VGGEncoder
from jaxstyle.objectives.losses import squared_error
from jaxstyle.objectives.narrow import NARROW_WIDTHS
from jaxstyle.ops.backend import plain
from jaxstyle.training.config import DistillConfig
from jaxstyle.training.data import Batch, get_batch
from jaxstyle.training.pruning import prune_network
from jaxstyle.training.task import Params, Task, Terms

_NOISY_FRACTION, _MAX_NOISE = 0.3, 0.15  # the network will see half-refined images too


class Teacher(NamedTuple):
    vgg: VGGEncoder
    deviations: dict[str, np.ndarray]  # of its channels, by layer


@jax.jit
def _mix_images(batch: dict[str, Array], key: Array) -> Array:
    """Returns content and style images alternately, some with noise."""
    which_key, level_key, noise_key = jax.random.split(key, 3)
    shape = (len(batch["photos"]), 1, 1, 1)
    images = jnp.where(jnp.arange(shape[0]).reshape(shape) % 2, batch["paintings"], batch["photos"])
    level = jax.random.bernoulli(which_key, _NOISY_FRACTION, shape) * jax.random.uniform(level_key, shape)
    return images + _MAX_NOISE * level * jax.random.normal(noise_key, images.shape)


class DistillTask(Task[DistillConfig, Teacher]):
    """Each term is the fraction of a VGG-16 layer's variance that a linear read-out of the narrow layer leaves."""

    def __init__(self, config: DistillConfig, progress: Progress | None = None) -> None:
        super().__init__(config, progress)
        if config.start is not None:
            raise InputError("start does not apply: distillation starts from VGG-16's own channels", "start")
        self.add_photos(config.crop_size, 384)
        self.add_paintings(config.crop_size)

    def start(self) -> tuple[Params, Teacher]:
        # The layer after the last says which of its channels matter.
        teacher = load_imagenet_encoder(16, self.config.vgg_weights, last="conv4_2", progress=self.progress)
        sample = get_batch(self.streams, range(self.config.sample_size))
        is_narrow_vgg = self.config.network == "narrow_vgg"
        skeleton = VGGEncoder(None, widths=NARROW_WIDTHS) if is_narrow_vgg else LossNetwork(None)
        with plain():  # each layer runs once, so compiling it costs more than running it
            model, readouts, deviations = prune_network(
                teacher, skeleton, _mix_images(sample, jax.random.key(self.config.seed))
            )
        return {"model": model, "readouts": readouts}, Teacher(teacher, deviations)

    def loss(self, params: Params, frozen: Teacher, batch: dict[str, Array], key: Array) -> Terms:
        images = _mix_images(batch, key)
        actual, target = (vgg(images, STYLE_LAYERS, self.dtype) for vgg in (params["model"], frozen.vgg))
        return {
            name: squared_error(actual[name] @ matrix + bias, target[name] / frozen.deviations[name])
            for name, (matrix, bias) in params["readouts"].items()
        }

    def save(self, path: Path, model: nnx.Module) -> None:
        """It is no style transfer model, so its file holds the bare tensors, as the bundled one does."""
        tensors = {name: np.ascontiguousarray(x, self.saved_dtype) for name, x in get_tensors(model).items()}
        write_bytes(path, safetensors.numpy.save(tensors))

    def preview(self, model: nnx.Module, batch: Batch) -> dict[str, ArrayLike]:
        return {"content": batch["photos"], "style": batch["paintings"]}
