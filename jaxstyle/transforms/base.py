"""The interface of a feature transform."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.patches import Layout

PatchStatistics = Any  # a pytree of arrays, each `(regions or styles, patch rows, patch columns, ...)`


class Mix(NamedTuple):
    """How the styles are applied to one feature map."""

    blend: ArrayLike
    shares: Array  # the styles' weights: `(styles, 1, 1, 1)`, or with masks `(styles, H, W, 1)`
    counted: Array | None  # `(H, W, 1)` with masks or transparency: whether a cell is in the content's statistics
    soft: ArrayLike  # 1 for soft seams, 0 for hard ones
    unbiased: bool  # whether the network expects variances to be divided by `n - 1`


class Transform(NamedTuple):
    """A feature transform as three pure functions, on which tiling, grids, masks and video build.

    Attributes:
        summarize: `(features (1, H, W, C), layout, weights (regions, H, W, 1) or None) -> statistics`. A patch
            may be empty.
        pool: `(statistics, axis) -> statistics` of the union of the entries along `axis`, which keeps length 1.
        apply: `(features (H, W, C), content statistics, style statistics, layout, mix) -> features`.
        mixes: whether `apply` honours soft seams, masks and several styles.
        largest_grid: finer grids are refused.
        slots: the minimum rows and columns of a table of statistics, so that grids up to that size share one program.
    """

    summarize: Callable[[Array, Layout, Array | None], PatchStatistics]
    pool: Callable[[PatchStatistics, int], PatchStatistics]
    apply: Callable[[Array, PatchStatistics, PatchStatistics, Layout, Mix], Array]
    mixes: bool = False
    largest_grid: int = 32
    slots: int = 1
