"""Carrying a video's audio tracks into another container."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import cast

from jaxstyle.io.ffmpeg import apply_filters, av
from jaxstyle.io.video_reader import VideoClip, demux, has_discontinuities

# By container: the encoder, and the codecs that its usual players accept without re-encoding.
_CODECS = {
    "mp4": ("aac", ("aac", "opus", "flac", "mp3")),
    "mov": ("pcm_s24le", ("aac", "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be")),
    "webm": ("libopus", ("opus", "vorbis")),
}
_SAMPLE_RATE = 48000


def _decode(packets: Iterator[av.Packet]) -> Iterator[av.AudioFrame]:
    for packet in packets:
        with contextlib.suppress(av.FFmpegError):  # a corrupt packet becomes silence
            yield from packet.decode()


def _encode(packets: Iterator[av.Packet], track: av.AudioStream) -> Iterator[av.Packet]:
    output_format = f"sample_fmts=fltp:channel_layouts={track.cctx.layout.name}"
    frames = apply_filters(_decode(packets), f"aformat={output_format}:sample_rates={_SAMPLE_RATE}", "asettb=1/sr")
    # A second graph outlives any change of layout. It fills gaps and trims overlaps, which keeps the audio in sync.
    for frame in itertools.chain(apply_filters(frames, "aresample=async=1:min_hard_comp=0.02"), [None]):
        yield from track.encode(frame)


def _copy(packets: Iterator[av.Packet], track: av.AudioStream) -> Iterator[av.Packet]:
    last_dts = None
    for packet in packets:
        if packet.dts is not None and (last_dts is None or packet.dts > last_dts):
            packet.stream, last_dts = track, packet.dts
            yield packet


def add_audio_tracks(
    output: av.container.OutputContainer, source: VideoClip, stack: contextlib.ExitStack
) -> list[Iterator[av.Packet]]:
    """Adds a stream to `output` for each audio track of `source`. Returns their packets, valid until `stack` exits."""
    encoder, copied_codecs = _CODECS[output.format.name]
    tracks = []
    for index in itertools.count():
        container = stack.enter_context(source.open_container())  # one each, so that tracks are read independently
        if index == len(container.streams.audio):
            break
        stream = container.streams.audio[index]
        if not stream.cctx or not stream.cctx.sample_rate:  # no decoder, or declared without any packet
            continue
        packets = demux(container, stream)
        codec = stream.cctx.codec.canonical_name
        is_playable = codec in copied_codecs and (codec != "mp3" or stream.cctx.sample_rate >= 16000)
        if is_playable and not has_discontinuities(container):
            track = output.add_stream_from_template(stream, opaque=True)
            tracks.append(_copy(packets, track))
        else:
            layout = "mono" if stream.cctx.channels == 1 else "stereo"
            track = cast(av.AudioStream, output.add_stream(encoder, _SAMPLE_RATE, layout=layout))
            tracks.append(_encode(packets, track))
        track.disposition, track.metadata["language"] = stream.disposition, stream.language or "und"
    return tracks
