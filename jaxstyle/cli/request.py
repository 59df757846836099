"""Validates the flags of the `jaxstyle` command and turns them into jobs, without importing JAX."""

import argparse
import dataclasses
import os
from pathlib import Path

from jaxstyle.assets import EXAMPLE_PAINTING
from jaxstyle.batch import targets
from jaxstyle.batch.jobs import BatchJob, Variant, collect_inputs, create_jobs
from jaxstyle.batch.sources import SourceFile, check_input_path, find_originals, find_sources
from jaxstyle.cli.common import get_given_fields, log_error
from jaxstyle.cli.sweeps import expand_sweeps
from jaxstyle.controls import Controls
from jaxstyle.errors import InputError
from jaxstyle.io import clips
from jaxstyle.io.files import IMAGE_SUFFIXES
from jaxstyle.io.images import SAVE_OPTIONS, check_size_limit, check_writable, get_image_size, load_mask
from jaxstyle.io.sequences import is_sequence
from jaxstyle.models.header import read_header
from jaxstyle.specs import Spec, get_spec, validate_controls


@dataclasses.dataclass
class StylizeRequest:
    flags: argparse.Namespace
    output_options: targets.OutputOptions
    default_stem: str  # of the output file or directory
    is_batch: bool = True  # whether the output is a directory
    jobs: list[BatchJob] = dataclasses.field(default_factory=list)
    inputs: targets.InputFiles = dataclasses.field(init=False)
    failures: dict[Path, str] = dataclasses.field(default_factory=dict)

    def report_failure(self, path: Path, error: InputError) -> None:
        if self.failures.get(path) != str(error):  # a broken source fails once for each variant
            log_error(error)
        self.failures[path] = str(error)


def _find_styles(path: Path, request: StylizeRequest) -> list[Path]:
    if not path.is_dir():
        get_image_size(path)  # refuses a file that is no image
        return [path]
    excluded = targets.collect_paths(request.flags.output)
    if not (paths := find_originals(path, IMAGE_SUFFIXES, excluded, request.report_failure)):
        raise InputError(f"{path}: holds no image")
    return paths


def _is_batch(flags: argparse.Namespace, style_count: int) -> bool:
    if len(flags.content) > 1 or flags.content[0].is_dir() or style_count > 1:
        return True
    if not flags.output:
        return bool(flags.sweep)
    return flags.output.endswith(("/", os.sep)) or os.path.isdir(flags.output) or not Path(flags.output).suffix


def _describe_single_source(request: StylizeRequest) -> SourceFile:
    flags, (path,) = request.flags, request.flags.content
    target = Path(flags.output or request.default_stem + targets.get_result_suffix(path, request.output_options))
    source = SourceFile(path, clips.is_clip(path), target)
    if source.is_clip:
        clips.check_clip_target(target)
    else:
        size = get_image_size(path)
        request.output_options.check_target(target)
        if "size" not in flags and not flags.sweep:
            check_size_limit(size, target.suffix, target)
    return source


def _check_flags_apply(request: StylizeRequest, sources: list[SourceFile], spec: Spec) -> None:
    flags = request.flags
    is_one_image = not (request.is_batch or sources[0].is_clip or flags.sweep or flags.sheet or "branch" in flags)
    if flags.features and not (spec.shows_layers and is_one_image):
        raise InputError("--features takes a ctdp model and one image, and no --branch, --sweep or --sheet")
    if flags.fps is not None:
        clips.parse_fps(flags.fps)
        if not any(map(is_sequence, flags.content)):
            raise InputError("--fps applies only to an image sequence, such as --content frames/%04d.png")
    if request.output_options != targets.OutputOptions() and all(source.is_clip for source in sources):
        raise InputError("--bit-depth and --dpi apply only to still images")


def _create_variants(flags: argparse.Namespace, kind: str, styles: list[Path], groups: list[slice]) -> list[Variant]:
    """Returns a variant for each group of `styles` and each point of the sweeps."""
    fixed = get_given_fields(Controls, flags)
    defaults = {"quality": "good"} if get_spec(kind).takes_style else {}
    subdirectories = targets.deduplicate_names(path.stem for path in styles) if len(groups) > 1 else [Path()]
    variants = []
    for group, subdirectory in zip(groups, subdirectories, strict=True):
        for tags, swept in expand_sweeps(flags.sweep, fixed).items():
            given = defaults | fixed | swept
            controls = validate_controls(kind, given, len(styles), len(flags.mask), len(flags.style_mask))
            if isinstance(flags.detail_mask, Path) and controls.quality == "draft":
                raise InputError("--detail-mask needs --quality good or best")
            variants.append(Variant(styles[group], flags.style_mask[group], given, controls, subdirectory, tags))
    return variants


def _check_directory(directory: Path) -> None:
    nearest = next(path for path in (directory, *directory.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: not a writable directory")


def _check_outputs(request: StylizeRequest) -> None:
    """Validates the output paths, so that no result is computed and then lost."""
    flags, jobs = request.flags, request.jobs
    output = Path(flags.output or "")
    paths = [path for job in jobs for path in job.get_targets(output if request.is_batch else Path())]
    request.inputs.check_targets([*(paths if flags.output else []), *targets.collect_paths(flags.sheet)])
    _check_directory(output if request.is_batch else output.parent)
    if flags.sheet:
        _check_directory(flags.sheet.parent)
        check_writable(flags.sheet, flags.sheet.suffix)
    if flags.is_piped and (request.is_batch or len(paths) > 1 or flags.sheet):
        raise InputError("--output - takes one result, and no --sheet")
    if request.is_batch and output.suffix.lower() in (*SAVE_OPTIONS, *clips.CLIP_SUFFIXES):
        raise InputError(f"--output {flags.output}: several results need a directory")
    if flags.distributed is not None and (not flags.output or flags.sheet):
        raise InputError("--distributed needs --output, and takes no --sheet: add that in a rerun on one machine")


def parse_request(flags: argparse.Namespace) -> StylizeRequest:
    header = read_header(flags.model)
    spec = get_spec(header.kind)
    style_paths = flags.style or ([EXAMPLE_PAINTING] if spec.takes_style else [])
    mask_paths = [path for path in (*flags.mask, flags.detail_mask) if isinstance(path, Path)]
    for path in (*flags.content, *style_paths, *mask_paths, *flags.style_mask):
        check_input_path(path)
    for path in (*(path for path in mask_paths if not path.is_dir() and not clips.is_clip(path)), *flags.style_mask):
        load_mask(path, max_size=512)  # refuses an unusable mask once, not for each source
    content_stem = targets.get_stem(flags.content[0]) if len(flags.content) == 1 else "results"
    style_stems = list(map(targets.get_stem, style_paths)) or [Path(flags.model).resolve().stem]
    output_options = targets.OutputOptions(**get_given_fields(targets.OutputOptions, flags))
    request = StylizeRequest(flags, output_options, targets.get_default_stem(content_stem, style_stems))

    styles = [style for path in style_paths for style in _find_styles(path, request)]
    is_mixed = flags.mask or "weights" in flags or any(sweep.startswith("weights=") for sweep in flags.sweep)
    groups = [slice(None)] if is_mixed or not styles else [slice(index, index + 1) for index in range(len(styles))]
    request.is_batch = _is_batch(flags, len(groups))
    if request.is_batch:
        output = Path(flags.output) if flags.output else None
        sources = find_sources(flags.content, output, mask_paths, output_options, request.report_failure)
    else:
        sources = [_describe_single_source(request)]
    variants = _create_variants(flags, header.kind, styles, groups)
    _check_flags_apply(request, sources, spec)
    masks = {"mask": flags.mask, "detail_mask": flags.detail_mask}
    request.jobs = create_jobs(sources, variants, masks, request.report_failure if request.is_batch else None)
    request.inputs = collect_inputs(request.jobs, [header.path, *(source.path for source in sources)])
    _check_outputs(request)
    return request
