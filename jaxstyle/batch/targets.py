"""The names and formats of results."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import numpy as np

from jaxstyle.errors import InputError
from jaxstyle.io.arrays import to_float
from jaxstyle.io.clips import CLIP_SUFFIXES, has_alpha, is_clip, list_clip_files
from jaxstyle.io.files import IMAGE_SUFFIXES, get_file_id
from jaxstyle.io.formats import Source, open_image
from jaxstyle.io.images import SAVE_OPTIONS, check_writable, get_image_dpi, write_image
from jaxstyle.io.sequences import is_sequence
from jaxstyle.options import About, ValidatedConfig

_MAX_STEM_BYTES = 100  # two stems, a number, a branch and a suffix fit in a file name of 255 bytes
_SUFFIXES_WITHOUT_DPI = (".webp", ".avif", ".gif")


@dataclasses.dataclass(frozen=True)
class OutputOptions(ValidatedConfig):
    bit_depth: Annotated[Literal[8, 16], About("bits per channel; 16 needs PNG or TIFF")] = 8
    dpi: Annotated[int | None, About("dots per inch in the header; by default the content's", 2, 65535)] = None

    def get_suffix(self, source: Path, *, transparent: bool) -> str:
        """Returns the default suffix of a still image's result: that of `source`, if its format is suitable."""
        suffix = source.suffix.lower()
        with contextlib.suppress(InputError):
            self.check_target(source)
            return ".png" if suffix == ".gif" else source.suffix
        return ".png" if transparent or self.bit_depth == 16 or suffix in SAVE_OPTIONS else ".jpg"

    def check_target(self, target: Path) -> None:
        check_writable(target, target.suffix, self.bit_depth)
        if self.dpi and target.suffix.lower() in _SUFFIXES_WITHOUT_DPI:
            raise InputError(f"dpi cannot be stored in {target}: use JPEG, PNG, TIFF or BMP", parameter="dpi")

    def convert_content(self, content: np.ndarray) -> np.ndarray:
        """A `Stylizer` returns the dtype that it is given, and 16 bits need floats."""
        return to_float(content) if self.bit_depth == 16 else content

    def write(self, target: Path | BinaryIO, image: np.ndarray, source: Source, format: str | None = None) -> None:
        """Writes `image`, the result of `source`."""
        dpi = (self.dpi, self.dpi) if self.dpi else get_image_dpi(source)
        write_image(target, image, format=format, dpi=dpi, bit_depth=self.bit_depth)


def get_result_suffix(source: Path, output_options: OutputOptions) -> str:
    """Returns the default suffix for the result of an image or a clip."""
    suffix = source.suffix.lower()
    if is_sequence(source):
        return ".mov" if has_alpha(source) else ".mp4"
    if is_clip(source):
        if suffix in (".mp4", ".gif", ".webp") or (suffix in CLIP_SUFFIXES and has_alpha(source)):
            return source.suffix
        return ".gif" if suffix in IMAGE_SUFFIXES else ".mp4"
    transparent = False
    with contextlib.suppress(InputError), open_image(source) as image:
        transparent = image.has_transparency_data
    return output_options.get_suffix(source, transparent=transparent)


def get_stem(path: Path) -> str:
    """Returns a file's stem, or the name of a directory. An image sequence is named after its directory."""
    path = Path(os.path.abspath(path.parent if is_sequence(path) else path))
    return path.name if path.is_dir() else path.stem


def get_default_stem(content_stem: str, style_stems: Sequence[str]) -> str:
    def truncate_stem(stem: str) -> str:
        return next(stem[:n] for n in range(60, -1, -1) if len(os.fsencode(stem[:n])) <= _MAX_STEM_BYTES)

    return f"{truncate_stem(content_stem)}-{truncate_stem('-'.join(style_stems[:3]))}"


def append_to_stem(path: Path, *parts: str) -> Path:
    return path.with_stem("-".join([path.stem, *parts]))


def get_branch_paths(path: Path, branches: Sequence[str]) -> list[Path]:
    return [path] if len(branches) == 1 else [append_to_stem(path, branch) for branch in branches]


def iterate_numbered_paths(stem: str | Path, suffix: str = "") -> Iterator[Path]:
    """Yields `stem.suffix`, `stem-2.suffix`, and so on."""
    return (Path(f"{stem}{f'-{number}' if number > 1 else ''}{suffix}") for number in itertools.count(1))


def deduplicate_names(names: Iterable[str]) -> list[Path]:
    """Numbers the names that would collide, also on a file system that ignores case."""
    paths: dict[str, Path] = {}
    for name in names:
        path = next(path for path in iterate_numbered_paths(name) if str(path).casefold() not in paths)
        paths[str(path).casefold()] = path
    return list(paths.values())


class InputFiles:
    """The files that a run reads, under any of their names."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._file_ids = {get_file_id(file) for path in paths for file in list_clip_files(path)} - {None}

    def check_targets(self, targets: Iterable[Path]) -> None:
        for target in targets:
            # `missing/../a.jpg` names a file once the directory has been created.
            path = Path(os.path.realpath(target)) if ".." in target.parts else target
            if self._file_ids.intersection(map(get_file_id, list_clip_files(path))):
                raise InputError(f"{target} is an input, and a result is never written over one")


def check_not_an_input(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    InputFiles(inputs).check_targets(targets)


def collect_paths(values: object) -> list[Path]:
    """Returns the paths in nested lists of styles and masks."""
    if isinstance(values, list | tuple):
        return [path for value in values for path in collect_paths(value)]
    return [Path(values)] if isinstance(values, str | os.PathLike) else []
