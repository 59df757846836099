"""Numbered image sequences, named by a printf pattern such as `frames/%04d.png`."""

import os
import re
from pathlib import Path

_PLACEHOLDER = re.compile(r"%(0\d)?d(?![A-Za-z0-9])")  # not as in "100%done" or a URL-encoded "%d0"


def is_sequence(path: Path) -> bool:
    """An existing file is never a pattern."""
    return len(_PLACEHOLDER.findall(path.name)) == 1 and not os.path.lexists(path)


def format_frame_path(pattern: Path, number: int) -> Path:
    return pattern.with_name(_PLACEHOLDER.sub(lambda match: match[0] % number, pattern.name))


def find_frame_paths(pattern: Path) -> dict[int, Path]:
    """Returns the existing files that match `pattern`, by frame number in ascending order."""
    prefix, _, suffix = _PLACEHOLDER.split(pattern.name)
    names = os.listdir(pattern.parent) if pattern.parent.is_dir() else []
    digits = {name: name.removeprefix(prefix).removesuffix(suffix) for name in names}
    paths = {(int(number), pattern.with_name(name)) for name, number in digits.items() if number.isdecimal()}
    return {number: path for number, path in sorted(paths) if path == format_frame_path(pattern, number)}
