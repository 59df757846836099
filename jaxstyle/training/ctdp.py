"""The task that trains CTDP on one style image."""

import collections
import hashlib
import os
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.assets import EXAMPLE_PAINTING
from jaxstyle.errors import InputError
from jaxstyle.io.arrays import flatten_alpha, resize, scale_size, to_float
from jaxstyle.io.images import read_image
from jaxstyle.models.ctdp import BRANCHES, CTDP, Discriminator, standardize
from jaxstyle.models.imagenet import Progress, load_imagenet_encoder
from jaxstyle.objectives import losses
from jaxstyle.objectives.moment_losses import compute_excess_roughness, compute_squared_steps
from jaxstyle.objectives.narrow import load_narrow_vgg
from jaxstyle.ops.filters import block_mean
from jaxstyle.ops.moments import patch_moments
from jaxstyle.training.config import CTDPConfig
from jaxstyle.training.contrast import compute_detail_loss, compute_flatness_loss, compute_stroke_contrast
from jaxstyle.training.data import Batch, create_stream, crop_randomly, get_batch
from jaxstyle.training.perceptual import GramLoss, MomentLoss
from jaxstyle.training.task import DISCRIMINATOR, Params, Task, Terms, crop_square

_MIN_STYLE_SIZE = 32
_FRAME_FRACTION = 0.03  # of each side of a style image, where a scan has its frame
_TILED_LENGTH = 768  # the sum of the style tiles' sizes along each axis
_TRIM = 20  # pixels of the window's border that only the deep encoder needs
_PALETTE_BLOCK_SIZE = 16  # smaller blocks accept a mix of colored strokes, which looks muddy
_MIN_COLOR_DEVIATION = 0.03

_run_model = jax.jit(CTDP.__call__)


class Targets(NamedTuple):
    perceptual: GramLoss | MomentLoss
    palette: Array  # the style's colors, as one image
    whitening: Array  # (3, 3)
    roughness: Array
    stroke_contrast: Array


def read_style(path: str | os.PathLike[str], short_side: int) -> np.ndarray:
    style = flatten_alpha(read_image(path))
    height, width = style.shape[:2]
    if min(height, width) < _MIN_STYLE_SIZE:
        raise InputError(f"{path}: {width}x{height} is too small; a style needs {_MIN_STYLE_SIZE} pixels a side")
    # An aspect ratio of at most 3 bounds VGG's memory.
    top, left = max(height - 3 * width, 0) // 2, max(width - 3 * height, 0) // 2
    style = style[top : height - top, left : width - left]
    style = resize(style, scale_size(style.shape, short_side / min(height, width)))
    if style.std((0, 1)).max() < 1:
        raise InputError(f"{path}: one flat colour, with no texture to learn")
    return style


def _extract_tiles(style: np.ndarray, size: int) -> np.ndarray:
    top, left = (round(_FRAME_FRACTION * length) for length in style.shape[:2])
    style = style[top:-top, left:-left]
    style = np.pad(style, [*((0, max(size - length, 0)) for length in style.shape[:2]), (0, 0)], "reflect")
    rows, cols = (np.linspace(0, length - size, max(_TILED_LENGTH // size, 3), dtype=int) for length in style.shape[:2])
    return np.stack([style[row : row + size, col : col + size] for row in rows for col in cols])


def _stack_rows(images: Array) -> Array:
    """Returns a batch of one image, which holds all of `images`."""
    return images.reshape(1, -1, *images.shape[2:])


@jax.jit
def _measure_texture(tiles: Array) -> tuple[Array, Array]:
    return compute_squared_steps(tiles).mean(), compute_stroke_contrast(tiles).mean()


def _compute_color_moments(images: ArrayLike, power: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean color, and the colors' regularized covariance matrix raised to `power`."""
    colors = np.reshape(images, (-1, 3)).astype(float)
    variances, axes = np.linalg.eigh(np.cov(colors.T))
    return colors.mean(0), (axes * (variances + _MIN_COLOR_DEVIATION**2) ** power @ axes.T).astype(np.float32)


def recolor_heads(model: CTDP, content: np.ndarray, style: np.ndarray) -> None:
    """Folds into each output layer the affine map that gives its colors the mean and covariance of `style`."""
    style_mean, coloring = _compute_color_moments(style, 0.5)
    decoders = model.shallow_decoder, model.deep_decoder, model.fusion_decoder
    outputs = _run_model(model, content)
    for branch, decoder in zip(BRANCHES, decoders, strict=True):
        mean, whitening = _compute_color_moments(outputs[branch], -0.5)
        head, matrix = vars(decoder)["head"], whitening @ coloring
        head.kernel.set_value(head.kernel.get_value() @ matrix)
        head.bias.set_value((head.bias.get_value() - 4 * (mean - 0.5)) @ matrix + 4 * (style_mean - 0.5))


def _trim_deep_features(name: str, x: Array) -> Array:
    cell_count = _TRIM // 4
    return x[:, cell_count:-cell_count, cell_count:-cell_count] if name == "deep_encoder.sep5" else x


class CTDPTask(Task[CTDPConfig, Targets]):
    def __init__(self, config: CTDPConfig, progress: Progress | None = None) -> None:
        super().__init__(config, progress)
        self.objective = 1 if config.absolute else 4
        self.style = read_style(config.style or EXAMPLE_PAINTING, config.style_size)
        self.fingerprints["style"] = hashlib.sha256(self.style.tobytes()).hexdigest()
        self.add_photos(config.crop_size + 2 * CTDP.border, 512)
        crop = partial(crop_randomly, size=config.crop_size, short_side=config.style_size)
        self.streams["paintings"] = create_stream([self.style], crop, config.seed + 1)

    def start(self) -> tuple[Params, Targets]:
        config, rngs, style = self.config, nnx.Rngs(self.config.seed), to_float(self.style)
        model, tiles = self.starting_model("ctdp") or CTDP(rngs), _extract_tiles(style, config.crop_size)
        model.input_noise = config.input_noise
        perceptual: GramLoss | MomentLoss
        if config.absolute:
            vgg = load_imagenet_encoder(16, config.vgg_weights, last="conv4_3", progress=self.progress)
            perceptual = GramLoss.create(vgg, style)
        else:
            perceptual = MomentLoss.create(load_narrow_vgg(), tiles)
            if config.start:
                recolor_heads(model, get_batch(self.streams, range(12))["photos"], tiles)
        palette = block_mean(_stack_rows(jnp.asarray(tiles)), _PALETTE_BLOCK_SIZE)
        # In RGB, luminance would dominate the palette loss, and a sepia result would nearly satisfy it.
        whitening = _compute_color_moments(palette, -0.5)[1]
        whitening /= np.linalg.norm(whitening, -2)
        targets = Targets(perceptual, palette, jnp.asarray(whitening), *_measure_texture(tiles))
        return {"model": model, DISCRIMINATOR: Discriminator(rngs)}, targets

    def stylize_crops(self, model: CTDP, windows: Array, key: Array) -> tuple[dict[str, Array], Array]:
        """Returns the crops of each output and of the content. Only the fusion runs on the whole batch."""
        config, (offset_key, noise_key) = self.config, jax.random.split(key)
        noise, inner = jax.random.normal(noise_key, windows[..., :1].shape), np.s_[:, _TRIM:-_TRIM, _TRIM:-_TRIM]

        def run_branches(rows: slice, *names: str) -> dict[str, Array]:
            # At inference a region can be much brighter than its image, so the crops are standardized together.
            x = windows[rows]
            x = standardize(x, patch_moments(x if config.absolute else _stack_rows(x), (1, 1)))
            noisy = (x + config.input_noise * noise[rows]).astype(self.dtype)
            return model.branches(x[inner].astype(self.dtype), names, deep_input=noisy, tap=_trim_deep_features)

        count = max(round(config.side_share * len(windows)), 1)
        outputs = run_branches(slice(count), *BRANCHES, "fusion_color")
        if count < len(windows):
            remainder = run_branches(slice(count, None), "fusion")["fusion"]
            outputs["fusion"] = jnp.concatenate([outputs["fusion"], remainder])
        offset = CTDP.border - _TRIM + jax.random.randint(offset_key, (2,), -2, 2)
        return jax.tree.map(lambda x: crop_square(x, offset, config.crop_size), (outputs, windows[inner]))

    def loss(self, params: Params, frozen: Targets, batch: dict[str, Array], key: Array) -> Terms:
        config, (crop_key, palette_key) = self.config, jax.random.split(key)
        outputs, content = self.stylize_crops(params["model"], batch["photos"], crop_key)
        layers = range(config.color_layers), range(2 if config.absolute else 0, 4), range(4)
        branches = {branch: (outputs[branch], indices) for branch, indices in zip(BRANCHES, layers, strict=True)}
        perceptual = frozen.perceptual(branches, content, self.dtype)

        terms: Terms = collections.defaultdict(lambda: jnp.zeros(()))
        for branch, style_weight in zip(BRANCHES, config.style_weights, strict=True):
            count, images = len(outputs[branch]), _stack_rows(outputs[branch])
            weight = (count / len(content)) ** 0.5  # fewer crops give a noisier gradient
            colors = block_mean(images, _PALETTE_BLOCK_SIZE)
            palette = losses.palette_loss(colors @ frozen.whitening, frozen.palette @ frozen.whitening, palette_key)
            roughness = compute_excess_roughness(compute_squared_steps(outputs[branch]).mean(), frozen.roughness)
            terms[f"style_{branch}"] = weight * style_weight * perceptual[branch].style
            terms["content"] += weight * config.content_weight * perceptual[branch].content
            terms["matching"] += weight * config.matching_weight * perceptual[branch].matching
            terms["tone"] += weight * config.tone_weight * losses.tone_loss(images, _stack_rows(content[:count]))
            terms["palette"] += weight * config.palette_weight * jnp.sqrt(palette + 1e-6)
            terms["roughness"] += weight * config.roughness_weight * roughness
            terms["range"] += weight * config.range_weight * losses.range_loss(images)

        flatness = compute_flatness_loss(outputs["fusion"], config.min_contrast * frozen.stroke_contrast)
        terms["flatness"] = config.flatness_weight * flatness
        terms["detail"] = config.detail_weight * compute_detail_loss(outputs["fusion"], content)
        color, discriminator = outputs["color"], params[DISCRIMINATOR]
        mtv_weight = config.mtv_weight * (color[0].size if config.absolute else 1)  # the paper's weight is for a sum
        terms["mtv"] = mtv_weight * losses.masked_total_variation(color, content[: len(color)])
        terms["consistency"] = config.consistency_weight * losses.decoding_consistency(outputs["fusion_color"], color)
        # With these stopped gradients, one step updates both the generator and the discriminator.
        fake, real = outputs["fusion"][: len(color)], batch["paintings"][: len(color)]
        fake_scores = jax.lax.stop_gradient(discriminator)(fake, self.dtype)
        terms["adversarial"] = config.adversarial_weight * losses.generator_loss(fake_scores)
        scores = discriminator(jnp.concatenate([real, jax.lax.stop_gradient(fake)]), self.dtype)
        return {**terms, "discriminator": losses.discriminator_loss(*jnp.split(scores, 2))}

    def preview(self, model: CTDP, batch: Batch) -> dict[str, ArrayLike]:
        return {"content": batch["photos"], "style": batch["paintings"], **_run_model(model, batch["photos"])}
