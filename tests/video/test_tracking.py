"""Random texture stands in for strokes, and nothing is refined."""

import cv2
import numpy as np
import pytest

from benchmarks.clips import crop_window
from jaxstyle.video.refinement import ResultBuffers, StylizedFrame
from jaxstyle.video.tracking import MotionTracker
from tests.helpers import abs_diff


def create_texture(size):
    return cv2.GaussianBlur(np.random.default_rng(1).normal(128, 90, (*size, 3)), (0, 0), 0.9).clip(0, 255).astype("u1")


def track_frames(frames, labels=None):
    """Returns the last start image, and where each later frame is uncovered. A frame serves as its own draft."""
    size, tracker, buffers, uncovered = frames[0].shape[:2], MotionTracker(), ResultBuffers(), []
    labels = np.full(size, 255, np.uint8) if labels is None else labels
    tracker.start_scene(frames[0], labels)
    buffers.start_scene(StylizedFrame(create_texture(size), frames[0]))
    for frame in frames[1:]:
        motion = tracker.track(frame, labels)
        image = (255 * buffers.advance(motion, frame, frame)).round().clip(0, 255).astype(np.uint8)
        buffers.store(motion, StylizedFrame(image, frame))
        uncovered.append(motion.is_uncovered)
    return image, np.array(uncovered)


def paste_object(content_image, left):
    frame = content_image.copy()
    frame[70:110, left : left + 36] = content_image[10:50, 55:91, ::-1]
    return frame


def test_texture_stays_sharp_and_aligned_while_the_camera_oscillates(content_image, add_noise):
    angles, size = np.linspace(0, 4 * np.pi, 101), content_image.shape[:2]
    image, _ = track_frames(
        [add_noise(crop_window(content_image, 5 * np.sin(a), 3 * np.sin(2 * a), size), 2) for a in angles]
    )
    texture, inner = create_texture(size), np.s_[12:-12, 12:-12]
    assert abs_diff(image, texture)[inner].mean() < abs_diff(texture, crop_window(texture, 0.4, 0, size))[inner].mean()


@pytest.mark.parametrize("speed", [0.3, 4])
def test_pan_uncovers_only_the_leading_edge(content_image, speed):
    uncovered = track_frames([crop_window(content_image, speed * n, 0, content_image.shape[:2]) for n in range(6)])[
        1
    ].any(0)
    assert uncovered[:, -1].all() and not uncovered[:, :-8].any()


def test_object_keeps_its_texture_and_the_background_is_restored(content_image):
    (image, _), texture = (
        track_frames([paste_object(content_image, 4 * n) for n in range(26)]),
        create_texture(content_image.shape[:2]),
    )
    assert np.corrcoef(image[80:100, 110:126].ravel(), texture[80:100, 10:26].ravel())[0, 1] > 0.8
    assert abs_diff(image, texture)[70:110, 48:88].mean() < 2
    assert abs_diff(image, content_image)[78:102, 6:28].mean() < abs_diff(image, texture)[78:102, 6:28].mean() / 2


def test_texture_is_kept_through_a_fade_and_follows_it(content_image):
    image, uncovered = track_frames([(content_image * (1 - n / 50)).astype(np.uint8) for n in range(11)])
    assert not uncovered.any()
    assert image.mean() - create_texture(content_image.shape[:2]).mean() == pytest.approx(
        -0.2 * content_image.mean(), abs=2
    )


def test_texture_does_not_cross_into_another_region(content_image):
    labels = np.full(content_image.shape[:2], 255, np.uint8)
    labels[:, 80:] = 128
    _, (uncovered,) = track_frames([content_image, crop_window(content_image, 4, 0, content_image.shape[:2])], labels)
    assert uncovered[:, 76:80].all() and not uncovered[:, :70].any()


@pytest.mark.parametrize("size", [(1, 1), (5, 900), (900, 5), (33, 400), (20, 20)])
def test_any_size_is_tracked(rng, size):
    frame = rng.integers(0, 256, (*size, 3), np.uint8)
    assert abs_diff(track_frames([frame, frame])[0], create_texture(size)).max() == 0
