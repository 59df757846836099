"""Running batch jobs on every local device. A failed job is reported, and a finished one is skipped."""

import collections
import contextlib
import dataclasses
import functools
import os
import queue
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax

from jaxstyle.batch.destinations import Commit, OutputDirectory, commit_replacing, write_results
from jaxstyle.batch.digests import compute_code_digest, compute_digest
from jaxstyle.batch.frames import stylize_clip
from jaxstyle.batch.jobs import BatchJob, Variant, collect_inputs, create_jobs
from jaxstyle.batch.sources import find_sources
from jaxstyle.batch.targets import OutputOptions, collect_paths, deduplicate_names
from jaxstyle.controls import Controls, ControlValue
from jaxstyle.errors import InputError, describe_error, describe_memory_error
from jaxstyle.inference.inputs import ImageLike, as_list
from jaxstyle.inference.stylizer import Progress, Stylizer
from jaxstyle.io.clips import FrameRate
from jaxstyle.io.files import ErrorHandler
from jaxstyle.io.images import read_image
from jaxstyle.io.mask_clips import get_still_masks
from jaxstyle.io.sequences import is_sequence
from jaxstyle.models.base import Model
from jaxstyle.models.files import ModelSource, resolve_model
from jaxstyle.specs import validate_controls

_THREADS_PER_DEVICE = 3  # one decodes, one stylizes and one encodes
_MAX_LOADED_VARIANTS = 8  # each holds its style and refinement's targets, up to about 60 MB


@dataclasses.dataclass
class BatchReport:
    written: list[Path] = dataclasses.field(default_factory=list)
    skipped: list[Path] = dataclasses.field(default_factory=list)
    failed: dict[Path, str] = dataclasses.field(default_factory=dict)


class JobResult(NamedTuple):
    job: BatchJob
    paths: list[Path]
    skipped: bool = False


@dataclasses.dataclass
class BatchRunner:
    """Runs one batch. Call `load_variant` for the variant of every job, and then `run_jobs`."""

    model: Model
    output_options: OutputOptions
    on_error: ErrorHandler | None = None  # without it, the first error ends the run
    on_progress: Progress | None = None  # counts jobs
    on_job_progress: Progress | None = None  # counts the steps or frames of the first device's job
    fps: FrameRate | None = None  # of the sources that are image sequences

    def __post_init__(self) -> None:
        self._get_stylizer = functools.lru_cache(_MAX_LOADED_VARIANTS)(self._create_stylizer)
        self._loading_lock = threading.Lock()
        self._resolved_controls: dict[Variant, Controls] = {}
        self._default_device = jax.config.jax_default_device  # thread-local, so the workers have to enter it again
        self._devices = [self._default_device] if self._default_device else jax.local_devices()
        self._idle_devices: queue.SimpleQueue[jax.Device] = queue.SimpleQueue()
        for device in self._devices:
            self._idle_devices.put(device)
        self._cancelled = threading.Event()
        self._get_variant_digest = functools.cache(self._compute_variant_digest)

    def _create_stylizer(self, variant: Variant) -> Stylizer:
        stylizer = Stylizer(variant.styles, model=self.model, style_mask=variant.style_masks, **variant.given_controls)
        self._resolved_controls[variant] = stylizer.controls
        return stylizer

    def load_variant(self, variant: Variant) -> Stylizer:
        """Returns the stylizer of `variant`. Only the most recently used ones stay in memory."""
        with self._loading_lock, jax.default_device(self._default_device):
            return self._get_stylizer(variant)

    def _compute_variant_digest(self, variant: Variant) -> str:
        inputs = [self.model, variant.styles, variant.style_masks]
        settings = self.model.kind, self.model.settings(), self._resolved_controls[variant], self.output_options
        return compute_digest(compute_code_digest(), *settings, *map(jax.tree.leaves, inputs))

    def compute_settings_digest(self, job: BatchJob) -> str:
        """Hashes everything but the source that the result depends on."""
        return compute_digest(self._get_variant_digest(job.variant), job.masks, self.fps)

    @contextlib.contextmanager
    def _acquire_device(self) -> Iterator[Progress]:
        """Waits for an idle device and makes it the default. Yields a progress callback that raises on cancellation."""

        def report_progress(done: int, total: int) -> None:
            if self._cancelled.is_set():
                raise CancelledError
            if self.on_job_progress and device is self._devices[0]:
                self.on_job_progress(done, total)

        device = self._idle_devices.get()
        try:
            if self._cancelled.is_set():
                raise CancelledError
            # The default device is a key of `jit`'s caches, so naming the only one would compile programs again.
            with jax.default_device(device if jax.local_device_count() > 1 else None):
                yield report_progress
        finally:
            self._idle_devices.put(device)

    def _write_clips(self, job: BatchJob, stylizer: Stylizer, targets: list[Path], commit: Commit) -> list[Path]:
        def write_clips(paths: list[Path]) -> None:
            source, checkpoint_directory = job.source.path, targets[0].parent
            fps = self.fps if is_sequence(source) else None
            with self._acquire_device() as progress:
                stylize_clip(stylizer, source, paths, job.masks, fps, checkpoint_directory, progress)

        if is_sequence(targets[0]) and commit is commit_replacing:
            write_clips(targets)  # each frame is written in place
            return targets
        return write_results(targets, write_clips, commit)

    def _write_results(self, job: BatchJob, targets: list[Path], commit: Commit) -> list[Path]:
        still_masks = {name: get_still_masks(mask) for name, mask in job.masks.items()}
        stylizer, source = self.load_variant(job.variant).with_masks(**still_masks), job.source.path
        if job.source.is_clip:
            return self._write_clips(job, stylizer, targets, commit)
        image = read_image(source, max_size=stylizer.controls.size)
        with self._acquire_device() as progress:
            result = stylizer(self.output_options.convert_content(image), progress=progress)

        def write_images(paths: list[Path]) -> None:
            for path, branch in zip(paths, stylizer.controls.branches(), strict=True):
                self.output_options.write(path, result[branch] if len(paths) > 1 else result, source)

        return write_results(targets, write_images, commit)

    def _run_job(self, job: BatchJob, destination: OutputDirectory | Commit) -> JobResult:
        if not isinstance(destination, OutputDirectory):
            return JobResult(job, self._write_results(job, job.get_targets(Path()), destination))
        targets = job.get_targets(destination.path)
        # The source is hashed before it is read, so that the next run detects a change in between.
        entry = destination.create_entry(job.source.path, self.compute_settings_digest(job))
        if paths := destination.find_results(entry, targets):
            return JobResult(job, paths, skipped=True)
        return JobResult(job, self._write_results(job, targets, functools.partial(destination.commit, entry)))

    def _run_group(self, jobs: list[BatchJob], destination: OutputDirectory | Commit) -> list[JobResult]:
        results = []
        for job in jobs:
            try:
                results.append(self._run_job(job, destination))
            except Exception as error:  # one file may make a library raise anything, and the others still run
                if self.on_error is None or self._cancelled.is_set():
                    raise
                path = getattr(error, "filename", None) or job.source.path
                message = f"{path}: {describe_memory_error(error) or describe_error(error)}"
                self.on_error(job.source.path, error if isinstance(error, InputError) else InputError(message))
        return results

    def run_jobs(self, jobs: Sequence[BatchJob], destination: OutputDirectory | Commit) -> Iterator[JobResult]:
        """Runs this process's part of `jobs`, one variant after another. Closing the iterator cancels the rest."""
        variant_indices = {variant: index for index, variant in enumerate(self._resolved_controls)}
        groups = collections.defaultdict(list)  # jobs with the same target run in order, to be numbered in order
        for job in sorted(jobs, key=lambda job: variant_indices[job.variant]):
            groups[str(job.get_targets(Path())[0]).casefold()].append(job)
        shard = list(groups.values())[jax.process_index() :: jax.process_count()]
        executor = ThreadPoolExecutor(_THREADS_PER_DEVICE * len(self._devices))
        try:
            on_progress = self.on_progress or (lambda done, total: None)
            if len(shard) > 1:
                on_progress(0, len(shard))
            for count, results in enumerate(executor.map(lambda group: self._run_group(group, destination), shard), 1):
                yield from results
                on_progress(count, len(shard))
        finally:
            self._cancelled.set()
            executor.shutdown(cancel_futures=True)


def _normalize_images(value: ImageLike) -> list[ImageLike]:
    """Returns a list with a `Path` for each path, and the bytes of each file object, which can be read only once."""
    images = (image.read() if hasattr(image, "read") else image for image in as_list(value))
    return [Path(image) if isinstance(image, str | os.PathLike) else image for image in images]


def stylize_files(
    content: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    style: ImageLike = None,
    *,
    model: ModelSource = "lite",
    mask: ImageLike = None,
    style_mask: ImageLike = None,
    detail_mask: ImageLike = "auto",
    overwrite: bool = False,
    bit_depth: int = 8,
    dpi: int | None = None,
    progress: Progress | None = None,
    **controls: ControlValue,
) -> BatchReport:
    """Stylizes images, videos and nested directories into the directory `output`, and skips finished results.

    It uses every local device, or the current `jax.default_device`. After `jax.distributed.initialize`, every process
    must make the same call, and gets a part of the files.

    Args:
        content: files and directories.
        output: mirrors the content. A file in it is replaced only if it is the unmodified result of the same bytes.
        style: as for `stylize`, or a dictionary of such by name, each of which gets a subdirectory.
        model: as for `stylize`.
        mask: as for `stylize`. A directory holds a mask for each source, with the same stem.
        style_mask: as for `stylize`.
        detail_mask: as for `stylize`, or a directory as for `mask`.
        overwrite: also replaces the result of a source that has changed.
        bit_depth: 8, or 16 for PNG and TIFF results.
        dpi: of the results; by default each source's.
        progress: is called with the number of finished jobs and their total.
        **controls: as for `stylize`.

    Returns:
        The paths `written` and `skipped`, and the cause for each source that `failed`.
    """
    styles = style if isinstance(style, Mapping) else {"": style}
    if not styles:
        raise InputError("style must not be an empty dictionary", parameter="style")
    model, output, report = resolve_model(model), Path(output), BatchReport()
    output_options = OutputOptions(bit_depth, dpi)  # type: ignore[arg-type]

    def record_error(path: Path, error: InputError) -> None:
        report.failed[path] = str(error)

    masks, style_masks = _normalize_images(mask), _normalize_images(style_mask)
    if detail_mask is not None and not (isinstance(detail_mask, str) and detail_mask in ("auto", "none")):
        (detail_mask,) = _normalize_images([detail_mask])
    runner, variants = BatchRunner(model, output_options, record_error, progress), []
    subdirectories = deduplicate_names(styles) if len(styles) > 1 else [Path()]
    for images, subdirectory in zip(map(_normalize_images, styles.values()), subdirectories, strict=True):
        validated = validate_controls(model.kind, controls, len(images), len(masks), len(style_masks))
        variants.append(Variant(images, style_masks, controls, validated, subdirectory))
        runner.load_variant(variants[-1])
    mask_paths = [path for path in (*masks, detail_mask) if isinstance(path, Path)]
    sources = find_sources(collect_paths(content), output, mask_paths, output_options, record_error)
    jobs = create_jobs(sources, variants, {"mask": masks, "detail_mask": detail_mask}, record_error)
    inputs = collect_inputs(jobs)
    inputs.check_targets(target for job in jobs for target in job.get_targets(output))
    for result in runner.run_jobs(jobs, OutputDirectory(output, inputs, overwrite)):
        (report.skipped if result.skipped else report.written).extend(result.paths)
    return report
