"""Cutting feature maps into a grid of patches (equations 5 and 6 of the Patchified AdaIN paper)."""

from collections.abc import Callable
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.backend import is_plain
from jaxstyle.ops.fusion import computed_once
from jaxstyle.ops.indexing import fold_index, get_namespace

Grid = tuple[int, int]
type FeatureTransform = Callable[[Array, Array], Array]
type Table = Array | np.ndarray


def check_grid(shape: tuple[int, ...], grid: Grid) -> None:
    if len(shape) < 3:
        raise ValueError(f"expected (..., height, width, channels), got shape {shape}")
    if np.shape(grid) != (2,) or not all(isinstance(n, Integral) and n >= 1 for n in grid):
        raise ValueError(f"grid must be two integers of at least 1, got {grid}")
    if grid[0] > shape[-3] or grid[1] > shape[-2]:
        raise ValueError(f"grid {grid[0]}x{grid[1]} is finer than the {shape[-3]}x{shape[-2]} map")


def check_channels(content: Array, style: Array) -> None:
    if content.shape[-1] != style.shape[-1]:
        raise ValueError(f"content has {content.shape[-1]} channels but style has {style.shape[-1]}")


def expand_blend_axes(blend: ArrayLike, *maps: Array) -> Array:
    """Gives `blend` three more axes, so that it broadcasts with the leading axes of `maps`, not the channels."""
    blend, leading = jnp.asarray(blend), np.broadcast_shapes(*(x.shape[:-3] for x in maps))
    if blend.shape[-3:] != (1, 1, 1):
        blend = blend[..., None, None, None]
    sizes = zip(blend.shape[-4::-1], leading[::-1], strict=False)
    if blend.ndim - 3 > len(leading) or any(length not in (1, expected) for length, expected in sizes):
        raise ValueError(f"blend has shape {blend.shape[:-3]}, which does not broadcast to the leading axes {leading}")
    return blend


def get_patch_edges(size: int, patches: int) -> np.ndarray:
    """Patch `i` covers `edges[i]:edges[i + 1]`."""
    return np.arange(patches + 1) * size // patches


def patchify(x: Array, grid: Grid) -> Array:
    """`(..., H, W, C) -> (..., rows, cols, H / rows, W / cols, C)`. The grid must divide the size.

    Example:
        >>> import jax.numpy as jnp, jaxstyle
        >>> patches = jaxstyle.patchify(jnp.zeros((4, 6, 3)), (2, 3))
        >>> patches.shape, jaxstyle.depatchify(patches).shape
        ((2, 3, 2, 2, 3), (4, 6, 3))
    """
    check_grid(x.shape, grid)
    (*batch, height, width, channels), (rows, cols) = x.shape, grid
    if height % rows or width % cols:
        raise ValueError(f"grid {rows}x{cols} does not divide the {height}x{width} map")
    return jnp.reshape(x, (*batch, rows, height // rows, cols, width // cols, channels)).swapaxes(-4, -3)


def depatchify(patches: Array) -> Array:
    """The inverse of `patchify`."""
    *batch, rows, cols, height, width, channels = patches.shape
    return jnp.swapaxes(patches, -4, -3).reshape(*batch, rows * height, cols * width, channels)


def patchified(transform: FeatureTransform, *, grid: Grid = (2, 2), blend: ArrayLike = 0.0) -> FeatureTransform:
    """Makes any `(content, style) -> features` function act patch by patch (the paper's section 5.7).

    Args:
        transform: sees arrays with the caller's own leading axes, and is traced once for each pair of patch shapes.
        grid: patches down and across.
        blend: the paper's alpha. An array goes with the leading axes.

    Returns:
        The function `(1 - blend) * patchwise + blend * transform(content, style)`.

    Example:
        >>> import jax.numpy as jnp, jaxstyle
        >>> add_mean = jaxstyle.patchified(lambda content, style: content + style.mean(), grid=(1, 2))
        >>> add_mean(jnp.zeros((1, 2, 1)), jnp.arange(4.0).reshape(1, 4, 1)).ravel().tolist()
        [0.5, 2.5]
    """

    def split_patches(x: Array) -> list[Array]:
        check_grid(x.shape, grid)
        rows, cols = get_patch_edges(x.shape[-3], grid[0]), get_patch_edges(x.shape[-2], grid[1])
        return [x[..., a:b, c:d, :] for a, b in pairwise(rows) for c, d in pairwise(cols)]

    def apply(content: Array, style: Array) -> Array:
        contents, styles = split_patches(content), split_patches(style)
        groups: dict[object, list[int]] = {}
        for index, (c, s) in enumerate(zip(contents, styles, strict=True)):
            groups.setdefault((c.shape, s.shape), []).append(index)
        results: dict[int, Array] = {}
        for indices in groups.values():
            stacks = (jnp.stack([patches[i] for i in indices]) for patches in (contents, styles))
            results.update(zip(indices, jax.vmap(transform)(*stacks), strict=True))
        bands = [jnp.concatenate([results[r * grid[1] + c] for c in range(grid[1])], -2) for r in range(grid[0])]
        local = jnp.concatenate(bands, -3)
        if isinstance(blend, int | float) and blend == 0:
            return local
        weight = expand_blend_axes(blend, local).astype(local.dtype)
        return local + jax.lax.broadcast_to_rank(weight, local.ndim) * (transform(content, style) - local)

    return apply


class Axis(NamedTuple):
    """How the cells along one axis of a map relate to the patches.

    It is data rather than shape, so one compiled program serves every grid, seam, tile and padding.
    """

    member: Table  # (patches, cells): 1 where a cell counts towards a patch's moments
    lower: Table  # (cells,): the two patches between whose moments a cell interpolates
    upper: Table
    fraction: Table  # the weight of the upper one
    mirror: Table  # (cells,): the cell that a padding cell mirrors; otherwise its own index
    # These follow from `member`, but each would be several kernels to compile.
    patch: Table  # (cells,): the patch that a cell lies in
    first: Table  # (patches,): the index of the first member
    total: Table  # (patches,): the member count


class Layout(NamedTuple):
    rows: Axis
    cols: Axis


def build_patch_axis(
    size: int,
    patches: int,
    *,
    smooth: bool = False,
    window: slice,
    slots: int | None = None,
    wrap: bool = False,
) -> Axis:
    """Divides `size` cells into `patches`: in NumPy, unless the size is symbolic.

    The feature map holds the cells `window`, which may extend into padding. Padding enters no moments, and mirrors the
    map or, with `wrap`, repeats it. Tables get `slots` entries along this axis, of which the spare ones stay empty.
    """
    xp = get_namespace(size)
    cells, size = xp.arange(window.start, window.stop), xp.asarray(size)
    edges = get_patch_edges(size, patches)
    # A padding cell takes the moments of the cell that it copies: those of another patch could scale it without bound.
    source = fold_index(cells, size, wrap)
    patch = (source >= edges[1:-1, None]).sum(0, np.int32)
    member = (patch == np.arange(slots or patches)[:, None]) & (cells >= 0) & (cells < size)
    lower, fraction = patch, xp.zeros(cells.shape)
    if smooth:
        centres = (edges[:-1] + edges[1:])[:, None]  # in half cells, which keeps them whole
        position = 2 * source + 1
        if wrap:  # the last patch blends into the first, one period later
            position += 2 * size * (position < centres[0])
            centres = xp.concatenate([centres, centres[:1] + 2 * size])
        past, gaps = position - centres[:-1], centres[1:] - centres[:-1]
        lower = (past >= gaps).sum(0, np.int32)
        fraction = xp.where((past > 0) & (past < gaps), past / gaps, 0).sum(0)
    upper = (lower + 1) % patches if wrap else xp.minimum(lower + 1, patches - 1)
    mirror = ((cells if wrap else source) - window.start).astype(np.int32)
    member = member.astype(np.float32)
    derived = patch, member.argmax(1).astype(np.int32), member.sum(1)
    return Axis(member, lower, upper, fraction.astype(np.float32), mirror, *derived)


def build_layout(shape: tuple[int, ...], grid: Grid, *, smooth: bool = False, halo: int = 0) -> Layout:
    """Returns the layout of an untiled map, whose outer `halo` cells are padding."""
    size = [length - 2 * halo for length in shape[-3:-1]]
    check_grid((*size, *shape[-1:]) if halo else shape, grid)
    axes = zip(size, grid, strict=True)
    return Layout(*(build_patch_axis(n, count, smooth=smooth, window=slice(-halo, n + halo)) for n, count in axes))


def mirror_padding(x: Array, layout: Layout) -> Array:
    """Returns `x` with each padding cell replaced by the cell that it mirrors."""
    for index, axis in enumerate(layout):
        x = jnp.take(x, axis.mirror, axis=index, mode="clip")
    return x


def interpolate_table(table: Array, layout: Layout, *, smooth: bool = True) -> Array:
    """`(..., rows, cols, C) -> (..., H, W, C)`: each cell's value from a table of patches."""

    def compute_weights(axis: Axis, patches: int) -> Array:
        lower, upper = (jnp.arange(patches)[:, None] == index[None] for index in (axis.lower, axis.upper))
        fraction = jnp.asarray(axis.fraction * smooth, table.dtype)[None]
        return jnp.where(lower, 1 - fraction, 0) + jnp.where(upper, fraction, 0)

    if is_plain():
        row_weights, column_weights = map(compute_weights, layout, table.shape[-3:-1])
        bands = jnp.einsum("...rkc,kw->...rwc", table, column_weights, precision="highest")
        return jnp.einsum("...rwc,rh->...hwc", bands, row_weights, precision="highest")

    def interpolate_axis(x: Array, axis: Axis, index: int) -> Array:
        lower = jnp.take(x, axis.lower, index, mode="clip")
        if not smooth:
            return lower
        fraction = jnp.asarray(axis.fraction, x.dtype)
        fraction = jax.lax.broadcast_in_dim(fraction, lower.shape, [x.ndim + index])
        return lower + fraction * (jnp.take(x, axis.upper, index, mode="clip") - lower)

    return interpolate_axis(computed_once(interpolate_axis(table, layout.cols, -2)), layout.rows, -3)
