"""Section 5.7 of the Patchified AdaIN paper: two learned feature transforms, made to act patch by patch.

python examples/plug_in.py

Both modules have random weights here. Only `apply_patchified` is needed to wrap one of your own.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

import jaxstyle


def subtract_mean(x: Array) -> tuple[Array, Array]:
    mean = x.mean((-3, -2), keepdims=True)
    return x - mean, mean


def compute_covariance(x: Array) -> Array:
    return jnp.einsum("...hwc,...hwd->...cd", x, x) / (x.shape[-3] * x.shape[-2])


class LearnedLinear(nnx.Module):
    """In the manner of LST (Li et al. 2019): a network predicts the matrix from both covariances."""

    def __init__(self, channels: int, hidden_channels: int, rngs: nnx.Rngs) -> None:
        self.compress = nnx.Linear(channels, hidden_channels, use_bias=False, rngs=rngs)
        self.expand = nnx.Linear(hidden_channels, channels, use_bias=False, rngs=rngs)
        self.convolutions = nnx.List([nnx.Conv(channels, hidden_channels, (3, 3), rngs=rngs) for _ in range(2)])
        self.heads = nnx.List([nnx.Linear(hidden_channels**2, hidden_channels**2, rngs=rngs) for _ in range(2)])

    def predict_matrix(self, index: int, x: Array) -> Array:
        covariance = compute_covariance(nnx.relu(self.convolutions[index](x)))
        return self.heads[index](covariance.reshape(*covariance.shape[:-2], -1)).reshape(covariance.shape)

    def __call__(self, content: Array, style: Array) -> Array:
        (content, _), (style, mean) = subtract_mean(content), subtract_mean(style)
        matrix = self.predict_matrix(0, content) @ self.predict_matrix(1, style)
        return self.expand(jnp.einsum("...hwc,...cd->...hwd", self.compress(content), matrix)) + mean


class SimpleCovariance(nnx.Module):
    """In the manner of CCPL (Wu et al. 2022): normalised content times the projected style's covariance."""

    def __init__(self, channels: int, hidden_channels: int, rngs: nnx.Rngs) -> None:
        self.content = nnx.Linear(channels, hidden_channels, use_bias=False, rngs=rngs)
        self.style = nnx.Linear(channels, hidden_channels, rngs=rngs)
        self.expand = nnx.Linear(hidden_channels, channels, use_bias=False, rngs=rngs)

    def __call__(self, content: Array, style: Array) -> Array:
        style, mean = subtract_mean(style)
        covariance = compute_covariance(nnx.relu(self.style(style)))
        content = self.content(jax.nn.standardize(content, (-3, -2)))
        return self.expand(jnp.einsum("...hwc,...cd->...hwd", content, covariance)) + mean


@jax.jit
def apply_patchified(module: LearnedLinear | SimpleCovariance, content: Array, style: Array) -> Array:
    return jaxstyle.patchified(module, grid=(2, 2), blend=0.25)(content, style)


if __name__ == "__main__":
    features = jnp.ones((1, 33, 47, 64)), jnp.ones((1, 32, 32, 64))
    for module_class in (LearnedLinear, SimpleCovariance):
        print(module_class.__name__, apply_patchified(module_class(64, 8, nnx.Rngs(0)), *features).shape)
