import numpy as np
import pytest

from benchmarks.clips import crop_window
from jaxstyle import InputError, Stylizer
from jaxstyle.video.stylizer import FrameStylizer
from tests.helpers import abs_diff


def stylize_frames(stylizer, frames):
    """Returns a list of frames for each branch."""
    video = FrameStylizer(stylizer)
    return list(zip(*(video.stylize(video.prepare(frame, n / 24)) for n, frame in enumerate(frames)), strict=True))


@pytest.fixture(scope="module")
def good_stylizer(style_image):
    return Stylizer(style_image, quality="good")


def test_every_branch_equals_its_still_image_despite_noise(content_image, add_noise):
    stylizer, frames = Stylizer(model="ctdp-starry_night", branch="all"), [add_noise(content_image) for _ in range(4)]
    for clip, image in zip(stylize_frames(stylizer, frames), stylizer(frames[0]).values(), strict=True):
        assert abs_diff(clip, image).mean() < 0.1


def test_strength_zero_returns_the_frames(content_image, style_image, add_noise):
    frames = [add_noise(content_image) for _ in range(3)]
    assert np.array_equal(stylize_frames(Stylizer(style_image, strength=0), frames)[0], frames)


def test_unmasked_pixels_are_unchanged(content_image, style_image, add_noise):
    mask, frames = np.zeros(content_image.shape[:2], np.uint8), np.array([add_noise(content_image) for _ in range(3)])
    mask[:, :80] = 255
    (clip,) = np.array(stylize_frames(Stylizer(style_image, mask=mask), frames))
    assert (clip[:, :, 80:] == frames[:, :, 80:]).all()
    assert abs_diff(clip[2], clip[0])[:, :80].mean() < 0.1 and abs_diff(clip, frames)[:, :, :80].mean() > 10


def test_each_frame_keeps_its_alpha(content_image, style_image):
    frames = [
        content_image,
        *(np.dstack([content_image, np.full(content_image.shape[:2], level, np.uint8)]) for level in (254, 252)),
        content_image,
    ]
    for result, frame in zip(stylize_frames(Stylizer(style_image), frames)[0], frames, strict=True):
        assert np.array_equal(result[..., 3:], frame[..., 3:])


@pytest.mark.parametrize("quality", ["draft", "good"])
def test_black_bars_stay_black_and_count_in_no_statistics(content_image, style_image, quality):
    stylizer, frame = Stylizer(style_image, quality=quality), np.pad(content_image[24:101], [(24, 24), (0, 0), (0, 0)])
    ((result,),), expected = stylize_frames(stylizer, [frame]), stylizer(content_image[24:101])
    assert not result[:24].any() and not result[101:].any()
    error, naive_error = (
        abs_diff(x[24:101].mean((0, 1)), expected.mean((0, 1))).max() for x in (result, stylizer(frame))
    )
    assert error < naive_error / 3


def test_passing_object_hardly_changes_the_background_and_a_cut_resets(content_image, style_image):
    stylizer, frames = (
        Stylizer(style_image),
        [content_image.copy() for _ in range(8)] + [255 - content_image[::-1] // 2],
    )
    for index, frame in enumerate(frames[:8]):
        frame[95:, : index * 12] = 255, 255, 0
    (clip,), stills = stylize_frames(stylizer, frames), stylizer(np.array(frames))
    assert abs_diff(clip[7], clip[0])[:50].mean() < abs_diff(stills[7], stills[0])[:50].mean() / 2
    assert abs_diff(clip[8], stills[8]).mean() < 1


def test_refined_clip_is_static_despite_noise_and_resets_at_a_cut(good_stylizer, content_image, add_noise):
    frames = [add_noise(content_image), add_noise(content_image), np.ascontiguousarray(255 - content_image[::-1])]
    (clip,) = stylize_frames(good_stylizer, frames)
    assert np.array_equal(clip[0], clip[1]) and abs_diff(clip[0], good_stylizer(frames[0])).max() <= 2
    assert abs_diff(clip[2], good_stylizer(frames[2])).mean() < 1


def test_strokes_follow_a_pan_and_the_uncovered_area_is_refined(good_stylizer, content_image, add_noise):
    frames = [add_noise(crop_window(content_image, 5 * n, 0, content_image.shape[:2])) for n in range(7)]
    (clip,), still = np.array(stylize_frames(good_stylizer, frames)), good_stylizer(frames[-1])
    assert abs_diff(clip[0, :, 30:], clip[-1, :, :-30]).mean() < abs_diff(clip[0, :, 30:], still[:, :-30]).mean() / 3
    assert abs_diff(clip[-2, :, -20:-5], clip[-1, :, -25:-10]).mean() > 1


def test_side_past_the_limit_is_refused(style_image):
    with pytest.raises(InputError, match="at most 16000 pixels, got 100000x1"):
        stylize_frames(Stylizer(style_image), [np.zeros((1, 100_000, 3), np.uint8)])
