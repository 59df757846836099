"""Stylizing a clip: decoding, stylizing and encoding overlap, and an interrupted run resumes."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax

from jaxstyle.batch.digests import compute_code_digest, compute_digest
from jaxstyle.batch.targets import check_not_an_input, collect_paths, get_branch_paths
from jaxstyle.controls import ControlValue
from jaxstyle.inference.inputs import ImageLike
from jaxstyle.inference.stylizer import Progress, Stylizer
from jaxstyle.io.clips import FrameRate, check_clip_target, open_clip
from jaxstyle.io.frames import Frame
from jaxstyle.io.mask_clips import get_still_masks, open_masks
from jaxstyle.io.sequences import is_sequence
from jaxstyle.models.files import ModelSource
from jaxstyle.video.checkpoint import open_checkpoint, restore_state, save_state
from jaxstyle.video.prefetch import prefetch, run_in_background

SEGMENT_LENGTH = 48  # frames between checkpoints


def _compute_job_digest(stylizer: Stylizer, *inputs: object) -> str:
    arrays = jax.tree.leaves((stylizer.model, stylizer.pipeline.network.styles, stylizer.masks, stylizer.detail_mask))
    return compute_digest(compute_code_digest(), stylizer.controls, stylizer.detects_faces, arrays, *inputs)


def stylize_clip(
    stylizer: Stylizer,
    source: Path,
    targets: Sequence[Path],
    masks: Mapping[str, ImageLike],
    fps: FrameRate | None = None,
    checkpoint_directory: Path | None = None,
    progress: Progress | None = None,
) -> None:
    """Writes one clip for each branch. Checkpoints go into `checkpoint_directory`, by default that of `targets`.

    `masks` are the `mask` and `detail_mask` of `stylizer`. Those that are clips are read frame by frame.
    """
    from jaxstyle.io.video_writer import create_writer  # these two need the video extra
    from jaxstyle.video.stylizer import FrameInputs, FrameStylizer

    check_clip_target(targets[0])
    clip, frame_stylizer = open_clip(source, fps), FrameStylizer(stylizer)
    readers = {name: opened for name, value in masks.items() if (opened := open_masks(value, clip))}
    if is_sequence(targets[0]):
        targets[0].parent.mkdir(parents=True, exist_ok=True)
    digest = _compute_job_digest(stylizer, source, clip.rate, collect_paths([masks[name] for name in readers]))

    def prepare_frames(start: int) -> Iterator[tuple[int, Frame, FrameInputs]]:
        for index, frame in enumerate(clip.iter_frames(start), start):
            current_masks = {name: read_masks(index, frame) for name, read_masks in readers.items()}
            yield index, frame, frame_stylizer.prepare(frame.pixels, float(frame.pts * clip.time_base), current_masks)

    with open_checkpoint((checkpoint_directory or targets[0].parent) / targets[0].name, digest) as directory:
        writers = [create_writer(target, clip, directory / str(index)) for index, target in enumerate(targets)]
        times = restore_state(directory, frame_stylizer.state)  # of each finished frame, and of the last one's end
        if start := len(times) - 1:
            warnings.warn(f"{source}: resuming after frame {start}", stacklevel=1)
        frames = prepare_frames(start)
        while len(times) - 1 == start:  # the threads end with each segment, so the state is that of its last frame
            with contextlib.ExitStack() as stack:
                segments = [stack.enter_context(writer.open_segment(start)) for writer in writers]
                submit = stack.enter_context(run_in_background())
                for index, frame, inputs in stack.enter_context(prefetch(itertools.islice(frames, SEGMENT_LENGTH))):
                    for add_frame, pixels in zip(segments, frame_stylizer.stylize(inputs), strict=True):
                        submit(add_frame, index, pixels)
                    times[-1:] = frame.pts, frame.pts + frame.duration
                    if progress:
                        progress(index + 1, max(clip.frame_count, index + 2))
            if len(times) - 1 == (start := start + SEGMENT_LENGTH):
                save_state(directory, times, frame_stylizer.state)
        for writer in writers:
            writer.finish(times)
    if progress:
        progress(len(times) - 1, len(times) - 1)


def stylize_video(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    style: ImageLike = None,
    *,
    model: ModelSource = "lite",
    fps: FrameRate | None = None,
    progress: Progress | None = None,
    **options: ImageLike | ControlValue,
) -> list[Path]:
    """Stylizes a video, an animated image or an image sequence. Called again after an interruption, it resumes.

    Args:
        source: a file, or a pattern such as `frames/%04d.png`.
        target: a name that ends in .mp4, .mov, .webm, .gif or .webp, or a pattern.
        style: as for `stylize`.
        model: as for `stylize`.
        fps: the frame rate of an image sequence; 24 by default.
        progress: is called with the number of finished frames and of all frames.
        **options: those of `stylize`. `mask` and `detail_mask` may also be the paths of videos or sequences.

    Returns:
        The target, or one for each branch.
    """
    masks = {name: value for name, value in options.items() if name in ("mask", "detail_mask")}
    inputs = collect_paths([source, style, model, *options.values()])
    options.update({name: get_still_masks(value) for name, value in masks.items()})
    stylizer = Stylizer(style, model=model, **options)
    targets = get_branch_paths(Path(target), stylizer.controls.branches())
    check_not_an_input(targets, inputs)
    stylize_clip(stylizer, Path(source), targets, masks, fps=fps, progress=progress)
    return targets
