import subprocess
import time

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from benchmarks.clips import crop_window
from jaxstyle import InputError, stylize, stylize_video
from jaxstyle.batch import frames as frames_module
from tests.helpers import ROOT, abs_diff, build_environment, build_python_command
from tests.video_files import decode_frames, write_clip

TIMES = [0, 40, 70, 150, 190, 300]  # milliseconds, at a variable rate


def read_audio_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


def write_sequence(pattern, frames):
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(str(pattern) % number)
    return pattern


def read_sequence(directory):
    return np.array([Image.open(path) for path in sorted(directory.iterdir())])


def test_phone_clip_keeps_audio_timing_and_colors_and_is_upright(tmp_path, content_image, style_image):
    scene, options = content_image[:124], {"times": TIMES, "rotation": (-90,), "audio": [("aac", 48000)]}
    source = write_clip(tmp_path / "a.mov", [np.rot90(scene)] * 6, pixel_format="yuv420p10le", **options)
    (target,) = stylize_video(source, tmp_path / "b.mp4", style_image, strength=0)
    frames = decode_frames(target)
    assert abs_diff(frames, scene).mean() < 6 and abs_diff(frames.mean((0, 1, 2)), scene.mean((0, 1))).max() < 1
    assert read_audio_packets(target) == read_audio_packets(source)
    with av.open(target) as container:
        assert [round(frame.time * 1000) for frame in container.decode(video=0)] == TIMES
        decoder = container.streams.video[0].cctx
        assert (decoder.name, decoder.pix_fmt, decoder.colorspace) == ("h264", "yuv420p", 1)
    assert target.read_bytes().index(b"moov") < target.read_bytes().index(b"mdat")
    assert sorted(tmp_path.iterdir()) == [source, target]


def test_odd_sizes_are_padded_and_pcm_becomes_aac(tmp_path, content_image, style_image):
    source = write_clip(tmp_path / "a.mov", [content_image] * 3, pixel_format="yuv444p", audio=[("pcm_s16le", 48000)])
    (target,) = stylize_video(source, tmp_path / "b.mp4", style_image)
    assert decode_frames(target).shape == (3, 126, 158, 3)
    with av.open(target) as container:
        assert container.streams.audio[0].cctx.name == "aac"
        assert sum(frame.samples for frame in container.decode(audio=0)) >= 0.12 * 48000


def test_gif_is_stylized_and_keeps_its_durations(tmp_path, content_image, style_image):
    first, *rest = (Image.fromarray(np.roll(content_image, 9 * n, 1)) for n in range(3))
    first.save(source := tmp_path / "a.gif", save_all=True, append_images=rest, duration=[50, 200, 120], loop=0)
    with Image.open(stylize_video(source, tmp_path / "b.gif", style_image)[0]) as result:
        assert abs_diff(result.convert("RGB"), stylize(source, style_image)).mean() < 6
        assert [frame.info["duration"] for frame in ImageSequence.Iterator(result)] == [50, 200, 120]


@pytest.mark.parametrize("stop", [20, -300])
def test_truncated_clip_is_named_and_leaves_no_file(tmp_path, content_image, style_image, stop):
    source = write_clip(tmp_path / "a.mp4", [np.roll(content_image[:124], 9 * n, 0) for n in range(6)])
    source.write_bytes(source.read_bytes()[:stop])
    with pytest.raises(InputError, match=r"a\.mp4"):
        stylize_video(source, tmp_path / "b.mp4", style_image)
    assert list(tmp_path.iterdir()) == [source]


def test_sequence_is_not_written_over_itself(tmp_path, content_image, style_image):
    with pytest.raises(InputError, match="is an input"):
        stylize_video(write_sequence(tmp_path / "%d.png", [content_image] * 2), tmp_path / "%01d.png", style_image)


@pytest.mark.parametrize("kind", ["sequence", "labels", "matte", "matte at twice the rate", "cutout"])
def test_each_frame_takes_its_own_mask(tmp_path, content_image, style_image, kind):
    edges = 0, 48, 96, 158
    masks = [np.tile(np.arange(158) < edge, (124, 1)) * np.uint8(255) for edge in edges]
    mattes = np.stack([masks] * 3, -1)
    if kind == "sequence":  # the faint first frame is not a map of labels
        mask = write_sequence(tmp_path / "mask%d.png", [masks[0] + 1, *masks[1:]])
    elif kind == "labels":
        mask = write_sequence(tmp_path / "mask%d.png", [x // 255 for x in masks])
    elif kind == "cutout":
        mask = write_clip(
            tmp_path / "mask.mov", [np.dstack([0 * content_image[:124], x]) for x in masks], "png", "rgba"
        )
    else:
        repeats = 1 + ("twice" in kind)
        mask = write_clip(tmp_path / "mask.mp4", mattes.repeat(repeats, 0), rate=25 * repeats, options={"crf": "23"})
    source = write_clip(tmp_path / "a.mov", [content_image[:124]] * 4, "png", "rgb24")
    stylize_video(source, tmp_path / "out" / "%d.png", style_image, mask=[mask])
    for result, edge in zip(read_sequence(tmp_path / "out"), edges, strict=True):
        changes = abs_diff(result, content_image[:124]).mean((0, 2))
        assert not changes[edge + 2 :].any() and (changes[: max(edge - 2, 0)] > 5).all()


def test_mask_that_ends_early_is_refused(tmp_path, content_image, style_image):
    source, mask = (
        write_sequence(tmp_path / "a%d.png", [content_image] * 6),
        write_sequence(tmp_path / "m%d.png", [content_image] * 2),
    )
    with pytest.raises(InputError, match=r"m%d\.png: the mask covers only 2 of the 6 frames"):
        stylize_video(source, tmp_path / "b.mp4", style_image, mask=mask)


def test_each_frame_takes_its_own_detail_mask(tmp_path, content_image, style_image):
    source = write_sequence(tmp_path / "a%d.png", [content_image, np.ascontiguousarray(255 - content_image[::-1])])
    masks = [np.full(content_image.shape[:2], level, np.uint8) for level in (0, 255)]
    options = {"quality": "good", "detail_mask": write_sequence(tmp_path / "m%d.png", masks)}
    stylize_video(source, tmp_path / "out" / "%d.png", style_image, **options)
    expected = [stylize(tmp_path / "a2.png", style_image, quality="good", detail_mask=mask) for mask in masks]
    errors = abs_diff(expected, read_sequence(tmp_path / "out")[1]).mean((1, 2, 3))
    assert errors[1] < errors[0] / 4


@pytest.mark.parametrize(("quality", "name"), [("draft", "b.webm"), ("draft", "%d.png"), ("good", "b.mp4")])
def test_interrupted_run_resumes_to_the_same_bytes(tmp_path, monkeypatch, content_image, style_image, quality, name):
    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    def write_video(directory, progress, style=style_image):
        (tmp_path / directory).mkdir(exist_ok=True)
        stylize_video(source, tmp_path / directory / name, style, quality=quality, progress=progress)
        return [path.read_bytes() for path in sorted((tmp_path / directory).iterdir())]

    monkeypatch.setattr(frames_module, "SEGMENT_LENGTH", 3)
    frames, counts = [crop_window(content_image, 2.5 * n, 0, (124, 158)) for n in range(6)], []
    source = write_clip(tmp_path / "a.mp4", frames, audio=[("aac", 48000)])
    for style in (style_image, style_image[::-1])[: 1 + (quality == "draft")]:  # the second leaves a stale checkpoint
        with pytest.raises(KeyboardInterrupt):
            write_video("resumed", interrupt, style)
    assert all(path.name.startswith(".") for path in (tmp_path / "resumed").iterdir())
    with pytest.warns(UserWarning, match="resuming after frame 3"):
        resumed = write_video("resumed", lambda done, total: counts.append(done))
    assert counts[0] == 4 and resumed == write_video("whole", None)


@pytest.mark.slow
def test_killed_command_resumes(tmp_path, content_image):
    source = write_clip(tmp_path / "a.mp4", [crop_window(content_image, n, 0, (124, 158)) for n in range(100)])
    command = build_python_command(
        ROOT / "infer.py", "--content", source, "--output", tmp_path / "b.mp4", "--quality", "draft"
    )
    with subprocess.Popen(command, env=build_environment()) as process:
        while process.poll() is None and not list(tmp_path.glob(".*.resume/state.npz")):
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "b.mp4").exists()
    assert (
        "resuming after frame"
        in subprocess.run(command, env=build_environment(), capture_output=True, text=True).stderr
    )
    assert len(decode_frames(tmp_path / "b.mp4")) == 100 and len(list(tmp_path.iterdir())) == 2
