"""Clips with known motion, made from the bundled images, with a sensor's noise and H.264's."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from benchmarks.harness import load_content
from jaxstyle.io.arrays import Size
from jaxstyle.io.clips import open_clip
from jaxstyle.io.ffmpeg import EXACT

FPS = 24
PAN_VELOCITY = 1.7, 0.3  # pixels per frame, right and down


class CleanFrame(NamedTuple):
    pixels: np.ndarray
    is_static: np.ndarray  # where this frame shows what the last one showed


def crop_window(image: np.ndarray, right: float, down: float, size: Size) -> np.ndarray:
    """Returns the window of `size` whose corner is at the subpixel position (right, down)."""
    matrix, flags = np.array([[1.0, 0, right], [0, 1, down]]), cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)


def generate_tripod(size: Size, frame_count: int, name: str = "coffee") -> Iterator[CleanFrame]:
    scene = load_content(*size, name)
    for index in range(frame_count):
        yield CleanFrame(scene, np.full(size, index > 0))


def generate_pan(size: Size, frame_count: int) -> Iterator[CleanFrame]:
    """Pans over an image and its reflections."""
    scene = load_content(*size)
    for index in range(frame_count):
        yield CleanFrame(crop_window(scene, *np.multiply(PAN_VELOCITY, index), size), np.zeros(size, bool))


def generate_sway(size: Size, frame_count: int) -> Iterator[CleanFrame]:
    """A handheld camera with a period of 50 frames. From frame 200 it also pans, to the same view every 100."""
    scene, radius = load_content(*size, "astronaut"), size[0] / 20
    for index in range(frame_count):
        angle, offset = index * 2 * np.pi / 50, max(index - 200, 0) * 2 * size[1] / 100
        corner = offset + radius * np.sin(angle), radius * (1 - np.cos(angle))
        yield CleanFrame(crop_window(scene, *corner, size), np.zeros(size, bool))


def generate_passing(size: Size, frame_count: int) -> Iterator[CleanFrame]:
    """A round image of a cat, of two fifths the height, crosses a static scene every three seconds."""
    scene, diameter, was_covered = load_content(*size, "rocket"), size[0] * 2 // 5, np.ones(size, bool)
    disc = cv2.circle(
        np.zeros((diameter, diameter), np.uint8), (diameter // 2,) * 2, diameter // 2 - 2, 255, -1, cv2.LINE_AA
    )
    cat = np.dstack([load_content(diameter, diameter * 3 // 2, "chelsea")[:, diameter // 6 :][:, :diameter], disc])
    for index in range(frame_count):
        left = (index / (3 * FPS) + 0.2) % 1 * (size[1] + diameter) - diameter
        moved = cv2.warpAffine(cat, np.array([[1, 0, left], [0, 1, size[0] / 2]]), size[::-1], flags=cv2.INTER_CUBIC)
        alpha, is_covered = moved[..., 3:] / 255, moved[..., 3] > 0
        pixels = (scene * (1 - alpha) + moved[..., :3] * alpha).round().astype(np.uint8)
        yield CleanFrame(pixels, ~(is_covered | was_covered))
        was_covered = is_covered


def generate_cut(size: Size, frame_count: int) -> Iterator[CleanFrame]:
    yield from generate_tripod(size, frame_count // 2, "rocket")
    yield from generate_tripod(size, frame_count - frame_count // 2, "astronaut")


def record_clip(path: Path, frames: Iterable[CleanFrame], noise: float = 3, crf: int = 23) -> Path:
    """Adds noise with a deviation of `noise` grey levels, and compresses with a keyframe every half second."""
    rng, stream = np.random.default_rng(0), None
    with av.open(path, "w") as container:
        for pixels, _ in frames:
            options, (height, width) = {"crf": str(crf), "g": str(FPS // 2), "preset": "veryfast"}, pixels.shape[:2]
            stream = stream or container.add_stream("libx264", FPS, options, width=width, height=height)
            noisy = (pixels + noise * rng.standard_normal((height, width, 1), np.float32)).round().clip(0, 255)
            frame = av.VideoFrame.from_ndarray(noisy.astype(np.uint8)).reformat(format="yuv420p", interpolation=EXACT)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def simulate_camera(frames: Iterable[CleanFrame], noise: float = 3, crf: int = 23) -> np.ndarray:
    """Returns `frames` as they are decoded after `record_clip`."""
    with tempfile.TemporaryDirectory() as directory:
        clip = open_clip(record_clip(Path(directory, "clip.mp4"), frames, noise, crf))
        return np.array([frame.pixels for frame in clip.iter_frames()])
