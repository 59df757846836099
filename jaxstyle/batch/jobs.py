"""The jobs of a batch run: each source in each variant of the settings."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxstyle.batch.sources import MaskDirectory, SourceFile
from jaxstyle.batch.targets import InputFiles, append_to_stem, collect_paths, get_branch_paths
from jaxstyle.controls import Controls, ControlValue
from jaxstyle.errors import InputError
from jaxstyle.io.files import ErrorHandler

if TYPE_CHECKING:
    from jaxstyle.inference.inputs import ImageLike


@dataclasses.dataclass(frozen=True, eq=False)
class Variant:
    """A style and the controls that it is applied with."""

    styles: Sequence[ImageLike]
    style_masks: Sequence[ImageLike]
    given_controls: Mapping[str, ControlValue]
    controls: Controls  # `given_controls` validated, with the defaults of the others
    subdirectory: Path = Path()  # of the output directory
    tags: tuple[str, ...] = ()  # appended to the stem of each result


@dataclasses.dataclass(frozen=True, eq=False)
class BatchJob:
    source: SourceFile
    variant: Variant
    masks: Mapping[str, ImageLike]  # the arguments of `Stylizer.with_masks`

    def get_targets(self, output_directory: Path) -> list[Path]:
        """Returns the path of each branch's result, before any number is added."""
        target = output_directory / self.variant.subdirectory / self.source.target
        return get_branch_paths(append_to_stem(target, *self.variant.tags), self.variant.controls.branches())


def create_jobs(
    sources: Sequence[SourceFile],
    variants: Sequence[Variant],
    masks: Mapping[str, object],
    on_error: ErrorHandler | None,
) -> list[BatchJob]:
    """A directory in `masks` is replaced by each source's own mask."""
    open_directory = functools.cache(lambda path: MaskDirectory(path, sources))

    def resolve_mask(mask: object, source: SourceFile) -> object:
        if isinstance(mask, list):
            return [resolve_mask(item, source) for item in mask]
        return open_directory(mask).find_mask(source) if isinstance(mask, Path) and mask.is_dir() else mask

    jobs = []
    for source in sources:
        try:
            source_masks = {name: resolve_mask(mask, source) for name, mask in masks.items()}
            jobs += [BatchJob(source, variant, source_masks) for variant in variants]
        except InputError as error:
            if on_error is None:
                raise
            on_error(source.path, error)
    return jobs


def collect_inputs(jobs: Sequence[BatchJob], other_paths: Iterable[Path] = ()) -> InputFiles:
    values = [[job.source.path, *job.masks.values(), job.variant.styles, job.variant.style_masks] for job in jobs]
    return InputFiles({*collect_paths(values), *other_paths})
