"""The `Clip` interface, and the clips that Pillow decodes: animated images and image sequences."""

import abc
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxstyle.errors import InputError
from jaxstyle.io.decoding import decode_image
from jaxstyle.io.formats import open_image
from jaxstyle.io.images import get_image_size, read_image
from jaxstyle.io.sequences import find_frame_paths


class Frame(NamedTuple):
    pixels: np.ndarray  # upright sRGB, with alpha only if this frame has a transparent pixel
    pts: int  # in the clip's `time_base`, like `duration`
    duration: int


class Clip(abc.ABC):
    """A source of frames of one size. The constructor reads only headers."""

    path: Path
    time_base: Fraction
    rate: Fraction  # average frames per second
    frame_count: int  # an estimate for some containers
    has_alpha: bool
    pixel_aspect = Fraction(1)
    play_count = 0  # of an animation; 0 loops forever

    @abc.abstractmethod
    def iter_frames(self, start: int = 0) -> Iterator[Frame]:
        """Yields the frames from index `start`, with increasing timestamps."""


class AnimationClip(Clip):
    def __init__(self, path: Path) -> None:
        with open_image(path) as image:
            # An APNG may begin with a default image for viewers that cannot animate.
            self._indices = range(image.info.get("default_image", 0), getattr(image, "n_frames", 1))
            loop = image.info.get("loop")
            self.play_count = loop or 0 if image.format != "GIF" else 1 if loop is None else loop and loop + 1
            self.path, self.time_base, self.frame_count = path, Fraction(1, 1000), len(self._indices)
            self.has_alpha = image.has_transparency_data
        self.rate = Fraction(1000, next(self.iter_frames()).duration)

    def iter_frames(self, start: int = 0) -> Iterator[Frame]:
        pts = 0
        with open_image(self.path) as image:
            for index in self._indices:
                image.seek(index)
                pixels, duration = decode_image(image), round(image.info.get("duration", 0))
                duration = duration if duration > 10 else 100  # as in browsers
                if index >= self._indices.start + start:
                    yield Frame(pixels, pts, duration)
                pts += duration


class SequenceClip(Clip):
    """Each file is one frame, whatever gaps the numbers have."""

    def __init__(self, pattern: Path, fps: Fraction) -> None:
        self.frame_paths = find_frame_paths(pattern)
        if not self.frame_paths:
            raise InputError(f"{pattern}: no file matches this pattern")
        self.path, self.time_base, self.rate, self.frame_count = pattern, 1 / fps, fps, len(self.frame_paths)
        first, self.has_alpha = next(iter(self.frame_paths.values())), False
        size = get_image_size(first)
        for path in self.frame_paths.values():
            with open_image(path) as image:
                self.has_alpha |= image.has_transparency_data
                if get_image_size(image, path) != size:
                    raise InputError(f"{path}: its size differs from that of {first.name}, {size[1]}x{size[0]}")

    def iter_frames(self, start: int = 0) -> Iterator[Frame]:
        for index, path in enumerate(list(self.frame_paths.values())[start:], start):
            yield Frame(read_image(path), index, 1)
