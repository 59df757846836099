"""Masks that change from frame to frame."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxstyle.errors import InputError
from jaxstyle.io.arrays import MAX_LABEL, as_mask, to_float
from jaxstyle.io.clips import is_clip, open_clip
from jaxstyle.io.frames import Clip, Frame, SequenceClip
from jaxstyle.io.images import load_mask

_MATTE_LEVELS = 12, 243  # a lossy codec leaves noise in black and in white
_MISSING_FRAME_TOLERANCE = 2  # tools round a clip's duration differently


def _open_mask_clip(value: object) -> Clip | None:
    """Returns None if `value` is a still mask."""
    return open_clip(Path(value)) if isinstance(value, str | os.PathLike) and is_clip(Path(value)) else None


class _MaskDecoder:
    """Decides once for the whole clip what a still mask's own pixels would decide."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        # Many exporters write an alpha channel that is opaque throughout.
        self._is_cutout = clip.has_alpha and any(frame.pixels.shape[-1] == 4 for frame in clip.iter_frames())
        self._has_labels = isinstance(clip, SequenceClip) and all(map(_is_faint, clip.iter_frames()))

    def decode(self, frame: Frame) -> np.ndarray:
        if self._is_cutout and frame.pixels.shape[-1] == 3:
            return np.ones(frame.pixels.shape[:2], np.float32)
        if isinstance(self._clip, SequenceClip) and (self._has_labels or not _is_faint(frame)):
            return load_mask(list(self._clip.frame_paths.values())[frame.pts])
        black, white = _MATTE_LEVELS
        return ((as_mask(to_float(frame.pixels)) - np.float32(black)) / (white - black)).clip(0, 1)


def _is_faint(frame: Frame) -> bool:
    return frame.pixels.max() <= MAX_LABEL


def get_still_masks(value: object) -> object:
    """Replaces the path of a clip by its first mask, in a list too."""
    if isinstance(value, list | tuple) and any(isinstance(item, str | os.PathLike) for item in value):
        return [get_still_masks(item) for item in value]
    clip = _open_mask_clip(value)
    return _MaskDecoder(clip).decode(next(clip.iter_frames())) if clip else value


class MaskReader:
    """Pairs the frames of `clip` with those of `content`: by time if their counts differ, and otherwise by index."""

    def __init__(self, clip: Clip, content: Clip) -> None:
        has_timestamps = not isinstance(clip, SequenceClip) and not isinstance(content, SequenceClip)
        self._by_time = has_timestamps and clip.frame_count != content.frame_count
        covered_count = clip.frame_count * (content.rate / clip.rate if self._by_time else 1)
        if 0 < covered_count < content.frame_count - _MISSING_FRAME_TOLERANCE:
            counts = f"{round(covered_count)} of the {content.frame_count}"
            raise InputError(f"{clip.path}: the mask covers only {counts} frames of {content.path}")
        self._clip, self._content, self._decoder = clip, content, _MaskDecoder(clip)
        self._frames, self._index = clip.iter_frames(), 0
        self._current, self._next = next(self._frames), next(self._frames, None)

    def read_mask(self, index: int, frame: Frame) -> np.ndarray:
        """Returns the mask of the content's `frame`, whose `index` must not decrease between calls."""
        midpoint = (2 * frame.pts + frame.duration) * self._content.time_base / 2
        while self._next and (
            self._next.pts * self._clip.time_base < midpoint if self._by_time else self._index < index
        ):
            self._index, self._current, self._next = self._index + 1, self._next, next(self._frames, None)
        return self._decoder.decode(self._current)


def open_masks(value: object, content: Clip) -> Callable[[int, Frame], object] | None:
    """Returns a function like `MaskReader.read_mask` for a mask or a list of masks, or None if none is a clip."""
    if clip := _open_mask_clip(value):
        return MaskReader(clip, content).read_mask
    items = value if isinstance(value, list | tuple) else []
    readers = [open_masks(item, content) for item in items]
    if not any(readers):
        return None
    stills = [None if reader else load_mask(item) for reader, item in zip(readers, items, strict=True)]
    return lambda *position: [read(*position) if read else still for read, still in zip(readers, stills, strict=True)]
