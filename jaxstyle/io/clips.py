"""Recognizing and opening a clip: a video, an animated image or an image sequence. PyAV is imported on demand."""

import contextlib
from fractions import Fraction
from pathlib import Path

import numpy as np

from jaxstyle.errors import InputError
from jaxstyle.io.files import RAW_SUFFIXES, VIDEO_SUFFIXES
from jaxstyle.io.formats import find_decoder, is_animation, open_image
from jaxstyle.io.frames import AnimationClip, Clip, SequenceClip
from jaxstyle.io.images import check_writable, read_image
from jaxstyle.io.sequences import find_frame_paths, is_sequence

CLIP_SUFFIXES = (".mp4", ".mov", ".webm", ".gif", ".webp")
DEFAULT_FPS = 24
FrameRate = Fraction | float | str


def parse_fps(fps: FrameRate) -> Fraction:
    with contextlib.suppress(ValueError, TypeError, ArithmeticError):
        if 0.01 <= (rate := Fraction(fps if "/" in str(fps) else float(fps))) <= 1000:
            return rate.limit_denominator(1001)
    raise InputError(f"fps must be a number or a ratio in [0.01, 1000], got {fps!r}", parameter="fps")


def _is_image_file(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return find_decoder(file) is not None
    return False


def open_clip(path: Path, fps: FrameRate | None = None) -> Clip:
    """`fps` is the frame rate of an image sequence. Any other clip has its own timestamps."""
    if is_sequence(path):
        return SequenceClip(path, parse_fps(DEFAULT_FPS if fps is None else fps))
    if fps is not None:
        raise InputError(f"fps applies only to an image sequence, and {path} is not one", parameter="fps")
    if _is_image_file(path):
        return AnimationClip(path)
    from jaxstyle.io.video_reader import VideoClip

    return VideoClip(path)


def is_clip(path: Path) -> bool:
    """Decides by content. A damaged file is classified by its suffix, so that the right reader reports it."""
    if not path.is_file():
        return is_sequence(path) or path.suffix.lower() in VIDEO_SUFFIXES
    with contextlib.suppress(InputError):
        if _is_image_file(path) or path.suffix.lower() in RAW_SUFFIXES:
            with open_image(path) as image:
                return is_animation(image)
        return path.suffix.lower() in VIDEO_SUFFIXES or any(open_clip(path).iter_frames(1))
    return False


def has_alpha(path: Path) -> bool:
    """Returns False for a clip that cannot be read."""
    with contextlib.suppress(InputError):
        return open_clip(path).has_alpha
    return False


def list_clip_files(path: Path) -> list[Path]:
    return list(find_frame_paths(path).values()) if is_sequence(path) else [path]


def read_first_frame(path: Path) -> np.ndarray:
    """Reads a still image too."""
    return next(open_clip(path).iter_frames()).pixels if is_clip(path) else read_image(path)


def check_clip_target(path: Path) -> None:
    if is_sequence(path):
        check_writable(path, path.suffix)
    elif path.suffix.lower() not in CLIP_SUFFIXES:
        suffixes = ", ".join(CLIP_SUFFIXES)
        raise InputError(f"{path}: a video's name must end in one of {suffixes}, or be a pattern such as %04d.png")
