"""Finding files, and writing them atomically."""

import contextlib
import itertools
import os
import secrets
import shutil
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from jaxstyle.errors import InputError, describe_error

type ErrorHandler = Callable[[Path, InputError], None]

MAX_PIXELS = 250_000_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif", ".gif"}
    | {".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm"}
)
RAW_SUFFIXES = frozenset({".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"})
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".qt", ".m4v", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf", ".flv", ".f4v"}
    | {".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2t", ".m2ts", ".mxf", ".dv", ".ogv", ".rmvb", ".y4m"}
)


def get_cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxstyle"
    return Path(os.environ.get("JAXSTYLE_CACHE") or default)


@contextlib.contextmanager
def open_staging_directory(path: Path) -> Iterator[Path]:
    """Yields an empty, private directory beside `path`, in which to write it. Errors in the block name `path`.

    The directory is locked while in use, so that the next writer can detect and remove that of a killed process.
    """
    from filelock import FileLock

    stage = path.with_name(f".jaxstyle-{secrets.token_hex(6)}.part")
    try:
        for other in list(path.parent.glob(".jaxstyle-*.part/new")):
            with contextlib.suppress(OSError):  # it is in use, or another user's
                with FileLock(other.with_name("lock"), timeout=0):
                    shutil.rmtree(other, ignore_errors=True)
                shutil.rmtree(other.parent)
        stage.mkdir(0o700 if os.name == "posix" else 0o777)  # on Windows the result would inherit the privacy
        with FileLock(stage / "lock"):
            (stage / "new").mkdir()
            yield stage / "new"
    except InputError as error:
        error.args = (str(error).replace(f"{stage.name}{os.sep}new{os.sep}", ""),)
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot write ({describe_error(error)})") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def replace_file(source: Path, path: Path) -> None:
    """Renames `source` to `path` atomically, with the permissions of the file that it replaces."""
    with contextlib.suppress(OSError):
        shutil.copymode(path, source)
    source.replace(path)


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` if the block ends without an error."""
    path = Path(path)
    with open_staging_directory(path) as directory:
        yield directory / path.name
        replace_file(directory / path.name, path)


def write_bytes(path: str | os.PathLike[str], data: bytes) -> None:
    with write_atomically(path) as temporary:
        temporary.write_bytes(data)


def make_directories(directory: Path) -> None:
    """Like `os.makedirs`, whose recursion fails at a depth of 1,000."""
    for path in reversed([*itertools.takewhile(lambda path: not os.path.isdir(path), (directory, *directory.parents))]):
        path.mkdir(exist_ok=True)


def get_file_id(path: str | Path) -> tuple[int, int] | None:
    """Returns what identifies a file under any of its names, or None if it does not exist."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def find_files(
    directory: Path,
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    *,
    excluded: Iterable[Path] = (),
    on_error: ErrorHandler = lambda path, error: warnings.warn(str(error), stacklevel=1),
) -> list[Path]:
    """Returns the sorted files under `directory`, except for hidden ones, FIFOs, devices and `excluded` directories."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")

    def report_error(error: OSError) -> None:
        on_error(
            Path(error.filename), InputError(f"{error.filename}: cannot read the directory ({describe_error(error)})")
        )

    paths = []
    visited = set(map(get_file_id, excluded)) - {None, get_file_id(directory)}
    for root, subdirectories, names in os.walk(directory, onerror=report_error, followlinks=True):
        visited.add(get_file_id(root))  # ends a cycle of symbolic links
        subdirectories[:] = sorted(
            n for n in subdirectories if n[0] != "." and get_file_id(f"{root}/{n}") not in visited
        )
        paths += [Path(root, name) for name in names if name[0] != "." and Path(name).suffix.lower() in suffixes]
    return sorted(path for path in paths if path.is_file() or not path.exists())  # a broken link is reported when read
