"""Scores models and runs the papers' experiments on pairs of images, taken in sorted order."""

import functools
import itertools
from pathlib import Path

from jaxstyle.assets import PAINTINGS, PHOTOS
from jaxstyle.cli.common import Arguments, Parser, command, print_output_path, show_progress, start_jax
from jaxstyle.errors import InputError
from jaxstyle.io.files import find_files
from jaxstyle.specs import get_spec

_ADAIN_EXPERIMENTS = ("scores", "statistics", "transforms", "seams", "levels", "plugin", "refinement", "timing")
_CTDP_EXPERIMENTS = ("branches", "texture")


def _list_images(path: Path) -> list[Path]:
    paths = [path] if path.is_file() else find_files(path)
    if not paths:
        raise InputError(f"{path}: holds no image")
    return paths


def _get_experiments(kind: str) -> tuple[str, ...]:
    return _ADAIN_EXPERIMENTS if get_spec(kind).takes_style else _CTDP_EXPERIMENTS if kind == "ctdp" else ("scores",)


def _build_parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument("--content", type=Path, default=PHOTOS, help="a directory of images (default: bundled)")
    parser.add_argument("--style", type=Path, help="a directory of styles, reused in turn; for CTDP, its style image")
    parser.add_argument("--output", type=Path, help="a directory for the report; by default a new one")
    parser.add_argument("--model", nargs="+", help="models to score; other experiments use the first (default: lite)")
    parser.add_argument("--experiments", nargs="+", choices=_ADAIN_EXPERIMENTS + _CTDP_EXPERIMENTS, help="default: all")
    parser.add_argument("--results", type=Path, help="a directory of another tool's results, one for each content")
    parser.add_argument("--size", type=int, default=512, help="side of the central square that is scored")
    parser.add_argument("--pairs", type=int, help="the maximum number of pairs")
    parser.add_argument("--vgg-weights", help="torchvision's VGG-16 weights, instead of the download")
    return parser


@command
def main(arguments: Arguments) -> None:
    flags = _build_parser().parse_args(arguments)
    if flags.size % 8 or not 64 <= flags.size <= 2048:
        raise InputError(f"--size must be a multiple of 8 from 64 to 2048, not {flags.size}")
    if flags.pairs is not None and flags.pairs < 1:
        raise InputError(f"--pairs must be at least 1, not {flags.pairs}")
    from jaxstyle.batch.targets import iterate_numbered_paths
    from jaxstyle.io.images import get_image_size
    from jaxstyle.models.header import read_header

    only_results = flags.results and not flags.model and not flags.experiments
    headers = {name: read_header(name) for name in ([] if only_results else flags.model or ["lite"])}
    choices = {_get_experiments(header.kind) for header in headers.values()}
    if len(choices) > 1:
        raise InputError("--model cannot mix models for any style, CTDP models and other models for one style")
    applicable = next(iter(choices), ())
    if applicable not in ((), _ADAIN_EXPERIMENTS) and not flags.style:
        raise InputError(f"--style must name the image that {next(iter(headers))} was trained on")
    for name in set(flags.experiments or ()) - set(applicable):
        raise InputError(f"the experiment {name} does not apply to {next(iter(headers))}")
    contents = _list_images(flags.content)
    results = [_list_images(flags.results)] if flags.results else []
    if results and len(results[0]) != len(contents):
        raise InputError(f"{flags.results}: holds {len(results[0])} images for {len(contents)} content images")
    files = list(zip(contents, itertools.cycle(_list_images(flags.style or PAINTINGS)), *results))[: flags.pairs]
    for path in set(itertools.chain(*files)):
        get_image_size(path)
    output = flags.output or next(path for path in iterate_numbered_paths("evaluation") if not path.exists())
    if output.exists() and any(output.iterdir()) and not (output / "report.json").exists():
        raise InputError(f"{output}: holds other files than a report; choose another --output")

    start_jax()
    from jaxstyle.evaluation.report import run_experiments, write_report
    from jaxstyle.models.files import load_model
    from jaxstyle.models.imagenet import load_imagenet_encoder

    with show_progress("downloading VGG-16") as downloading, show_progress("pairs") as progress:
        models = {
            name: load_model(
                name,
                vgg_weights=flags.vgg_weights if header.settings.get("imagenet") else None,
                progress=downloading,
            )
            for name, header in headers.items()
        }
        vgg = functools.cache(lambda: load_imagenet_encoder(16, flags.vgg_weights, progress=downloading))
        experiments = list(dict.fromkeys(flags.experiments or applicable))
        sections = run_experiments(files, models, experiments, flags.size, vgg, progress)
    print_output_path(write_report(output, sections))
