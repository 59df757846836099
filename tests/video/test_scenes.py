import numpy as np
import pytest

from jaxstyle.ops.moments import Moments
from jaxstyle.video.scenes import BarDetector, RunningMoments, SceneDetector


def add_bars(image, rows=0, columns=0):
    return np.pad(image, [(rows, rows), (columns, columns), (0, 0)])


def find_cuts(frames):
    detector = SceneDetector()
    return [index for index, frame in enumerate(frames) if detector.update(frame, index / 24).is_cut]


def find_active_sizes(frames, cuts=()):
    """Returns the height and width of the active area in each frame."""
    detector = BarDetector()
    masks = [detector.update(frame, index in (0, *cuts)) for index, frame in enumerate(frames)]
    return [None if mask is None else (mask.any((1, 2)).sum(), mask.any((0, 2)).sum()) for mask in masks]


@pytest.mark.parametrize(("gain", "columns"), [(1, 0), (1, 170), (0.1, 0), (0.15, 40)])
def test_cut_is_found_between_bars_and_in_the_dark_and_a_pan_is_not_one(content_image, style_image, gain, columns):
    shots = [np.roll(scene, 4 * n, 1) for scene in (content_image, style_image[:125, :158]) for n in range(3)]
    assert find_cuts([add_bars((gain * shot).astype("u1"), 0, columns) for shot in shots]) == [0, 3]


def test_fade_through_black_is_not_a_cut(content_image, add_noise):
    assert find_cuts([add_noise(abs(n) / 12 * content_image, 1) for n in range(-12, 13)]) == [0]


def test_bars_last_through_subtitles_and_dark_shots_and_end_with_their_scene(content_image):
    letterbox, full = add_bars(content_image, 20), np.pad(content_image, [(20, 20), (0, 0), (0, 0)], "reflect")
    subtitled = letterbox.copy()
    subtitled[-14:-6, 40:120:3] = 255
    frames = [subtitled, letterbox // 40, letterbox, full, 0 * full, letterbox]
    assert find_active_sizes(frames, cuts=(1, 2, 3)) == [(125, 158)] * 3 + [None, None, (125, 158)]
    assert find_active_sizes([add_bars(content_image, 0, 100)]) == [(125, 158)]


def test_dark_surroundings_are_not_bars(content_image):
    disc = np.hypot(*np.ogrid[-62:63, -79:79])[..., None] < 45
    night_sky = np.pad(content_image, [(60, 0), (0, 0), (0, 0)])
    assert find_active_sizes([np.maximum(content_image, 60) * disc]) == find_active_sizes([night_sky]) == [None]


def test_empty_patch_does_not_enter_the_running_moments():
    def create_moments(counts, means):
        return (Moments(*np.array([counts, means, means], np.float32)[..., None]),)

    moments = RunningMoments()
    moments.update(create_moments([10, 0], [1, 0]), 1)
    (average,) = moments.update(create_moments([10, 10], [5, 7]), 0.25)
    assert np.ravel(average.mean) == pytest.approx([2, 7])
