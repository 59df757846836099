"""Our networks beside their peers on every runtime, in one process."""

import dataclasses
import itertools
import math
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import numpy as np
import torch
from flax import nnx

import jaxstyle
from benchmarks import baselines
from benchmarks.harness import Rows, Runner, format_ratio, load_content, load_style, time_interleaved
from jaxstyle.models.base import DraftStyle
from jaxstyle.models.precision import get_compute_dtype
from jaxstyle.models.vgg import VGG

SIZES = {"512": (512, 512), "904x600": (600, 904), "1080p": (1080, 1920), "4K": (2160, 3840)}
ON_GPU = jax.default_backend() != "cpu"
if not ON_GPU:
    from benchmarks import runtimes
DEVICE = "cuda" if ON_GPU else "cpu"
MEMORY_FORMATS = ("as shipped", "channels-last")
_DTYPES = ["float16"] if ON_GPU else sorted({"float32", get_compute_dtype(None)}, reverse=True)
_PYTORCH = {f"PyTorch {name}": {"dtype": getattr(torch, name)} for name in _DTYPES}
_PYTORCH[f"PyTorch compiled {_DTYPES[-1]}"] = {"dtype": getattr(torch, _DTYPES[-1]), "compiled": True}
_MAX_SLOWDOWN = 1.3  # a peer that is slower than the best by more is not timed at larger sizes


def _make_peer_runners(
    network: Callable[[], torch.nn.Module], names: list[str], size: tuple[int, int]
) -> Iterator[tuple[str, Runner]]:
    model = runtimes.export_peer(network(), load_style(), size) if set(names) - set(_PYTORCH) else b""
    for name in names:
        if name in _PYTORCH:
            yield name, baselines.make_runner(network(), load_style(), device=DEVICE, **_PYTORCH[name])
        else:
            yield name, runtimes.make_runner(name, model)


def _compare_with_peers(
    make_stylizer: Callable[[], Runner],
    make_peer: Callable[[], torch.nn.Module],
    sizes: list[str],
    keeps_pytorch: bool = False,
) -> Rows:
    """With `keeps_pytorch`, the fastest PyTorch variant is timed at every size, however slow."""
    names, first_per_pixel = [*_PYTORCH, *([] if ON_GPU else runtimes.RUNTIMES)], None
    for size in sizes:
        content = load_content(*SIZES[size])
        runs = {"ours": make_stylizer()} | dict(_make_peer_runners(make_peer, names, SIZES[size]))
        ms = time_interleaved({name: partial(run, content) for name, run in runs.items()}, 12, 3)
        del runs
        torch.compiler.reset()
        best, per_pixel = min(names, key=ms.get), ms["ours"] / math.prod(SIZES[size])
        first_per_pixel = first_per_pixel or per_pixel
        row = {"size": size, "vs best": format_ratio(ms[best] / ms["ours"]), "best": best}
        best_pytorch = min((name for name in names if name in _PYTORCH), key=ms.get) if keeps_pytorch else None
        if best_pytorch:
            row["vs PyTorch"] = format_ratio(ms[best_pytorch] / ms["ours"])
        yield row | {"our time per pixel": format_ratio(per_pixel / first_per_pixel)} | ms
        max_slowdown = 1 if size == "1080p" else _MAX_SLOWDOWN  # at 4K, two of `vgg`'s peers in float32 need over 20 GB
        names = [name for name in names if name == best_pytorch or ms[name] <= max_slowdown * ms[best]]


def measure_lite(sizes: list[str]) -> Rows:
    """`lite` against MicroAST, in milliseconds."""
    return _compare_with_peers(partial(jaxstyle.Stylizer, load_style(), stroke=1), baselines.MicroAST, sizes)


def measure_vgg(sizes: list[str]) -> Rows:
    """`vgg` against AdaIN on the same VGG-16, in milliseconds."""
    make_stylizer = partial(jaxstyle.Stylizer, load_style(), model=VGG(nnx.Rngs(0)), stroke=1)
    return _compare_with_peers(make_stylizer, partial(baselines.AdaIN, 16), sizes)


def _collect_rows(section: Callable[[list[str]], Rows], sizes: list[str]) -> Rows:
    return list(section(sizes))


def measure_vgg_memory_kept(sizes: list[str]) -> Rows:
    """The same in a process that began with `keep_freed_memory()`, which holds for every contender."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), jaxstyle.keep_freed_memory) as executor:
        # The peers are tied here, so timing only the fastest of 1080p would bias 4K in our favour.
        return executor.submit(_collect_rows, measure_vgg, [size for size in sizes if size != "4K"]).result()


def measure_ctdp(sizes: list[str]) -> Rows:
    """CTDP's fusion against the same network on the other runtimes, in milliseconds."""
    return _compare_with_peers(
        partial(jaxstyle.Stylizer, model="ctdp-starry_night", stroke=1), baselines.CTDP, sizes, keeps_pytorch=True
    )


def measure_operation(sizes: list[str]) -> Rows:
    """`patchified_adain` on relu4_1 maps against a PyTorch loop over patches, in milliseconds."""

    def run_jax(*features: jax.Array, **options: object) -> None:
        jaxstyle.patchified_adain(*features, **options).block_until_ready()

    def run_torch(*features: torch.Tensor, level: int) -> float:
        return baselines.apply_patchified_adain(*features, level)[0, 0, 0, 0].item()

    for size, level in itertools.product(sizes[::2], (2, 5)):
        shapes = [(SIZES[size][0] // 8, SIZES[size][1] // 8), (64, 64)]
        features = [np.random.default_rng(0).random((1, *shape, 512), np.float32) for shape in shapes]
        tensors = [torch.from_numpy(x).to(DEVICE).permute(0, 3, 1, 2) for x in features]
        run = partial(run_jax, *jax.device_put(features), grid=(level, level))
        ms = time_interleaved(
            {
                "ours": run,
                "ours, soft": partial(run, smooth=True),
                "as shipped": partial(run_torch, *(x.contiguous() for x in tensors), level=level),
                "channels-last": partial(run_torch, *tensors, level=level),
            },
            1,
        )
        speedup = min(ms[name] for name in MEMORY_FORMATS) / ms["ours"]
        yield {"size": size, "level": level, "vs best": format_ratio(speedup)} | ms


def measure_levels(sizes: list[str]) -> Rows:
    """`jit(render)`, which compiles each grid exactly, at level 5 against grid 1x1, at 512 pixels."""
    content = jax.device_put(load_content(512, 512))

    def make_renderer(model: nnx.Module, grid: tuple[int, int], seams: str) -> Callable[[], object]:
        style = jaxstyle.encode_style(load_style(), model=model, grid=grid)
        style = dataclasses.replace(style, style=_crop_to_grid(style.style, grid))
        render = jax.jit(partial(jaxstyle.render, seams=seams))
        return lambda: render(model, content, style).block_until_ready()

    for name, model, seconds in (("lite", jaxstyle.load_model("lite"), 4), ("vgg", VGG(nnx.Rngs(0)), 8)):
        settings = {"1x1": ((1, 1), "hard"), "hard": ((5, 5), "hard"), "soft": ((5, 5), "soft")}
        ms = time_interleaved(
            {key: make_renderer(jax.device_put(model), *setting) for key, setting in settings.items()}, seconds
        )
        ratios = {f"5x5 {seams}": format_ratio(ms[seams] / ms["1x1"]) for seams in ("hard", "soft")}
        yield {"network": name, "1x1, ms": ms["1x1"]} | ratios


def _crop_to_grid(style: DraftStyle, grid: tuple[int, int]) -> DraftStyle:
    """An encoded style has room for 5x5, whatever its grid."""
    return style._replace(statistics=jax.tree.map(lambda table: table[:, : grid[0], : grid[1]], style.statistics))
