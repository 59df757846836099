"""Moving finished files into place without losing an existing one."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from jaxstyle.batch.digests import compute_file_digest
from jaxstyle.batch.manifest import Manifest, ManifestEntry
from jaxstyle.batch.targets import InputFiles, iterate_numbered_paths
from jaxstyle.errors import InputError
from jaxstyle.io.files import make_directories, open_staging_directory, replace_file

type Commit = Callable[[Path, Path], Path]  # moves a staged file to its target or a numbered path, which it returns


def commit_replacing(staged: Path, target: Path) -> Path:
    replace_file(staged, target)
    return target


def commit_numbered(staged: Path, target: Path) -> Path:
    """Takes the first free number. Exclusive creation is the test, since another process may want the same one."""
    for path in iterate_numbered_paths(target.with_suffix(""), target.suffix):
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    return commit_replacing(staged, path)


def write_results(targets: Sequence[Path], write: Callable[[list[Path]], object], commit: Commit) -> list[Path]:
    """Calls `write` with a staged path for each of `targets`, which share a directory. Returns the final paths."""
    make_directories(targets[0].parent)
    with open_staging_directory(targets[0]) as directory:
        write(staged := [directory / target.name for target in targets])
        return list(map(commit, staged, targets))


class OutputDirectory:
    """Replaces only an unmodified result whose source had the same bytes or, with `overwrite`, the same path."""

    def __init__(self, path: Path, inputs: InputFiles, overwrite: bool) -> None:
        self.path, self._manifest, self._inputs, self._overwrite = path, Manifest(path), inputs, overwrite

    def create_entry(self, source: Path, settings_digest: str) -> ManifestEntry:
        return ManifestEntry(settings_digest, compute_file_digest(source), self._manifest.hash_source_path(source))

    def _resolve_target(self, entry: ManifestEntry, target: Path) -> tuple[Path, bool]:
        """Returns the path for the result that `entry` describes, and whether that result is already there."""
        free, replaceable = [], []
        for path in iterate_numbered_paths(target.with_suffix(""), target.suffix):
            history = self._manifest.get_entries(path)
            if not os.path.lexists(path):
                free.append(path)
                if not history:  # otherwise a result was deleted, and later numbers may be in use
                    break
                continue
            if history and not any(entry.source == other.source or self._overwrite for other in history):
                continue  # another source's result, which need not be hashed
            digest = compute_file_digest(path) if history and path.is_file() else None
            existing = next((other for other in history if other.result == digest), None)
            if not existing:
                if history[0].source == entry.source if history else path == target:
                    raise InputError(f"{path}: exists and is not an unmodified result, so it was kept")
            elif existing.source == entry.source:
                return path, existing.settings == entry.settings
            elif self._overwrite and existing.source_path == entry.source_path:
                replaceable.append(path)
        return replaceable[-1] if replaceable else free[0], False

    def find_results(self, entry: ManifestEntry, targets: Sequence[Path]) -> list[Path]:
        """Returns an earlier run's results if all are up to date, and raises if `commit` would."""
        if not any(map(os.path.lexists, [self._manifest.path, *targets])):
            return []  # the lock would create files
        with self._manifest.lock():
            paths, up_to_date = zip(*(self._resolve_target(entry, target) for target in targets), strict=True)
        return list(paths) if all(up_to_date) else []

    def commit(self, entry: ManifestEntry, staged: Path, target: Path) -> Path:
        entry = entry._replace(result=compute_file_digest(staged))
        with self._manifest.lock():
            path, _ = self._resolve_target(entry, target)
            self._inputs.check_targets([path])
            self._manifest.append_entry(path, entry)
            return commit_replacing(staged, path)


@contextlib.contextmanager
def claim_default_directory(stem: str, sources: Iterable[Path], settings_digests: set[str]) -> Iterator[Path]:
    """Yields the directory that an earlier run with these sources and settings began, or else a new one."""
    source_paths = set(map(Manifest(Path(stem)).hash_source_path, sources))
    for directory in iterate_numbered_paths(stem):
        manifest = Manifest(directory)
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            # An entry with no result lets a rerun find the checkpoint of a first video that was interrupted.
            claim = ManifestEntry(min(settings_digests, default=""), source_path=min(source_paths, default=""))
            manifest.append_entry(directory, claim)
            break
        has_same_settings = all(entry.settings in settings_digests for entry in manifest.read())
        if has_same_settings and any(entry.source_path in source_paths for entry in manifest):
            break
    try:
        yield directory
    finally:
        if set(directory.iterdir()) <= {manifest.path, manifest.lock_path}:
            shutil.rmtree(directory, ignore_errors=True)
