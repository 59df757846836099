"""Writing a clip in two passes: segments that survive a killed process, then one file with timestamps and audio."""

import contextlib
import heapq
import itertools
import shutil
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from jaxstyle.errors import InputError, describe_error
from jaxstyle.io.animations import schedule_frames, write_gif, write_webp
from jaxstyle.io.arrays import flatten_alpha
from jaxstyle.io.audio import add_audio_tracks
from jaxstyle.io.ffmpeg import EXACT, av
from jaxstyle.io.files import write_atomically
from jaxstyle.io.frames import Clip, SequenceClip
from jaxstyle.io.images import write_image
from jaxstyle.io.sequences import format_frame_path, is_sequence
from jaxstyle.io.video_reader import VideoClip

_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's enumerations
AddFrame = Callable[[int, np.ndarray], None]


class _Encoding(NamedTuple):
    container: str
    codec: str
    pixel_formats: tuple[str, str]  # without and with alpha
    options: dict[str, str]


# No codec reorders frames, so the packets of consecutive segments can be concatenated.
_VP9_OPTIONS = {"crf": "24", "b": "0", "cpu-used": "5", "row-mt": "1", "auto-alt-ref": "0"}
_ENCODINGS = {
    ".mp4": _Encoding("mp4", "libx264", ("yuv420p", "yuv420p"), {"crf": "20", "preset": "veryfast", "bf": "0"}),
    ".mov": _Encoding("mov", "prores_ks", ("yuv444p10le", "yuva444p10le"), {"profile": "4444", "vendor": "apl0"}),
    ".webm": _Encoding("webm", "libvpx-vp9", ("yuv420p", "yuva420p"), _VP9_OPTIONS),
}
_LOSSLESS = _Encoding("mov", "png", ("rgb24", "rgba"), {"compression_level": "1"})


class SequenceWriter:
    """Frames wait in `directory`, and keep their numbers if `source` is a sequence too."""

    def __init__(self, target: Path, source: Clip, directory: Path) -> None:
        self._target, self._source, self._directory = target, source, directory

    def _get_path(self, index: int) -> Path:
        return self._directory / f"{index}{self._target.suffix}"

    def open_segment(self, start: int) -> contextlib.AbstractContextManager[AddFrame]:
        return contextlib.nullcontext(lambda index, pixels: write_image(self._get_path(index), pixels))

    def finish(self, times: Sequence[int]) -> None:
        numbers = self._source.frame_paths if isinstance(self._source, SequenceClip) else range(1, len(times))
        for index, number in enumerate(numbers):
            if self._get_path(index).exists():  # unless an interrupted run has moved it
                shutil.move(self._get_path(index), format_frame_path(self._target, number))


class VideoWriter:
    """Segments are encoded into `directory` with the final codec, so `finish` only copies their packets."""

    def __init__(self, target: Path, source: Clip, directory: Path) -> None:
        self._target, self._source, self._directory = target, source, directory.resolve()
        self._encoding = _ENCODINGS.get(target.suffix.lower(), _LOSSLESS)

    @contextlib.contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise InputError(f"{self._target}: cannot write ({describe_error(error)})") from error

    @contextlib.contextmanager
    def open_segment(self, start: int) -> Iterator[AddFrame]:
        """Yields `add_frame(index, pixels)`. Without any frame, no file is created."""
        source, (container, codec, pixel_formats, options) = self._source, self._encoding
        reformatter = av.video.reformatter.VideoReformatter()

        def add_frame(index: int, pixels: np.ndarray) -> None:
            pixels = pixels if source.has_alpha and container != "mp4" else flatten_alpha(pixels)
            if container == "mp4":  # H.264's 4:2:0 needs even sides
                pixels = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)], "edge")
            frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[-1] == 4 else "rgb24")
            if not encoder.is_open:
                encoder.width, encoder.height = frame.width, frame.height
            color = {} if codec == "png" else {"dst_colorspace": _BT709, "dst_color_range": _LIMITED_RANGE}
            frame = reformatter.reformat(frame, format=encoder.pix_fmt, interpolation=EXACT, **color)
            frame.pts, frame.color_primaries, frame.color_trc = index - start, _BT709, _BT709
            output.mux(stream.encode(frame))

        with self._report_errors(), av.open(str(self._directory / f"{start:09}.segment"), "w", container) as output:
            stream = cast(av.VideoStream, output.add_stream(codec, source.rate.limit_denominator(1001), options))
            encoder = stream.cctx
            encoder.pix_fmt, encoder.sample_aspect_ratio = pixel_formats[source.has_alpha], source.pixel_aspect
            if codec != "png":
                encoder.colorspace = encoder.color_primaries = encoder.color_trc = _BT709
                encoder.color_range = _LIMITED_RANGE
            yield add_frame
            output.mux(stream.encode() if encoder.is_open else [])

    def _iter_packets(self) -> Iterator[av.Packet]:
        for path in sorted(self._directory.glob("*.segment")):
            with av.open(str(path)) as segment:
                yield from (packet for packet in segment.demux() if packet.size)

    def finish(self, times: Sequence[int]) -> None:
        """Writes the target atomically. `times` holds each frame's timestamp, and then the end of the last."""

        def iter_video_packets() -> Iterator[av.Packet]:
            for packet, (start, end) in zip(self._iter_packets(), itertools.pairwise(times), strict=True):
                packet.stream, packet.time_base = video, self._source.time_base
                packet.pts, packet.dts, packet.duration = start, start, end - start
                yield packet

        container = self._encoding.container
        options = {"fflags": "+bitexact"} if container == "webm" else {"movflags": "+faststart"}  # no random IDs
        with (
            write_atomically(self._target) as path,
            contextlib.ExitStack() as stack,
            self._report_errors(),
            av.open(str(min(self._directory.glob("*.segment")))) as segment,
            av.open(str(path.resolve()), "w", container, container_options=options) as output,
        ):
            video = output.add_stream_from_template(segment.streams.video[0], opaque=True)
            video.time_base, video.cctx.sample_aspect_ratio = self._source.time_base, self._source.pixel_aspect
            video.metadata.update({"alpha_mode": "1"} if container == "webm" and self._source.has_alpha else {})
            audio = add_audio_tracks(output, self._source, stack) if isinstance(self._source, VideoClip) else []
            for packet in heapq.merge(iter_video_packets(), *audio, key=lambda p: (p.dts or 0) * p.time_base):
                output.mux(packet)


class AnimationWriter(VideoWriter):
    """Segments are lossless, and `finish` encodes them as GIF or WebP."""

    def finish(self, times: Sequence[int]) -> None:
        is_gif, aspect = self._target.suffix.lower() == ".gif", self._source.pixel_aspect
        # Browsers show a frame of 10 ms or less for 100 ms.
        time_base, min_duration = (Fraction(1, 100), 2) if is_gif else (Fraction(1, 1000), 11)
        durations = schedule_frames([time * self._source.time_base for time in times], time_base, min_duration)

        def iter_frames() -> Iterator[av.VideoFrame]:
            for index, packet in enumerate(self._iter_packets()):
                for frame in packet.decode() if index in durations else ():
                    size = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))  # square pixels
                    frame.pts = index
                    yield frame.reformat(*size, "rgba", interpolation=EXACT)

        with write_atomically(self._target) as path, self._report_errors():
            write = write_gif if is_gif else write_webp
            write(path.resolve(), iter_frames(), list(durations.values()), self._source.play_count)


def create_writer(target: Path, source: Clip, directory: Path) -> SequenceWriter | VideoWriter:
    """`directory` receives the segments, and is this writer's alone."""
    directory.mkdir(exist_ok=True)
    if is_sequence(target):
        return SequenceWriter(target, source, directory)
    return (VideoWriter if target.suffix.lower() in _ENCODINGS else AnimationWriter)(target, source, directory)
