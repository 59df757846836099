"""Writing and reading test clips with PyAV alone."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation

EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def _add_audio_track(container, codec, rate, layout="mono", language="und", is_default=0):
    track = container.add_stream(codec, rate, layout=layout, bit_rate=min(4 * rate, 128_000))
    track.metadata["language"], track.disposition = language, av.stream.Disposition(is_default)
    return track


def _encode_tone(track, start_seconds, seconds):
    rate, layout = track.cctx.sample_rate, track.cctx.layout
    samples = np.tile(np.sin(np.arange(round(rate * seconds), dtype="f4") / 9) / 2, (layout.nb_channels, 1))
    tone = av.AudioFrame.from_ndarray(samples, "fltp", layout.name)
    tone.sample_rate, tone.pts, tone.time_base = rate, round(start_seconds * rate), Fraction(1, rate)
    return track.encode(tone) + track.encode()


def write_clip(
    path,
    frames,
    codec="libx264",
    pixel_format="yuv420p",
    *,
    rate=25,
    times=None,
    audio=(),
    rotation=None,
    matrix=None,
    options=None,
    **attributes,
):
    """`times` are in milliseconds. Each of `audio` is a track's arguments, and `attributes` are the encoder's."""
    seconds = [Fraction(time, 1000) for time in times] if times else [Fraction(n, rate) for n in range(len(frames))]
    time_base = Fraction(1, rate if all((time * rate).is_integer() for time in seconds) else 1000)
    with av.open(
        str(path), "w", container_options={"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    ) as container:
        height, width, channel_count = frames[0].shape
        video = container.add_stream(
            codec, rate, options or ({"crf": "4"} if codec.startswith("lib") else {}), width=width, height=height
        )
        for name, value in (attributes | {"pix_fmt": pixel_format, "time_base": time_base}).items():
            setattr(video.cctx, name, value)
        if rotation:
            video.set_display_rotation(*rotation)
        tracks, packets = [_add_audio_track(container, *arguments) for arguments in audio], []
        for pixels, time in zip(frames, seconds, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgba" if channel_count == 4 else "rgb24")
            frame = frame.reformat(format=pixel_format, dst_colorspace=matrix, interpolation=EXACT)
            frame.pts, frame.time_base, frame.duration = int(time / time_base), time_base, int(1 / (rate * time_base))
            packets += video.encode(frame)
        packets += video.encode()
        for track in tracks:
            packets += _encode_tone(track, seconds[0], seconds[-1] - seconds[0] + Fraction(1, rate))
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def decode_frames(path):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format="rgb24", interpolation=EXACT) for frame in container.decode(video=0)])
