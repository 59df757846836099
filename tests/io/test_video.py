"""Clips are copied without stylizing, and the copies are checked with PyAV, Pillow or ffprobe."""

import json
import os
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from jaxstyle import InputError
from jaxstyle.io.clips import has_alpha, is_clip, open_clip, read_first_frame
from jaxstyle.io.video_writer import create_writer
from tests.helpers import abs_diff, skip_unless_ci
from tests.video_files import decode_frames, write_clip

QUADRANTS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (20, 20, 20)]], "u1").repeat(16, 0).repeat(24, 1)
STILL = [QUADRANTS] * 10
MOVING = [np.roll(QUADRANTS, index, 1) for index in range(48)]
CUTOUT = np.dstack([QUADRANTS, np.tile(np.arange(48) < 24, (32, 1)) * np.uint8(255)])


def copy_clip(source, name="copy.mp4", fps=None):
    """Writes segments of 4 frames, so that every test crosses their boundaries."""
    clip, target, directory = open_clip(source, fps), source.with_name(name), source.with_name(f".{name}")
    writer, frames = create_writer(target, clip, directory), list(clip.iter_frames())
    for start in range(0, len(frames) + 1, 4):
        with writer.open_segment(start) as add_frame:
            for index, frame in enumerate(frames[start : start + 4], start):
                add_frame(index, frame.pixels)
    writer.finish([frame.pts for frame in frames] + [frames[-1].pts + frames[-1].duration])
    shutil.rmtree(directory)
    return target


def run_ffprobe(path):
    if not shutil.which("ffprobe"):
        skip_unless_ci("ffprobe is not installed")
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_frames", "-show_format", path]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def read_times(path):
    """Returns each frame's time, and then the duration of the video stream."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        return [frame.time for frame in container.decode(stream)] + [float(stream.duration * stream.time_base)]


def read_audio(path):
    """Returns the start time, the samples of the first channel and the sample rate."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    return frames[0].time, np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def read_animation(path):
    with Image.open(path) as image:
        frames = [(np.array(frame.convert("RGBA")), frame.info["duration"]) for frame in ImageSequence.Iterator(image)]
    return np.array([pixels for pixels, _ in frames]), [duration for _, duration in frames]


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mov", "qtrle", "argb"),
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.mov", "png", "rgba"),
    ],
)
def test_transparent_pixels_stay_hidden(tmp_path, name, codec, pixel_format):
    source = write_clip(tmp_path / name, [CUTOUT] * 10, codec, pixel_format)
    result = decode_frames(copy_clip(source))
    assert len(result) == 10 and result[:, :, 30:].min() > 245 and abs_diff(result[:, 8, 8], QUADRANTS[8, 8]).max() < 12
    assert (read_animation(copy_clip(source, "copy.gif"))[0][..., 3] == CUTOUT[..., 3]).all() and has_alpha(source)


TIMES = [0, 40, 70, 150, 190, 300, 340, 360, 400]  # milliseconds, at a variable rate


@pytest.fixture
def translucent_clip(tmp_path):
    """The first frame is opaque, and then a translucent and a transparent band move."""
    alpha = np.tile(np.repeat(np.array([255, 128, 0], "u1"), 16), (31, 1))[:, :47]
    frames = [np.dstack([QUADRANTS[:31, :47], np.roll(alpha, 4 * index, 1) | 255 * (not index)]) for index in range(9)]
    return write_clip(tmp_path / "a.mov", frames, "png", "rgba", times=TIMES, audio=[("aac", 48000)]), np.array(frames)


@pytest.mark.parametrize(
    ("name", "codecs", "decoder"), [("b.mov", ["prores", "aac"], "prores"), ("b.webm", ["vp9", "opus"], "libvpx-vp9")]
)
def test_video_round_trips_frame_count_timing_and_alpha(translucent_clip, name, codecs, decoder):
    source, expected = translucent_clip
    report = run_ffprobe(target := copy_clip(source, name))
    times = [float(frame["pts_time"]) * 1000 for frame in report["frames"] if frame["media_type"] == "video"]
    assert [stream["codec_name"] for stream in report["streams"]] == codecs
    assert np.subtract(times, times[0]) == pytest.approx(TIMES, abs=0.01) and times[0] < 30
    assert float(report["format"]["duration"]) == pytest.approx(0.44, abs=0.03)
    command = ["ffmpeg", "-c:v", decoder, "-i", target, *["-vsync", "0", "-f", "rawvideo", "-pix_fmt", "rgba", "-"]]
    frames = np.frombuffer(subprocess.run(command, capture_output=True).stdout, "u1").reshape(expected.shape)
    errors = abs_diff(frames, expected)
    assert errors[..., 3].mean() < 1 and np.median(errors[expected[..., 3] > 0][:, :3], 0).max() <= 2


def test_webp_round_trips_frame_count_timing_and_alpha(translucent_clip):
    source, expected = translucent_clip
    frames, durations = read_animation(copy_clip(source, "b.webp"))
    assert durations == [*np.diff(TIMES), 40] and (frames[..., 3] == expected[..., 3]).all()
    assert np.median(abs_diff(frames, expected)[expected[..., 3] > 0]) <= 2


def test_sequence_round_trips_frame_count_rate_and_alpha(translucent_clip, tmp_path):
    source, expected = translucent_clip
    pattern = copy_clip(source, "b%03d.png")
    assert len(run_ffprobe(pattern)["frames"]) == 9
    assert np.array_equal([Image.open(tmp_path / f"b00{n}.png").convert("RGBA") for n in range(1, 10)], expected)
    (video,) = run_ffprobe(copy_clip(pattern, "c.mov", "30000/1001"))["streams"]
    assert (video["nb_frames"], video["avg_frame_rate"], video["pix_fmt"][:4]) == ("9", "30000/1001", "yuva")


def test_sequence_is_ordered_by_number_and_keeps_its_numbers(tmp_path):
    for name in ("8", "9", "11", "010", "9 copy"):
        Image.new("L", (4, 4), int(name.split()[0])).save(tmp_path / f"a.{name}.png")
    assert [frame.pixels.max() for frame in open_clip(tmp_path / "a.%d.png").iter_frames()] == [8, 9, 11]
    copy_clip(tmp_path / "a.%d.png", "b%04d.tif")
    assert sorted(path.name for path in tmp_path.glob("b*")) == ["b0008.tif", "b0009.tif", "b0011.tif"]
    Image.new("L", (4, 5)).save(tmp_path / "a.12.png")
    for pattern, fps, cause in [("a.%d", None, "a.12.png: its size"), ("c%d", 5, "no file"), ("a.%d", "1/0", "fps")]:
        with pytest.raises(InputError, match=cause):
            open_clip(tmp_path / f"{pattern}.png", fps)
    assert not is_clip((tmp_path / "a.12.png").rename(tmp_path / "%d.png")) and not is_clip(tmp_path / "100%done.gif")


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".webm"])
def test_output_is_reproducible_and_keeps_the_pixel_aspect(tmp_path, suffix):
    source = write_clip(tmp_path / "a.mp4", STILL, sample_aspect_ratio=Fraction(4, 3), audio=[("ac3", 48000)])
    assert copy_clip(source, f"b{suffix}").read_bytes() == copy_clip(source, f"c{suffix}").read_bytes()
    assert open_clip(tmp_path / f"b{suffix}").pixel_aspect == Fraction(4, 3) and not has_alpha(tmp_path / f"b{suffix}")


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turn_count", range(4))
def test_display_matrix_is_applied(tmp_path, turn_count, mirrored):
    """FFmpeg's matrix rotates counterclockwise, and mirrors afterwards."""
    source = write_clip(tmp_path / "a.mp4", STILL[:2], rotation=(90 * turn_count, mirrored))
    assert abs_diff(read_first_frame(source), np.rot90(QUADRANTS, turn_count)[:, :: -1 if mirrored else 1]).mean() < 8


@pytest.mark.parametrize(("primaries", "red"), [(12, (218, 0, 26)), (9, (249, 0, 27))])
def test_wide_gamut_is_converted_and_keeps_its_greys(tmp_path, primaries, red):
    result = decode_frames(copy_clip(write_clip(tmp_path / "a.mp4", STILL, color_primaries=primaries, color_trc=1)))
    assert abs_diff(result[:, 26, 40], 20).max() <= 2 and abs_diff(result[:, 6, 8], red).max() <= 8


@pytest.mark.parametrize(("size", "colorspace"), [((536, 1280), "ITU709"), ((480, 720), "ITU601")])
def test_untagged_video_takes_the_matrix_of_its_size(tmp_path, size, colorspace):
    source = write_clip(tmp_path / "a.mp4", [np.full((*size, 3), (200, 40, 40), "u1")], matrix=colorspace)
    assert abs_diff(read_first_frame(source), (200, 40, 40)).max() <= 2


@pytest.mark.parametrize(("transfer", "signals"), [(18, (191, 97, 0)), (16, (148, 97, 0))], ids=["HLG", "PQ"])
def test_hdr_without_metadata_is_tone_mapped(tmp_path, transfer, signals):
    """The signals are reference white and 18% grey, from ITU-R BT.2408, and black."""
    bands = np.tile(np.repeat(np.array(signals, "u1"), 16)[:, None], (32, 1, 3))
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    source = write_clip(tmp_path / "a.mp4", [bands] * 2, pixel_format="yuv420p10le", **tags)
    assert abs_diff(decode_frames(copy_clip(source))[:, 16, 8::16], [[220], [112], [0]]).max() <= 7


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4"])
def test_truncated_file_is_refused_when_opened(tmp_path, name):
    source = write_clip(tmp_path / name, MOVING[:10], "mpeg4")
    assert len(decode_frames(copy_clip(source))) == 10
    source.write_bytes(source.read_bytes()[:-300])
    with pytest.raises(InputError, match=f"{name}: cut short"):
        open_clip(source)


def test_corrupt_packet_is_skipped_and_counted(tmp_path):
    source = write_clip(tmp_path / "a.mp4", MOVING[:12], options={"g": "3", "bf": "0"})
    with av.open(source) as container:
        damaged = bytes(list(container.demux())[5])
    source.write_bytes(source.read_bytes().replace(damaged, b"\xff" * len(damaged)))
    with pytest.warns(UserWarning, match="a.mp4: .* 1 corrupt"):
        target = copy_clip(source)
    assert read_times(target) == pytest.approx([index / 25 for index in range(13) if index != 5])
    assert abs_diff(decode_frames(target)[-1], MOVING[11]).mean() < abs_diff(MOVING[5], MOVING[11]).mean() / 2


@pytest.mark.parametrize(
    ("name", "codec", "start", "audio"),
    [
        ("a.mts", "libx264", 600, ("aac", 48000)),
        ("a.ts", "libx264", 600, ("ac3", 48000)),
        ("a.avi", "libx264", 0, ("mp3", 11025)),
        ("a.avi", "libx264", 0, ("mp3", 44100)),
        ("a.vob", "mpeg2video", 0, ("mp2", 48000)),
        ("a.wmv", "wmv2", 0, ("wmav2", 44100)),
        ("a.nut", "mpeg4", 0, ("pcm_s16le", 8000)),
        (os.fsdecode(b"caf\xe9.mkv"), "libx264", 0, ("libopus", 48000)),
    ],
)
def test_video_and_audio_start_together_at_zero(tmp_path, name, codec, start, audio):
    times = range(start * 1000, start * 1000 + 400, 40)
    source = write_clip(tmp_path / f"source.{name.split('.')[1]}", STILL, codec, times=times, audio=[audio])
    source = source.rename(tmp_path / name)
    assert is_clip(source)
    times, (audio_start, samples, rate) = read_times(target := copy_clip(source)), read_audio(target)
    assert times[0] < 0.07 and np.diff(times[:-1]) == pytest.approx([0.04] * 9, abs=1e-3) and audio_start < 0.1
    assert 0.37 < len(samples) / rate < 0.65 and abs(samples[int(0.3 * rate) :]).max() > 0.3


def test_avi_with_b_frames_is_evenly_timed(tmp_path):
    source = write_clip(tmp_path / "a.avi", MOVING[:25], options={"x264-params": "bframes=3:b-adapt=0:scenecut=0"})
    assert read_times(copy_clip(source)) == pytest.approx([index / 25 for index in range(26)])


@pytest.mark.parametrize(
    ("codec", "layout", "start"), [("ac3", "stereo", 1000), ("ac3", "5.1", 2000), ("aac", "5.1", 90_000)]
)
def test_concatenated_recordings_have_continuous_timestamps(tmp_path, codec, layout, start):
    first = write_clip(tmp_path / "a.mts", MOVING[:25], times=range(1000, 2000, 40), audio=[(codec, 48000, "stereo")])
    times, audio = range(start, start + 1000, 40), [(codec, 48000, layout)]
    second = write_clip(tmp_path / "b.mts", MOVING[:25], times=times, audio=audio)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    times, (_, samples, rate) = read_times(target := copy_clip(first)), read_audio(target)
    assert len(times) == 51 and times[-1] == pytest.approx(2, abs=0.05) == len(samples) / rate
    assert abs(samples[: 19 * rate // 10]).reshape(19, -1).max(1).min() > 0.2


def test_audio_keeps_its_languages_and_default_track(tmp_path):
    audio = [("aac", 48000, "mono", "eng", 0), ("ac3", 48000, "mono", "fra", 1)]
    with av.open(copy_clip(write_clip(tmp_path / "a.mkv", STILL, audio=audio))) as container:
        assert [(s.language, bool(s.disposition & 1)) for s in container.streams.audio] == [("eng", 0), ("fra", 1)]


def test_playlist_and_text_are_not_videos(tmp_path):
    write_clip(tmp_path / "a.ts", STILL)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.ts\n")
    (tmp_path / "notes.txt").write_text("some notes\n" * 500)
    assert not is_clip(tmp_path / "notes.txt")
    with pytest.raises(InputError, match=r"list\.mp4: cannot read the video"):
        open_clip(tmp_path / "list.mp4")


def test_gif_has_square_pixels(tmp_path):
    source = write_clip(tmp_path / "a.mp4", STILL, sample_aspect_ratio=Fraction(4, 3))
    assert read_animation(copy_clip(source, "copy.gif"))[0].shape[1:3] == (32, 64)


@pytest.mark.parametrize(("suffix", "min_duration"), [(".gif", 20), (".webp", 11)])
@pytest.mark.parametrize("fps", [30, 60, 120])
def test_animation_keeps_its_duration_at_a_high_frame_rate(tmp_path, fps, suffix, min_duration):
    _, durations = read_animation(copy_clip(write_clip(tmp_path / "a.mp4", MOVING, rate=fps), f"copy{suffix}"))
    assert sum(durations) == pytest.approx(48_000 / fps, abs=5) and min(durations) >= min_duration
    assert len(durations) >= min(48, 48_000 // fps // min_duration)


def test_interlaced_video_is_deinterlaced(tmp_path):
    frames = np.zeros((6, 32, 128, 3), "u1")
    for index, frame in enumerate(frames):  # a bar that moves between the two fields
        frame[::2, 20 * index : 20 * index + 10] = frame[1::2, 20 * index + 10 : 20 * index + 20] = 200
    source = write_clip(tmp_path / "a.mts", frames, options={"crf": "1", "x264-params": "tff=1"})
    before, after = (abs_diff(x[:, 1:], x[:, :-1]).mean() for x in map(decode_frames, (source, copy_clip(source))))
    assert after < before / 4 and read_times(tmp_path / "copy.mp4") == pytest.approx(np.arange(7) / 25)


@pytest.mark.parametrize("suffix", [".webp", ".png", ".avif", ".gif"])
def test_animation_keeps_its_durations_and_play_count(tmp_path, suffix):
    first, *rest = map(Image.fromarray, MOVING[:24:8])
    play_count = 0 if suffix == ".avif" else 3  # Pillow writes none for AVIF; a GIF counts repeats
    options = {"duration": [50, 200, 120], "loop": play_count - (suffix == ".gif"), "speed": 10}
    first.save(source := tmp_path / f"a{suffix}", save_all=True, append_images=rest, **options)
    for name, loop in {"b.gif": max(play_count - 1, 0), "b.webp": play_count}.items():
        frames, durations = read_animation(copy_clip(source, name))
        assert durations == [50, 200, 120] and abs_diff(frames[..., :3], MOVING[:24:8]).mean() < 8
        with Image.open(tmp_path / name) as image:
            assert image.info["loop"] == loop


def test_metadata_in_latin_1_is_accepted(tmp_path):
    source = write_clip(tmp_path / "a.avi", STILL, "mpeg4")
    source.write_bytes(source.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(decode_frames(copy_clip(source))) == 10
