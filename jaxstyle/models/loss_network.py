"""The network whose features refinement optimizes: VGG-16 to relu4_1, distilled to 4% of its products."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import safetensors.numpy
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxstyle.assets import LOSS_NETWORK_WEIGHTS
from jaxstyle.models.layers import Conv
from jaxstyle.models.tensors import with_tensors
from jaxstyle.models.vgg import starts_block
from jaxstyle.ops.blocks import l2_pool

LAYER_WIDTHS = {"conv1_1": 16, "conv2_1": 32, "conv2_2": 32, "conv3_1": 64, "conv3_2": 64, "conv4_1": 128}

type Activations = dict[str, Array]


@jax.custom_jvp
def _restore_relu(x: Array, saved: Array) -> Array:
    """Returns `relu(x)`, which is `saved`, so that whatever computes `x` is dead code."""
    return saved


@_restore_relu.defjvp
def _restore_relu_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return primals[1], jnp.where(primals[1] > 0, tangents[0], 0)


class LossNetwork(nnx.Module):
    """Each layer is named after the layer of VGG-16 that it imitates."""

    def __init__(self, rngs: nnx.Rngs | None) -> None:
        self.names = tuple(LAYER_WIDTHS)
        for (name, outputs), inputs in zip(LAYER_WIDTHS.items(), (3, *LAYER_WIDTHS.values()), strict=False):
            setattr(self, name, Conv(inputs, outputs, rngs))

    def pool(self, x: Array) -> Array:
        return l2_pool(x)

    def normalize(self, image: Array) -> Array:
        return (image - 0.45) * 4

    def __call__(self, image: Array, layers: Sequence[str], dtype: DTypeLike = jnp.float32) -> dict[str, Array]:
        """Returns the activations named in `layers`, in their order of depth. Nothing deeper is computed."""
        activations = self.run_layers(self.normalize(image).astype(dtype), 0, layers[-1])
        return {layer: activations[layer] for layer in layers}

    def run_layers(self, x: Array, start: int, last: str, saved: Activations | None = None) -> Activations:
        """Returns every activation up to `last`, from the input of the convolution of index `start`.

        With the `saved` result of the same call, only the derivatives are computed.
        """
        activations: Activations = {}
        for name in self.names[start:]:
            if last not in activations:
                layer, x = name.replace("conv", "relu"), self.pool(x) if starts_block(name) else x
                x = getattr(self, name)(x, relu=not saved)
                x = activations[layer] = _restore_relu(x, saved[layer]) if saved else x
        return activations


@functools.cache
def load_loss_network() -> LossNetwork:
    with jax.ensure_compile_time_eval():  # the first call may come from a traced function
        tensors = safetensors.numpy.load_file(LOSS_NETWORK_WEIGHTS)
        return with_tensors(LossNetwork(None), tensors, LOSS_NETWORK_WEIGHTS)
