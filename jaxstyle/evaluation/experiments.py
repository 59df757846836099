"""The experiments of both papers. Each compares methods on one content and style pair, as rows of a figure."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxstyle.evaluation import metrics
from jaxstyle.inference.render import render
from jaxstyle.inference.stylizer import Stylizer, stylize
from jaxstyle.io.arrays import crop_to_square, flatten_alpha, to_float, to_uint8
from jaxstyle.io.images import read_image
from jaxstyle.io.sheets import build_feature_sheet
from jaxstyle.models.base import Model
from jaxstyle.models.ctdp import CTDP
from jaxstyle.models.vgg import VGGEncoder
from jaxstyle.ops.geometry import geometric_transform

Scores = dict[str, float]
Keywords = dict[str, Any]  # of `stylize`
Models = Mapping[str, Model]

_PLAIN: Keywords = {"grid": (1, 1), "seams": "hard"}
TRANSFORMS: dict[str, Keywords] = {
    "none": {},
    "rotate 180": {"rotate": 180},
    "rotate 45": {"rotate": 45},
    "translate": {"translate": (0.5, 0.25)},
    "flip": {"flip": "horizontal"},
    "zoom": {"zoom": 0.4},
}


class Result(NamedTuple):
    method: str
    image: np.ndarray
    scores: Scores  # empty for an image that is only drawn


class Row(NamedTuple):
    style: np.ndarray  # after any geometric transform
    results: list[Result]


@dataclasses.dataclass
class Pair:
    content: np.ndarray
    style: np.ndarray
    load_vgg: Callable[[], VGGEncoder]

    @functools.cached_property
    def _features(self) -> list[metrics.Features]:
        return [metrics.extract_features(self.load_vgg(), image) for image in (self.content, self.style)]

    def score_perceptual(self, image: np.ndarray) -> Scores:
        scores = metrics.compare_features(metrics.extract_features(self.load_vgg(), image), *self._features)
        return {name: float(scores[name]) for name in ("style", "content", "content distance")}

    def score_spatial(self, image: np.ndarray, style: np.ndarray, grid: tuple[int, int] = (2, 2)) -> Scores:
        mean, deviation = metrics.compute_moment_distances(image, style, grid)
        across, beside = metrics.compute_border_steps(image, grid)
        return {
            "patch mean": float(mean),
            "patch deviation": float(deviation),
            "JSD": metrics.compute_jensen_shannon(image, style, grid),
            "SSIM": metrics.compute_ssim(image, self.content),
            "border step": across,
            "step beside": beside,
        }

    def score_texture(self, image: np.ndarray) -> Scores:
        return {
            "SSIM": metrics.compute_ssim(image, self.content),
            "flat texture": float(metrics.compute_flat_texture(image, self.content)),
            "palette JSD": metrics.compute_jensen_shannon(image, self.style, (1, 1)),
        }


def read_square(path: Path, size: int) -> np.ndarray:
    return crop_to_square(flatten_alpha(read_image(path)), size)


def _get_first(models: Models) -> Model:
    return next(iter(models.values()))


def _compare_methods(models: Models, pair: Pair, methods: Mapping[str, Keywords], geometry: str = "none") -> Row:
    style, results = np.asarray(geometric_transform(jax.device_put(pair.style), **TRANSFORMS[geometry])), []
    for name, controls in methods.items():
        image = stylize(pair.content, pair.style, model=_get_first(models), **controls | TRANSFORMS[geometry])
        grid = (2, 2) if controls.get("grid", (1, 1)) == (1, 1) else controls["grid"]
        results.append(Result(name, image, pair.score_spatial(image, style, grid)))
    return Row(style, results)


def run_scores(models: Models, pair: Pair) -> Iterator[Row]:
    """Each model at the default settings. With models trained with and without the patch loss, this is figure 9."""
    shifted, results = np.pad(pair.content, [(1, 0), (1, 0), (0, 0)], "edge")[:-1, :-1], []
    for name, model in models.items():
        stylizer = Stylizer(pair.style if model.spec.takes_style else None, model=model)
        image = stylizer(pair.content)
        scores = pair.score_perceptual(image) | pair.score_spatial(image, pair.style)
        scores["shift"] = metrics.compute_difference(stylizer(shifted)[1:, 1:], image[:-1, :-1])
        if model.spec.takes_style:
            grey = pair.style.mean(-1).astype(np.uint8)
            scores["colour from grey"] = metrics.compute_colorfulness(stylize(pair.content, grey, model=model))
        results.append(Result(name, image, scores))
    yield Row(pair.style, results)


def run_statistics(models: Models, pair: Pair) -> Iterator[Row]:
    """Table 1: how little the global RGB statistics of plain AdaIN's result change when the style is transformed."""
    images = {
        name: stylize(pair.content, pair.style, model=_get_first(models), **_PLAIN | geometry)
        for name, geometry in TRANSFORMS.items()
    }
    results = [Result("none", baseline := images.pop("none"), {})]
    for name, image in images.items():
        mean, deviation = map(float, metrics.compute_moment_distances(image, baseline, (1, 1)))
        scores = {"change of mean": mean, "change of deviation": deviation}
        results.append(Result(name, image, scores | {"pixel change": metrics.compute_difference(image, baseline)}))
    yield Row(pair.style, results)


def run_transforms(models: Models, pair: Pair) -> Iterator[Row]:
    """Figures 5 to 7 and table 2: plain against patchified AdaIN under each geometric transform."""
    for name in TRANSFORMS:
        patchified = {f"{name}, blend {blend}": {"blend": blend, "seams": "hard"} for blend in (0, 0.5)}
        yield _compare_methods(models, pair, {f"{name}, plain": _PLAIN, **patchified}, name)


def run_seams(models: Models, pair: Pair) -> Iterator[Row]:
    """Section 5.8: hard seams, and our soft ones. Plain AdaIN gives the steps of an image without a seam."""
    methods = {f"{s}, blend {b}": {"seams": s, "blend": b} for s in ("hard", "soft") for b in (0, 0.5)}
    yield _compare_methods(models, pair, {"plain": _PLAIN, **methods})


def run_levels(models: Models, pair: Pair) -> Iterator[Row]:
    """Figures 10 and 11: patch levels 2 to 5, and the patch types B (4x1) and C (1x4)."""
    grids = [(2, 2), (3, 3), (4, 4), (5, 5), (4, 1), (1, 4)]
    for blend in (0, 0.5):
        methods = {f"{r}x{c}, blend {blend}": {"grid": (r, c), "blend": blend, "seams": "hard"} for r, c in grids}
        yield _compare_methods(models, pair, methods)


def run_plugin(models: Models, pair: Pair) -> Iterator[Row]:
    """Figure 12: whitening and coloring, plain and patchified, with the style upright and rotated."""
    for angle, geometry in ((0, "none"), (180, "rotate 180")):
        methods: dict[str, Keywords] = {
            f"wct plain, rotate {angle}": {"transform": "wct", "grid": (1, 1)},
            f"wct patchified, rotate {angle}": {"transform": "wct", "blend": 0},
        }
        yield _compare_methods(models, pair, methods, geometry)


def run_refinement(models: Models, pair: Pair) -> Iterator[Row]:
    """Refinement against the draft: at the default settings, and at blend 0 with the style rotated."""
    for geometry in ("none", "rotate 45", "rotate 180"):
        suffix, controls = ("", {}) if geometry == "none" else (f", blend 0, {geometry}", {"blend": 0})
        methods = {quality + suffix: {"quality": quality, **controls} for quality in ("draft", "good")}
        style, results = _compare_methods(models, pair, methods, geometry)
        yield Row(style, [x._replace(scores=pair.score_perceptual(x.image) | x.scores) for x in results])


def run_timing(models: Models, pair: Pair) -> Iterator[Row]:
    """Table 3: the time of each patch level, from content and style to result."""
    # `render` compiles a program for each grid, where a Stylizer pads them all to one.
    runs = [functools.partial(render, _get_first(models), pair.content, pair.style, grid=(n, n)) for n in range(1, 6)]
    images, seconds = [np.asarray(run()) for run in runs], np.zeros((3, len(runs)))
    for attempt, index in np.ndindex(seconds.shape):
        start_time = time.perf_counter()
        jax.block_until_ready(runs[index]())
        seconds[attempt, index] = time.perf_counter() - start_time
    scores = [{"ms": float(best * 1e3), "relative": float(best / seconds[:, 0].min())} for best in seconds.min(0)]
    yield Row(pair.style, [Result(f"level {index + 1}", image, scores[index]) for index, image in enumerate(images)])


@jax.jit
def _decode_shallow_features(model: CTDP, content: Array) -> dict[str, Array]:
    return model(content, ("color", "fusion_color"))


def run_branches(models: Models, pair: Pair) -> Iterator[Row]:
    """CTDP's three outputs, and the fusion decoder on shallow features. With ablated models, figures 3 and 9."""
    for name, model in models.items():
        shallow = jax.tree.map(
            lambda x: to_uint8(np.asarray(x)), _decode_shallow_features(model, to_float(pair.content))
        )
        gap = {"decoder gap": metrics.compute_difference(*shallow.values())}
        results = [
            Result(f"{name}, {branch}", image, pair.score_perceptual(image) | pair.score_texture(image) | gap)
            for branch, image in stylize(pair.content, model=model, branch="all").items()
        ]
        yield Row(pair.style, [*results, Result("fusion of shallow features", shallow["fusion_color"], {})])


def run_texture(models: Models, pair: Pair) -> Iterator[Row]:
    """CTDP's figures 5 to 7: the color branch and its first layer, with the guided filter and with noise."""
    methods: dict[str, Keywords] = {
        "as it is": {},
        "guided filter": {"smooth": True},
        "filter, noise on 2": {"smooth": True, "noise": 1, "noise_channels": (0, 7)},
        "filter, noise on all": {"smooth": True, "noise": 1},
    }
    results, maps = [], []
    for name, controls in methods.items():
        stylizer = Stylizer(model=_get_first(models), branch="color", **controls)
        results.append(Result(name, image := stylizer(pair.content), pair.score_texture(image)))
        features = stylizer.feature_maps(pair.content, "shallow_encoder.conv0")
        maps.append(Result("first layer, channels 0 to 8", build_feature_sheet(features[:9]), {}))
    yield from (Row(pair.style, results), Row(pair.style, maps))


EXPERIMENTS: dict[str, Callable[[Models, Pair], Iterator[Row]]] = {
    "scores": run_scores,
    "statistics": run_statistics,
    "transforms": run_transforms,
    "seams": run_seams,
    "levels": run_levels,
    "plugin": run_plugin,
    "refinement": run_refinement,
    "timing": run_timing,
    "branches": run_branches,
    "texture": run_texture,
}
