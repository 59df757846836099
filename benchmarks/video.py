"""Video: flicker, slip, time and memory."""

import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from psutil import Process

import jaxstyle
from benchmarks import clips
from benchmarks.harness import Rows, format_ratio, load_style, time_interleaved
from benchmarks.refinement import make_vgg_pass
from jaxstyle.io.arrays import resize
from jaxstyle.io.clips import open_clip
from jaxstyle.video.filters import cv2, dilate, to_grey
from jaxstyle.video.flow import compute_magnitude, estimate_dense_flow, get_pixel_grid, warp
from jaxstyle.video.stylizer import FrameStylizer

SIZE = 360, 640
# A handheld camera follows a cockatoo. Debian's python3-imageio installs it here.
FOOTAGE = os.environ.get("FOOTAGE", "/usr/lib/python3/dist-packages/imageio/resources/images/cockatoo.mp4")


def stylize_frames(stylizer: jaxstyle.Stylizer, frames: Iterable[np.ndarray]) -> np.ndarray:
    video = FrameStylizer(stylizer)
    return np.array([video.stylize(video.prepare(frame, index / clips.FPS))[0] for index, frame in enumerate(frames)])


def _compute_changes(frames: np.ndarray) -> np.ndarray:
    return np.abs(np.diff(frames.astype(np.int16), axis=0))


def measure_pan_error(results: np.ndarray) -> float:
    """Returns the mean difference of consecutive frames after undoing the pan, without the uncovered border."""
    aligned = np.array([clips.crop_window(x, *clips.PAN_VELOCITY, x.shape[:2]) for x in results[:-1]], np.int16)
    return float(np.abs(aligned - results[1:])[:, :-2, :-3].mean())


def measure_warp_error(frames: np.ndarray, results: np.ndarray) -> float:
    """Returns the same along the optical flow of `frames`, where its two directions agree within a pixel."""
    errors = []
    for (old, old_result), (new, result) in itertools.pairwise(zip(map(to_grey, frames), results, strict=True)):
        flow = estimate_dense_flow(old, new)
        is_valid = compute_magnitude(flow + warp(estimate_dense_flow(new, old), flow)) < 1
        is_valid &= warp(np.ones_like(old), flow, cv2.BORDER_CONSTANT) > 0
        warped = cv2.remap(old_result, get_pixel_grid(old.shape) + flow, None, cv2.INTER_LANCZOS4)
        errors.append(cv2.absdiff(warped, result)[is_valid].mean())
    return float(np.mean(errors))


def measure_flicker(sizes: list[str]) -> Rows:
    """Mean change of the static pixels from frame to frame, over 14 frames of 640x360, relative to the source's."""
    stylizers = {
        "lite": jaxstyle.Stylizer(load_style()),
        "vgg": jaxstyle.Stylizer(load_style(), model="vgg"),
        "ctdp-starry_night": jaxstyle.Stylizer(model="ctdp-starry_night"),
        "lite, good": jaxstyle.Stylizer(load_style(), quality="good"),
    }
    for generate in (clips.generate_tripod, clips.generate_passing, clips.generate_cut):
        frames = clips.simulate_camera(clean := list(generate(SIZE, 14)))
        masks = {generate.__name__.removeprefix("generate_"): np.array([frame.is_static for frame in clean[1:]])}
        if "passing" in masks:
            masks["passing, over 8 pixels from it"] = np.array([~dilate(~x, 8) for x in masks["passing"]])
        changes = {name: _compute_changes(stylize_frames(stylizer, frames)) for name, stylizer in stylizers.items()}
        for label, mask in masks.items():
            level = float(_compute_changes(frames)[mask].mean())
            ratios = {name: format_ratio(change[mask].mean() / level) for name, change in changes.items()}
            yield {"clip": label, "source, grey levels": level} | ratios


def _read_footage(frame_count: int) -> np.ndarray:
    frames = itertools.islice(open_clip(Path(FOOTAGE)).iter_frames(), frame_count)
    return np.array([resize(frame.pixels, SIZE) for frame in frames])


def measure_slip(sizes: list[str]) -> Rows:
    """`good` with `lite` at 640x360: the mean change in grey levels after undoing the motion."""
    stylizer = jaxstyle.Stylizer(load_style(), quality="good")
    pan, frames = clips.simulate_camera(clips.generate_pan(SIZE, 20)), _read_footage(30)
    yield {"clip": "pan, 20 frames", "error": measure_pan_error(stylize_frames(stylizer, pan))}
    yield {"clip": "cockatoo, 30 frames", "error": measure_warp_error(frames, stylize_frames(stylizer, frames))}


def _sample_each_frame(frames: Iterable[clips.CleanFrame], read: Callable[[], float], **options: object) -> list[float]:
    """Returns the value of `read` after each frame of `stylize_video`, from file to file."""
    samples: list[float] = []
    with tempfile.TemporaryDirectory() as directory:
        source = clips.record_clip(Path(directory, "clip.mp4"), frames, noise=0, crf=18)
        target = source.with_stem("result")
        jaxstyle.stylize_video(source, target, load_style(), progress=lambda *_: samples.append(read()), **options)
    return samples[:-1]


def measure_footage(sizes: list[str]) -> Rows:
    """`stylize_video` with `lite` at 640x360: the mean over frames 4 to 50 of the cockatoo."""
    frames = [clips.CleanFrame(pixels, np.zeros(SIZE, bool)) for pixels in _read_footage(50)]
    unit = time_interleaved({"": make_vgg_pass()})[""] / 1e3
    for quality in ("good", "draft"):
        seconds = np.diff(_sample_each_frame(frames, time.perf_counter, quality=quality)[2:]).mean()
        yield {"quality": quality, "seconds per frame": seconds, "the unit": unit, "units": seconds / unit}


def measure_video_memory(sizes: list[str]) -> Rows:
    """`stylize_video` with `lite` and `good` on a swaying and panning clip of 128x128."""
    samples = _sample_each_frame(
        clips.generate_sway((128, 128), 1000), lambda: Process().memory_info().rss, quality="good"
    )
    yield {f"resident MB at frame {count}": samples[count - 1] / 1e6 for count in (100, 300, 1000)}
