"""`.jaxstyle.jsonl`: which files of an output directory are results, and of which sources and settings."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from jaxstyle.batch.digests import compute_digest
from jaxstyle.io.files import write_bytes


class ManifestEntry(NamedTuple):
    """Every field is a digest, since the manifest is shared along with the results."""

    settings: str = ""
    source: str = ""
    source_path: str = ""  # relative to the directory
    result: str = ""
    result_path: str = ""


def _format_entry(entry: ManifestEntry) -> bytes:
    """The newline comes first, to end a line that a crash has truncated."""
    return b"\n" + json.dumps(entry._asdict()).encode()


def _hash_result_path(relative_path: str) -> str:
    return compute_digest(relative_path.casefold())  # some file systems ignore case


def _parse_entry(line: bytes) -> ManifestEntry | None:
    """Returns None for a damaged line. Arrays are the legacy formats, whose first version had no digests."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(line):
            case dict(fields) if all(isinstance(fields.get(name), str) for name in ManifestEntry._fields):
                return ManifestEntry(*(fields[name] for name in ManifestEntry._fields))
            case [str(name), str(settings), [[*_, str(source)], [*_, str(result)]], str(source_path), *_]:
                return ManifestEntry(settings, source, compute_digest(source_path), result, _hash_result_path(name))
            case [str(name), *_]:
                return ManifestEntry(result_path=_hash_result_path(name))
    return None


class Manifest:
    """An entry is appended before its file is moved into place, so it holds only while the file has its digest."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path, self.lock_path = directory / ".jaxstyle.jsonl", directory / ".jaxstyle.lock"
        self._entries: dict[str, list[ManifestEntry]] = {}
        self._offset, self._has_legacy_lines = 0, False

    def __iter__(self) -> Iterator[ManifestEntry]:
        return (entry for entries in self._entries.values() for entry in entries)

    def read(self) -> Self:
        """Reads the lines that were appended since the last call."""
        if os.path.isfile(self.path):
            with contextlib.suppress(PermissionError), self.path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    self._has_legacy_lines |= line.startswith(b"[")
                    if entry := _parse_entry(line):
                        self._entries.setdefault(entry.result_path, []).append(entry)
                self._offset = file.tell()
        return self

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other threads and processes, reads their entries, and rewrites legacy lines, which hold paths."""
        from filelock import FileLock

        with FileLock(self.lock_path):
            self.read()
            if self._has_legacy_lines:
                write_bytes(self.path, data := b"".join(map(_format_entry, self)))
                self._offset, self._has_legacy_lines = len(data), False
            yield

    def hash_source_path(self, source: Path) -> str:
        path = os.path.realpath(source)
        with contextlib.suppress(ValueError):  # on another Windows drive
            path = os.path.relpath(path, os.path.realpath(self.directory))
        return compute_digest(path)

    def _get_key(self, result: Path) -> str:
        return _hash_result_path(result.relative_to(self.directory).as_posix())

    def get_entries(self, result: Path) -> list[ManifestEntry]:
        """Returns the entries for the path `result`, newest first."""
        return self._entries.get(self._get_key(result), [])[::-1] if self._entries else []

    def append_entry(self, result: Path, entry: ManifestEntry) -> None:
        with self.path.open("ab") as file:
            file.write(_format_entry(entry._replace(result_path=self._get_key(result))))
