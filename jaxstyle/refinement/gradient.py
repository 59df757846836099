"""The objective's gradient on one block of one level.

Every tile is measured, the loss is differentiated by the sum of their statistics, and that gradient is taken back
through each tile. On a CPU these are small programs of one shape. Otherwise the block is one tile.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.models.loss_network import Activations, LossNetwork
from jaxstyle.ops.indexing import get_namespace
from jaxstyle.refinement import objective
from jaxstyle.refinement.objective import (
    BLOCK_SIZE,
    HALO,
    LAST_SHALLOW_LAYER,
    SHALLOW_LAYER_COUNT,
    SHIFTS,
    DeepInputs,
    Guides,
    ShallowInputs,
    StyleStatistics,
    Target,
    TileStatistics,
)
from jaxstyle.refinement.schedule import TILE_SIZE, Architecture, Settings
from jaxstyle.runtime.programs import FlatModule, leaf_jit
from jaxstyle.runtime.tiling import Tiler, add_trees

type Step = Array | np.int32
type Pullback = Callable[[TileStatistics], Array]  # from the gradient by a tile's statistics to that by its window

PADDING = 16  # around a block: the tiles' halo, rounded up so that the optimizer's pyramid divides it
_SAMPLING_STRIDE = 3  # of the tiles that estimate a whole image's statistics


class BlockInputs(NamedTuple):
    """The images are `(channels, H, W)` with `PADDING`."""

    start: Array
    content: Array
    update_mask: Array
    guides: Guides
    wrap_indices: tuple[Array, Array] | None  # for a tileable image: the pixel that each row and column copies


class Problem(NamedTuple):
    """What all the blocks of a level share."""

    network: FlatModule[LossNetwork]
    target: Target
    settings: Settings
    step_count: Array


class Config(NamedTuple):
    architecture: Architecture
    dtype: str


def _get_window_start(origin: Array) -> tuple[ArrayLike, ...]:
    return np.int32(0), *(origin + PADDING - HALO)


@leaf_jit
def _slice_window(image: Array, origin: Array, *, shape: tuple[int, ...]) -> Array:
    window_shape = (3, *(length + 2 * HALO for length in shape))
    return jax.lax.dynamic_slice(image, _get_window_start(origin), window_shape, allow_negative_indices=False)


@functools.partial(leaf_jit, donate_argnums=(0,))
def _add_window(total: Array, window: Array, origin: Array) -> Array:
    start = _get_window_start(origin)
    window += jax.lax.dynamic_slice(total, start, window.shape, allow_negative_indices=False)
    return jax.lax.dynamic_update_slice(total, window, start, allow_negative_indices=False)


@leaf_jit
def _slice_guides(guides: Guides, origin: Array, *, shape: tuple[int, ...]) -> Guides:
    def slice_axis(x: Array, index: int, axis: int) -> Array:
        start, count = starts[index], shape[index] // BLOCK_SIZE
        return jax.lax.dynamic_slice_in_dim(x, start, count, axis, allow_negative_indices=False)

    starts = list(jax.lax.div(origin, np.int32(BLOCK_SIZE)))
    maps = (slice_axis(slice_axis(x, 0, -3), 1, -2) for x in guides[:-2])
    return Guides._make([*maps, slice_axis(guides.row_weights, 0, 1), slice_axis(guides.column_weights, 1, 1)])


@leaf_jit
def _extract_content_features(network: FlatModule[LossNetwork], window: Array, *, config: Config) -> Array:
    """Returns `(shifts, rows, cols, C)`: the level's deepest features."""

    def extract(shift: ArrayLike) -> Array:
        shallow = objective.run_shallow_layers(network.unflatten(), window, shift, config.dtype)
        deep = objective.run_deep_layers(network.unflatten(), shallow[LAST_SHALLOW_LAYER], layer_count)
        return objective.get_content_features(deep)

    layer_count, _, shift_count = config.architecture
    return jax.vmap(extract)(SHIFTS[:shift_count])


# A stage keeps only its activations for the backward pass: all else is quicker to compute than to store and fetch.
_measure_shallow, _measure_deep = leaf_jit(objective.measure_shallow), leaf_jit(objective.measure_deep)


@leaf_jit
def _pull_back_shallow(
    window: Array, inputs: ShallowInputs, saved: Activations, gradients: tuple[object, Array | None], *, dtype: str
) -> Array:
    """`gradients` are by the statistics and, if there is a deep stage, by its input."""

    def measure(window: Array) -> tuple[object, Array | None]:
        statistics, activations = objective.measure_shallow(window, inputs, saved, dtype=dtype)
        return statistics, None if gradients[1] is None else activations[LAST_SHALLOW_LAYER]

    return jax.vjp(measure, window)[1](gradients)[0]


@leaf_jit
def _pull_back_deep(x: Array, inputs: DeepInputs, saved: objective.DeepSaved, gradients: object) -> Array:
    return jax.vjp(lambda x: objective.measure_deep(x, inputs, saved)[0], x)[1](gradients)[0]


@leaf_jit
def _differentiate[Sums](sums: Sums, *arguments: object, loss: Callable[..., Array]) -> Sums:
    return jax.grad(loss)(sums, *arguments)


def _differentiate_loss(statistics: TileStatistics, target: Target, settings: Settings) -> TileStatistics:
    """Each term is a program of its own, which the levels share."""
    (layers, palette, roughness, areas), color, deep = statistics
    terms = zip(layers, target.layers, settings.style_weights, strict=False)
    layers = tuple(_differentiate(x, areas, *term, loss=objective.compute_layer_loss) for x, *term in terms)
    arguments = areas, (target.palette, target.roughness), settings
    palette, roughness, color = _differentiate(
        (palette, roughness, color), *arguments, loss=objective.compute_color_loss
    )
    deep = deep and _differentiate(deep, areas, settings, loss=objective.compute_deep_loss)
    return TileStatistics(StyleStatistics(layers, palette, roughness, areas), color, deep)  # no pixel changes `areas`


class TiledObjective:
    """The objective of one block. `origins` are those of its tiles, or None for the one tile of a fused tiler."""

    def __init__(
        self, tiler: Tiler, problem: Problem, inputs: BlockInputs, config: Config, origins: Sequence[np.ndarray] | None
    ) -> None:
        self._tiler, self._problem, self._inputs, self._config = tiler, problem, inputs, config
        size = tuple(length - 2 * PADDING for length in inputs.start.shape[1:])
        self._shape = size if tiler.is_fused else (TILE_SIZE, TILE_SIZE)
        self._origins = origins or [np.zeros(2, np.int32)]
        self._guides = list(tiler.map(self._build_guides, self._origins))
        bank = problem.target.bank
        self.initial_scores = jax.device_put(np.zeros(bank.patches.shape[:2] if bank else (), np.float32))

    def _build_guides(self, origin: np.ndarray) -> tuple[Guides, Array | None]:
        guides = _slice_guides(self._inputs.guides, origin, shape=self._shape)
        if self._config.architecture.layer_count == SHALLOW_LAYER_COUNT:
            return guides, None
        window = _slice_window(self._inputs.content, origin, shape=self._shape)
        return guides, _extract_content_features(self._problem.network, window, config=self._config)

    def _measure_tile(self, image: Array, exp_scores: Array, step: Step, index: int) -> tuple[TileStatistics, Pullback]:
        (network, target, *_), (architecture, dtype) = self._problem, self._config
        guides, content = self._guides[index]
        shift_index = step % np.int32(architecture.shift_count)
        window = _slice_window(image, self._origins[index], shape=self._shape)
        inputs = ShallowInputs(network, guides, get_namespace(step).asarray(SHIFTS)[shift_index])
        (style, color), activations = _measure_shallow(window, inputs, dtype=dtype)
        deep = None
        if content is not None:
            shallow = activations[LAST_SHALLOW_LAYER]
            deep_inputs = DeepInputs(network, guides, target, content, shift_index, exp_scores)
            (layers, deep), saved = _measure_deep(shallow, deep_inputs)
            style = style._replace(layers=style.layers + layers)

        def pull_back(gradients: TileStatistics) -> Array:
            style, color, deep = gradients
            layers, deep_layers = style.layers[:SHALLOW_LAYER_COUNT], style.layers[SHALLOW_LAYER_COUNT:]
            through_deep = deep and _pull_back_deep(shallow, deep_inputs, saved, (deep_layers, deep))
            direct = style._replace(layers=layers), color
            return _pull_back_shallow(window, inputs, activations, (direct, through_deep), dtype=dtype)

        return TileStatistics(style, color, deep), pull_back

    def measure(self, image: Array, exp_scores: Array, step: Step) -> tuple[TileStatistics, list[Pullback]]:
        """Returns the sum of the tiles' statistics, and each tile's pullback."""
        total, pullbacks = None, []
        measure_tile = functools.partial(self._measure_tile, image, exp_scores, step)
        for statistics, pullback in self._tiler.map(measure_tile, range(len(self._origins))):
            total = statistics if total is None else add_trees(total, statistics)
            pullbacks.append(pullback)
        assert total
        return total, pullbacks

    def add_gradient(self, total: Array, statistics: TileStatistics, pullbacks: list[Pullback], work: float) -> Array:
        """Returns `total`, which is consumed, plus the loss's gradient by the image that `measure` was given."""
        gradients = _differentiate_loss(statistics, self._problem.target, self._problem.settings)
        windows = self._tiler.map(lambda pull_back: pull_back(gradients), pullbacks, work / len(pullbacks))
        for origin, window in zip(self._origins, windows, strict=True):
            total = _add_window(total, window, origin)
        return total


def estimate_statistics(
    tiler: Tiler, problem: Problem, inputs: BlockInputs, origins: Sequence[np.ndarray] | None, config: Config
) -> StyleStatistics:
    """Returns the style statistics of a sample of the tiles of a block's start image."""
    sample = origins and [origin for origin in origins if origin.sum() // TILE_SIZE % _SAMPLING_STRIDE == 0]
    tiled = TiledObjective(tiler, problem, inputs, config, sample or origins)
    return tiled.measure(inputs.start, tiled.initial_scores, np.int32(0))[0].style
