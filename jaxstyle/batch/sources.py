"""Finding the source files of a batch run, and the mask of each."""

import collections
import functools
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxstyle.batch.manifest import Manifest
from jaxstyle.batch.targets import OutputOptions, get_result_suffix, get_stem
from jaxstyle.errors import InputError
from jaxstyle.io.clips import is_clip, list_clip_files
from jaxstyle.io.files import IMAGE_SUFFIXES, RAW_SUFFIXES, VIDEO_SUFFIXES, ErrorHandler, find_files
from jaxstyle.io.sequences import is_sequence


class SourceFile(NamedTuple):
    path: Path
    is_clip: bool
    target: Path  # relative to the output directory
    subdirectory: Path = Path()  # relative to the content directory


def check_input_path(path: Path) -> None:
    if is_sequence(path) and list_clip_files(path):
        return
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file or directory")
    if not (path.is_file() or path.is_dir()):  # opening a FIFO would block
        raise InputError(f"{path}: not a regular file or directory")


def find_originals(
    directory: Path, suffixes: Collection[str], excluded: Sequence[Path], on_error: ErrorHandler
) -> list[Path]:
    """Returns the files under `directory`, without the results of earlier runs in its subdirectories."""
    read_manifest = functools.cache(lambda parent: Manifest(parent).read())

    def is_result(path: Path) -> bool:
        subdirectories = path.parents[: len(path.parts) - len(directory.parts) - 1]
        return any(read_manifest(parent).get_entries(path) for parent in subdirectories)

    return [
        path for path in find_files(directory, suffixes, excluded=excluded, on_error=on_error) if not is_result(path)
    ]


def _drop_raw_duplicates(paths: list[Path]) -> list[Path]:
    """Cameras save a JPEG beside a raw file. A raw file without one is kept, so that it is reported."""
    stems = {path.with_suffix("") for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
    return [path for path in paths if path.suffix.lower() not in RAW_SUFFIXES or path.with_suffix("") not in stems]


def find_sources(
    contents: Sequence[Path], output: Path | None, masks: Sequence[Path], options: OutputOptions, on_error: ErrorHandler
) -> list[SourceFile]:
    """Returns the files in `contents`, outside of `output` and `masks`. Their targets mirror each directory."""
    if output and output.exists() and not output.is_dir():
        raise InputError(f"{output}: several results need a directory, and this is a file")
    found: list[tuple[Path, Path]] = []
    for content in dict.fromkeys(contents):
        check_input_path(content)
        if not content.is_dir():
            found.append((content, Path(get_stem(content) if is_sequence(content) else content.name)))
        elif output and content.resolve() == output.resolve():
            raise InputError(f"output must differ from the content directory, got {output}", parameter="output")
        else:
            root = Path(content.resolve().name if len(contents) > 1 else "")
            excluded = [*masks, output] if output else masks
            paths = find_originals(content, IMAGE_SUFFIXES | RAW_SUFFIXES | VIDEO_SUFFIXES, excluded, on_error)
            found += [(path, root / path.relative_to(content)) for path in _drop_raw_duplicates(paths)]
    if not found:
        raise InputError(f"{', '.join(map(str, contents)) or 'content'}: holds no image or video")
    sources = []
    for path, name in found:
        suffix = get_result_suffix(path, options)
        target = name if name.suffix == suffix else Path(f"{name}{suffix}")
        sources.append(SourceFile(path, is_clip(path), target, name.parent))
    return sources


class MaskDirectory:
    """Matches masks to sources by stem: in the source's subdirectory, or at the top level if the stem is unique."""

    def __init__(self, path: Path, sources: Sequence[SourceFile]) -> None:
        self._path = path
        self._masks = collections.defaultdict(list)
        for mask in find_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES):
            self._masks[mask.parent / mask.stem].append(mask)
        locations = {(source.subdirectory, get_stem(source.path)) for source in sources}
        self._stem_counts = collections.Counter(stem for _, stem in locations)

    def find_mask(self, source: SourceFile) -> Path:
        stem = get_stem(source.path)
        matches = self._masks[expected := self._path / source.subdirectory / stem]
        if not matches and self._stem_counts[stem] == 1:
            matches = self._masks[self._path / stem]
        if len(matches) != 1:
            raise InputError(f"{source.path}: expected one mask named {expected}.*, found {len(matches)}")
        return matches[0]
