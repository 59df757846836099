"""Initializing a small network from VGG-16: choosing its channels, then fitting its kernels by least squares."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxstyle.models.loss_network import LossNetwork
from jaxstyle.models.tensors import get_tensors, with_tensors
from jaxstyle.models.vgg import STYLE_LAYERS, VGGEncoder, starts_block

_FITTED_CELL_COUNT = 30_000


class PrunedNetwork(NamedTuple):
    network: VGGEncoder | LossNetwork
    readouts: dict[str, tuple[np.ndarray, np.ndarray]]  # affine maps to the teacher's normalized style layers
    deviations: dict[str, np.ndarray]  # of the teacher's channels


def select_channels(covariance: np.ndarray, importance: np.ndarray, count: int) -> list[int]:
    """Greedily selects the channels that explain most of all channels' variance, each weighted by `importance`."""
    residual = covariance.astype(float)
    selected: list[int] = []
    for _ in range(count):
        variance = np.maximum(residual.diagonal(), 0) + 1e-9
        gains = importance @ residual**2 / variance
        gains[selected] = -1
        selected.append(best := int(gains.argmax()))
        residual = residual - np.outer(residual[best], residual[best]) / variance[best]
    return selected


def _fit_affine(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the matrix and bias of least squares between rows, with a slight ridge."""
    centred = (x - x.mean(0)).astype(float)
    products = centred.T @ centred
    ridge = (1e-4 * products.diagonal().mean() + 1e-9) * np.eye(len(products))
    matrix = np.linalg.solve(products + ridge, centred.T @ y)
    return matrix.astype(np.float32), (y.mean(0) - x.mean(0) @ matrix).astype(np.float32)


def prune_network(teacher: VGGEncoder, skeleton: VGGEncoder | LossNetwork, images: Array) -> PrunedNetwork:
    """Fits each layer of `skeleton` to the teacher's layer of that name. The teacher must be one layer deeper."""
    teacher_tensors, rng, readouts, deviations = get_tensors(teacher), np.random.default_rng(0), {}, {}
    tensors = {name: tensor for name, tensor in teacher_tensors.items() if name.startswith("input.")}
    wide = teacher.input(images)
    narrow = wide if isinstance(skeleton, VGGEncoder) else skeleton.normalize(images)
    for name, next_name in zip(teacher.names, teacher.names[1:], strict=False):
        if starts_block(name):
            wide, narrow = teacher.pool(wide), skeleton.pool(narrow)
        preactivations = np.asarray(getattr(teacher, name)(wide))
        wide = jax.nn.relu(preactivations)
        if name not in skeleton.names:
            continue
        index = tuple(rng.integers(n, size=min(_FITTED_CELL_COUNT, 2 * wide[..., 0].size)) for n in wide.shape[:3])
        layer, cells = getattr(skeleton, name), np.maximum(preactivations[index], 0)
        importance = np.square(teacher_tensors[f"{next_name}.kernel"]).sum((0, 1, 3))
        selected = select_channels(np.cov(cells.T), importance, layer.bias.get_value().shape[0])
        # Floored, or a nearly dead channel would count without bound.
        deviation = np.maximum(cells.std(0), cells.std(0).mean() / 10 + 1e-6)

        padded = np.pad(narrow, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = np.concatenate([padded[index[0], index[1] + i, index[2] + j] for i, j in np.ndindex(3, 3)], -1)
        kernel, bias = _fit_affine(windows, (preactivations[index] / deviation)[:, selected])
        fitted = {"kernel": kernel.reshape(3, 3, -1, len(selected)), "bias": bias}
        tensors |= {f"{name}.{part}": tensor for part, tensor in fitted.items()}
        narrow = jax.nn.relu(with_tensors(layer, fitted, name)(narrow))
        if (activation := name.replace("conv", "relu")) in STYLE_LAYERS:
            deviations[activation] = deviation
            readouts[activation] = _fit_affine(np.asarray(narrow)[index], cells / deviation)
    return PrunedNetwork(with_tensors(skeleton, tensors, "the pruned network"), readouts, deviations)
