"""Encoding frames as an animated GIF or WebP, one at a time."""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from PIL import Image

from jaxstyle.io.ffmpeg import av, run_graph


def schedule_frames(seconds: Sequence[Fraction], time_base: Fraction, min_duration: int) -> dict[int, int]:
    """Returns the duration of each frame to keep, by index. `seconds` ends with the clip's end."""
    is_too_fast = len(seconds) - 1 > (seconds[-1] - seconds[0]) / (min_duration * time_base)
    step = min_duration if is_too_fast else 1  # dropping frames on an even grid avoids judder
    *ticks, end = (step * round((time - seconds[0]) / (step * time_base)) for time in seconds)
    starts = {0: 0}
    for index, start in enumerate(ticks):
        if next(reversed(starts.values())) + min_duration <= start <= end - min_duration:
            starts[index] = start
    ends = [*list(starts.values())[1:], max(end, min_duration)]
    return {index: end - start for (index, start), end in zip(starts.items(), ends, strict=True)}


def write_gif(path: Path, frames: Iterator[av.VideoFrame], centiseconds: Sequence[int], play_count: int) -> None:
    """Gives each frame its own palette, since a common one would need the whole clip in memory."""
    first, time_base = next(frames), Fraction(1, 100)
    graph = av.filter.Graph()
    source, split = graph.add_buffer(first, time_base=time_base), graph.add("split")
    generate = graph.add("palettegen", "stats_mode=single")
    apply = graph.add("paletteuse", "new=1:dither=bayer:bayer_scale=4")  # ordered dither does not shimmer
    graph.link_nodes(source, split, apply, graph.add("buffersink"))
    split.link_to(generate, 1, 0)
    generate.link_to(apply, 0, 1)
    repeat_count = play_count and (play_count - 1 or -1)
    with av.open(str(path), "w", "gif", container_options={"loop": str(repeat_count)}) as output:
        stream = output.add_stream("gif", width=first.width, height=first.height, pix_fmt="pal8", time_base=time_base)
        quantized, pts = run_graph(graph, itertools.chain([first], frames)), 0
        for frame, duration in zip(quantized, centiseconds, strict=True):
            (packet,) = stream.encode(frame)
            packet.time_base, packet.pts, packet.dts, packet.duration = time_base, pts, pts, duration
            output.mux(packet)
            pts += duration


class _FrameStream(Image.Image):
    """Pillow would read an iterable of images into memory at once, but seeks through an image's frames in order."""

    def __init__(self, frames: Iterator[av.VideoFrame], count: int) -> None:
        super().__init__()
        self._frames, self.n_frames = frames, count

    def seek(self, frame: int) -> None:
        image = Image.fromarray(next(self._frames).to_ndarray())
        self.im, self._mode, self._size = image.im, image.mode, image.size


def write_webp(path: Path, frames: Iterator[av.VideoFrame], milliseconds: Sequence[int], play_count: int) -> None:
    """FFmpeg's encoder would replace the last frame's duration by the mean."""
    options = {"duration": list(milliseconds), "loop": play_count, "quality": 85}
    first, rest = Image.fromarray(next(frames).to_ndarray()), _FrameStream(frames, len(milliseconds) - 1)
    first.save(path, "WEBP", save_all=True, append_images=[rest], **options)
