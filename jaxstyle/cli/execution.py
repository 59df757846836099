"""Executes a validated request of the `jaxstyle` command."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxstyle.batch.destinations import (
    Commit,
    OutputDirectory,
    claim_default_directory,
    commit_numbered,
    commit_replacing,
    write_results,
)
from jaxstyle.batch.jobs import BatchJob
from jaxstyle.batch.manifest import Manifest
from jaxstyle.batch.runner import BatchRunner
from jaxstyle.cli.common import log_message, show_progress
from jaxstyle.cli.request import StylizeRequest
from jaxstyle.errors import InputError
from jaxstyle.io.clips import read_first_frame
from jaxstyle.io.files import get_file_id
from jaxstyle.io.images import read_image, write_image
from jaxstyle.io.sheets import build_contact_sheet, build_feature_sheet
from jaxstyle.models.files import load_model


def _load_variants(request: StylizeRequest, runner: BatchRunner) -> list[BatchJob]:
    """Returns the jobs whose style could be loaded. Among several styles, a broken one fails on its own."""
    variants = dict.fromkeys(job.variant for job in request.jobs)
    for variant in list(variants):
        try:
            runner.load_variant(variant)
        except InputError as error:
            if variant.subdirectory == Path() or error.parameter:
                raise
            request.report_failure(variant.styles[0], error)
            del variants[variant]
    return [job for job in request.jobs if job.variant in variants]


def _write_sheet(target: Path, jobs: Sequence[BatchJob], results: dict[BatchJob, list[Path]]) -> Path:
    """Labels each result with the coordinates that vary. The last of several runs along the rows."""
    paths: list[Path | None] = []
    coordinates = []
    for job in jobs:
        variant, branches = job.variant, job.variant.controls.branches()
        paths += results.get(job) or [None] * len(branches)
        name, tags = job.source.subdirectory / job.source.path.name, (tag.replace("=", " ") for tag in variant.tags)
        prefix = str(name), str(variant.subdirectory), *tags
        coordinates += [(*prefix, branch) for branch in branches]
    all_axes = list(zip(*coordinates, strict=True))
    axes = [axis for axis in all_axes if len(set(axis)) > 1] or all_axes[:1]
    column_count = len(set(axes[-1])) if len(axes) > 1 or len(paths) <= 5 else None
    images = (read_first_frame(path) if path else None for path in paths)
    sheet = build_contact_sheet(images, list(map("  ·  ".join, zip(*axes, strict=True))), column_count)

    resolved = Path(os.path.realpath(target))
    is_result = get_file_id(target) in {get_file_id(path) for path in paths if path} or any(
        Manifest(parent).read().get_entries(resolved) for parent in resolved.parents
    )
    commit = commit_numbered if is_result else commit_replacing
    return write_results([target], lambda staged: write_image(staged[0], sheet), commit)[0]


def _write_feature_maps(job: BatchJob, runner: BatchRunner, layer: str, commit: Commit) -> Path:
    source, write = job.source.path, runner.output_options.write
    sheet = build_feature_sheet(runner.load_variant(job.variant).feature_maps(read_image(source), layer))
    return write_results([job.source.target], lambda staged: write(staged[0], sheet, source), commit)[0]


def execute_request(request: StylizeRequest, on_written: Callable[[Path], None]) -> None:
    flags = request.flags
    with show_progress("downloading VGG-16") as on_download:
        model = load_model(flags.model, vgg_weights=flags.vgg_weights, progress=on_download)
    on_error = request.report_failure if request.is_batch else None
    runner = BatchRunner(model, request.output_options, on_error, fps=flags.fps)
    commit = commit_replacing if flags.output else commit_numbered
    if flags.features:
        return on_written(_write_feature_maps(request.jobs[0], runner, flags.features, commit))

    jobs = _load_variants(request, runner)
    refined = [job for job in jobs if job.variant.controls.quality != "draft"]
    if len(refined) > 2 or any(job.source.is_clip or job.variant.controls.quality == "best" for job in refined):
        log_message("refining takes a while: --quality draft is many times faster")
    results, skipped_count = {}, 0
    with contextlib.ExitStack() as stack:
        directory = Path(flags.output or "")
        if request.is_batch and not flags.output:
            sources, digests = (job.source.path for job in jobs), set(map(runner.compute_settings_digest, jobs))
            directory = stack.enter_context(claim_default_directory(request.default_stem, sources, digests))
        destination = OutputDirectory(directory, request.inputs, flags.overwrite) if request.is_batch else commit
        runner.on_progress = stack.enter_context(show_progress("files"))
        runner.on_job_progress = stack.enter_context(show_progress("stylizing"))
        for job, paths, is_skipped in runner.run_jobs(jobs, destination):
            results[job] = paths
            skipped_count += is_skipped * len(paths)
            for path in [] if is_skipped else paths:
                on_written(path)

    if flags.sheet and results:
        on_written(_write_sheet(flags.sheet, jobs, results))
    if request.is_batch:
        written_count = sum(map(len, results.values())) - skipped_count
        log_message(f"{written_count} written, {skipped_count} already done, {len(request.failures)} failed")
