"""Decoding a video with FFmpeg into upright sRGB frames and audio packets, on a clock that starts at 0."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from jaxstyle.errors import InputError, describe_error
from jaxstyle.io.chunks import read_declared_size
from jaxstyle.io.decoding import decode_image
from jaxstyle.io.ffmpeg import EXACT, apply_filters, av
from jaxstyle.io.files import MAX_PIXELS
from jaxstyle.io.frames import Clip, Frame
from jaxstyle.io.profiles import HDR_TRANSFERS, PQ, build_profile

_TEXT_FORMATS = "tty", "bin", "xbin", "adf", "idf"  # FFmpeg renders these as terminal art
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own skip WebM's alpha
_UNSPECIFIED = 2  # in ITU-T H.273
# FFmpeg's tone mapping leaves reference white at two thirds. The curve lifts it, and keeps highlights distinct.
_TONE_MAP = (
    "scale=out_transfer=iec61966-2-1:out_primaries=bt709:intent=perceptual",
    "format=rgba",
    "curves=all=0/0 0.32/0.42 0.66/0.85 1/1",
)
# Without mastering metadata, FFmpeg assumes a peak of 10,000 nits. This gives the levels of the usual 1,000.
_DEFAULT_PEAK_CURVE = "curves=all=0/0 0.137/0.173 0.345/0.42 0.643/0.718 0.784/0.855 0.87/0.93 1/1"


def has_discontinuities(container: av.container.InputContainer) -> bool:
    """Returns whether the format allows the clock and the audio layout to change, as in joined recordings."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def _is_continuous(step_seconds: Fraction) -> bool:
    return -0.1 < step_seconds < 10  # the thresholds of the ffmpeg command


def _get_video_stream(container: av.container.InputContainer) -> av.VideoStream:
    return cast(av.VideoStream, container.streams.best("video"))


def demux(container: av.container.InputContainer, stream: av.stream.Stream) -> Iterator[av.Packet]:
    """Yields the packets of `stream`, with timestamps that start at 0 and continue across discontinuities."""
    latest_offset = -Fraction(max(container.start_time or 0, 0), av.time_base)
    clocks: dict[int, tuple[Fraction, Fraction]] = {}  # by stream: its offset, and its next packet's expected time
    for packet in container.demux(_get_video_stream(container), *container.streams.audio):
        index, time_base = packet.stream_index, 1 * packet.time_base
        offset, expected = clocks.get(index, (latest_offset, None))
        if packet.dts is not None and has_discontinuities(container):
            time = packet.dts * time_base
            if expected is not None and not _is_continuous(time + offset - expected):
                # Streams stay in sync if they share the offset of the first that meets the discontinuity.
                if not _is_continuous(time + latest_offset - expected):
                    latest_offset = expected - time
                offset = latest_offset
            clocks[index] = offset, time + offset + (packet.duration or 0) * time_base
        shift = round(offset / time_base)
        packet.pts, packet.dts = (None if ticks is None else ticks + shift for ticks in (packet.pts, packet.dts))
        if index == stream.index:
            yield packet


def _has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


class VideoClip(Clip):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self.open_container() as container:
            stream = _get_video_stream(container)
            is_cover = stream and stream.disposition & av.stream.Disposition.attached_pic
            if not stream or not stream.cctx or is_cover or container.format.name in _TEXT_FORMATS:
                raise InputError(f"{path}: holds no video")
            indexed_size = max((entry.pos + entry.size for entry in stream.index_entries), default=0)
            with path.open("rb") as file:
                declared_size = indexed_size if "mp4" in container.format.name else read_declared_size(file)
            if (size := path.stat().st_size) < declared_size:
                raise InputError(f"{path}: cut short after {size} of {declared_size} bytes")
            self.time_base = Fraction(1) * stream.time_base
            self.rate = Fraction(1) * (stream.average_rate or stream.guessed_rate or 25)
            self.frame_count = stream.frames or round((container.duration or 0) / av.time_base * self.rate)
            self.pixel_aspect = Fraction(1) * (stream.sample_aspect_ratio or 1)
            first = next(self._decode(container))
        self._size, self.has_alpha = (first.width, first.height), _has_alpha(first)
        # Unlike `first.rotation`, the matrix also describes mirroring.
        matrix = first.side_data.get("DISPLAYMATRIX")
        (a, b), (c, d) = np.eye(2) if matrix is None else np.frombuffer(bytes(matrix), "i4").reshape(3, 3)[:2, :2]
        self._is_transposed = abs(b) > abs(a)
        self._flips = tuple(axis for axis, sign in enumerate((b, c) if self._is_transposed else (d, a)) if sign < 0)
        self.pixel_aspect **= -1 if self._is_transposed else 1
        self._lacks_peak = first.color_trc == PQ and first.side_data.get("MASTERING_DISPLAY_METADATA") is None

    @contextlib.contextmanager
    def open_container(self) -> Iterator[av.container.InputContainer]:
        """No protocol is allowed, so a playlist cannot make FFmpeg open other files or addresses."""
        options = {"protocol_whitelist": "none"}
        try:
            with self.path.open("rb") as file, av.open(file, "r", container_options=options) as container:
                yield container
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{self.path}: cannot read the video ({describe_error(error)})") from error

    def _decode(self, container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        """Skips corrupt packets as players do, and warns with their count at the end."""
        stream = _get_video_stream(container)
        decoder, frame_count, corrupt_count = stream.cctx, 0, 0
        if decoder.name in _ALPHA_DECODERS and "alpha_mode" in map(str.lower, stream.metadata):
            decoder = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r"))
        # With frame threads, one error would also discard the frames in flight.
        decoder.thread_type, decoder.options = "SLICE", {"max_pixels": str(MAX_PIXELS)}
        for packet in demux(container, stream):
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                corrupt_count += 1
                continue
            corrupt_count += sum(frame.is_corrupt for frame in frames)
            frame_count += len(frames)
            yield from frames
        if not frame_count:
            raise InputError(f"{self.path}: holds no frame that can be decoded")
        if corrupt_count:
            warnings.warn(f"{self.path}: continued past {corrupt_count} corrupt video packet(s)", stacklevel=1)

    def _iter_timed_frames(self, container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        default_duration, next_pts, last_pts, delay = max(round(1 / (self.rate * self.time_base)), 1), 0, -1, None
        for frame in self._decode(container):
            if container.format.name == "avi":  # stores only decoding times, which B-frames delay
                delay = frame.dts or 0 if delay is None else delay
                frame.pts = None if frame.dts is None else frame.dts - delay
            if frame.pts is None or frame.pts <= last_pts:
                frame.pts = next_pts
            frame.time_base, frame.duration = self.time_base, frame.duration or default_duration
            last_pts, next_pts = frame.pts, frame.pts + default_duration
            yield frame

    def _convert_to_srgb(self, frame: av.VideoFrame, reformatter: av.video.reformatter.VideoReformatter) -> np.ndarray:
        colorspace = None
        if frame.colorspace == _UNSPECIFIED and not frame.format.is_rgb:  # players decide by the size
            colorspace = "ITU709" if frame.width >= 1280 or min(frame.width, frame.height) > 576 else "ITU601"
        pixel_format, profile = "rgba" if self.has_alpha else "rgb24", build_profile(frame.color_primaries, 1)
        pixels = reformatter.reformat(frame, *self._size, pixel_format, colorspace, interpolation=EXACT).to_ndarray()
        if self.has_alpha or profile:
            (image := Image.fromarray(pixels)).info["icc_profile"] = profile
            pixels = decode_image(image)
        return np.ascontiguousarray(np.flip(pixels.swapaxes(0, 1) if self._is_transposed else pixels, self._flips))

    def iter_frames(self, start: int = 0) -> Iterator[Frame]:
        def select_filters(frame: av.VideoFrame) -> list[str]:
            tone_map = [*_TONE_MAP, *[_DEFAULT_PEAK_CURVE] * self._lacks_peak] * (frame.color_trc in HDR_TRANSFERS)
            return ["bwdif=mode=send_frame", f"settb={self.time_base}"] * frame.interlaced_frame + tone_map

        reformatter = av.video.reformatter.VideoReformatter()
        with self.open_container() as container:
            frames = itertools.islice(self._iter_timed_frames(container), start, None)
            for filters, group in itertools.groupby(frames, select_filters):
                for frame in apply_filters(group, *filters) if filters else group:
                    yield Frame(self._convert_to_srgb(frame, reformatter), frame.pts or 0, frame.duration)
