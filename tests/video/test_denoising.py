import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from benchmarks import clips
from jaxstyle import read_image
from jaxstyle.assets import PHOTOS
from jaxstyle.io.arrays import resize
from jaxstyle.video.denoising import DraftSmoother, TemporalDenoiser
from tests.helpers import abs_diff

SIZE = 144, 256


def denoise_frames(frames):
    denoiser = TemporalDenoiser()
    return np.array([denoiser.denoise(frame)[0] for frame in frames])


def measure_flicker(frames):
    return abs_diff(frames[1:], frames[:-1]).mean()


@pytest.mark.parametrize(("noise", "crf"), [(3, 23), (7, 20), (3, 30)])
def test_noise_and_keyframes_are_suppressed(noise, crf):
    frames = clips.simulate_camera(clips.generate_tripod(SIZE, 26), noise=noise, crf=crf)
    assert measure_flicker(denoise_frames(frames)) < measure_flicker(frames) / 15


def test_noise_is_suppressed_in_the_only_flat_area_of_a_detailed_scene(content_image, add_noise):
    scene = content_image.copy()
    scene[:30] = 150
    frames = np.array([add_noise(scene, 4) for _ in range(20)])
    frames[3, 10:14, 10:14] = 0
    assert measure_flicker(denoise_frames(frames)[10:, :30]) < measure_flicker(frames) / 50


def test_fast_fine_texture_is_not_noise():
    grass = 60 + resize(read_image(PHOTOS / "grass.jpg"), SIZE) // 4
    frames = [np.roll(grass, 7 * n, 1) for n in range(4)]
    assert (denoise_frames(frames) == frames).all()


@pytest.mark.parametrize("speed", [1, 3, 14])
@pytest.mark.parametrize("contrast", [1, 0.2])
def test_pan_passes_at_low_contrast_too(content_image, add_noise, speed, contrast):
    frames = [add_noise(100 + contrast * (np.roll(content_image, speed * n, 1) - 100.0), 1) for n in range(8)]
    assert abs_diff(denoise_frames(frames), frames).mean() < 0.3


def test_faint_and_tiny_objects_leave_no_trail(content_image, add_noise):
    frames = np.repeat(60 + content_image[None] / 8, 12, 0)
    for n, frame in enumerate(frames):
        frame[20:50, 6 * n : 6 * n + 30] += 14
        frame[90:92, 9 * n : 9 * n + 2] += 70
    errors = denoise_frames(map(add_noise, frames)) - frames
    assert np.abs(errors[:, 22:48].mean((1, 3))).max() < 3
    assert np.abs(errors[:, 90:92]).max() < 20


def test_slow_fade_is_followed_closely(content_image, add_noise):
    frames = np.array([add_noise(content_image * (1 - n / 400)) for n in range(80)])
    assert abs_diff(denoise_frames(frames).mean((1, 2, 3)), frames.mean((1, 2, 3))).max() < 2.5


def test_fade_to_black_leaves_no_residue(content_image):
    frames = [(content_image * max(1 - n / 100, 0)).round().astype(np.uint8) for n in range(104)]
    assert not denoise_frames(frames)[-1].any()


def test_smoother_follows_changed_cells_at_once_and_others_gradually():
    smoother, rates = DraftSmoother(), np.zeros((8, 8), np.float32)
    black, bright = (np.full((32, 32, 3), level, np.float32) for level in (0, 100))
    for rate in (1, 0, 0, 0, 0):
        smoother.smooth(black, rates + rate)
    changed = rates.copy()
    changed[7, 2] = 1
    first = smoother.smooth(bright, changed)
    assert first[28:, 8:12] == pytest.approx(100, abs=0.01) and 0 < first[:20].max() < 30
    assert abs_diff([smoother.smooth(bright, rates) for _ in range(20)][-1], bright).max() <= 2


@hypothesis.given(st.integers(1, 40), st.integers(1, 40))
def test_constant_frame_of_any_size_is_unchanged(height, width):
    frames = [np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)] * 2
    assert (denoise_frames(frames) == frames).all()
