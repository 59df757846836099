import pickle

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

from jaxstyle import InputError, Stylizer, encode_style, load_model, read_image, stylize
from jaxstyle.assets import PHOTOS
from jaxstyle.evaluation.metrics import compute_border_steps, compute_colorfulness, compute_ssim
from jaxstyle.io.arrays import resize
from tests.helpers import abs_diff, compute_psnr, compute_quadrant_means, make_quadrants

COLORS = np.array([[200, 50, 50], [60, 170, 70], [50, 70, 190], [220, 200, 70]])
RED, BLUE = make_quadrants(COLORS[[0] * 4]), make_quadrants(COLORS[[2] * 4])
LEFT = np.arange(20)[None] < 10
CTDP = {"model": "ctdp-starry_night"}


@pytest.fixture(scope="module")
def encoded_style(style_image):
    return encode_style(style_image)


def test_rotating_the_style_moves_its_colours_unless_the_grid_is_1x1(content_image):
    def means(**controls):
        return compute_quadrant_means(stylize(content_image, make_quadrants(COLORS), seams="hard", blend=0, **controls))

    assert abs_diff(means(), COLORS).mean() < 15
    assert abs_diff(means(rotate=180), COLORS[::-1]).mean() < 15
    assert abs_diff(means(rotate=90), COLORS[[2, 0, 3, 1]]).mean() < 15
    assert abs_diff(means(grid=(1, 1), rotate=180), means(grid=(1, 1))).mean() < 3


def test_soft_seams_leave_no_step(content_image):
    hard, soft = (
        compute_border_steps(stylize(content_image, make_quadrants(COLORS), blend=0, seams=seams))
        for seams in ("hard", "soft")
    )
    assert hard[0] > 1.7 * hard[1] and soft[0] < 1.3 * soft[1]


def test_a_flat_image_gets_no_frame(content_image, style_image):
    result = stylize(np.full_like(content_image, 128), style_image, grid=(1, 1))
    assert (
        abs_diff(result.mean((1, 2)), result.mean()).max() < 8
        and abs_diff(result.mean((0, 2)), result.mean()).max() < 8
    )


def test_strength(content_image, style_image):
    assert_array_equal(stylize(content_image, style_image, strength=0), content_image)
    assert abs_diff(stylize(content_image, style_image, strength=0.1), content_image).max() <= 26
    assert abs_diff(stylize(content_image, style_image), content_image).mean() > 20


@pytest.mark.parametrize("size", [(1, 1), (5, 8)])
def test_a_tiny_image_keeps_its_size(style_image, size):
    result = stylize(np.full((*size, 3), 99, "u1"), style_image, grid=(5, 5))
    assert result.shape == (*size, 3) and abs_diff(result.mean((0, 1)), style_image.mean((0, 1))).max() < 50


def test_floats_grey_and_batches(content_image, style_image):
    result = stylize(np.stack([content_image, content_image]) / 255, style_image)
    assert result.dtype == np.float64 and result.shape == (2, *content_image.shape)
    assert abs_diff(result[1] * 255, stylize(content_image, style_image)).max() < 0.6
    assert compute_colorfulness(stylize(content_image[..., 0], style_image)) > 20


def test_a_grey_style_gives_grey(content_image, style_image):
    assert compute_colorfulness(stylize(content_image, style_image[..., 1])) < 1


def test_the_styles_pixel_count_does_not_matter(content_image, style_image):
    assert (
        compute_psnr(stylize(content_image, style_image), stylize(content_image, resize(style_image, (1700, 1700))))
        > 36
    )


@settings(max_examples=6)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "mask": st.sampled_from([LEFT, ~LEFT]),
            "strength": st.sampled_from([0, 0.5]),
            "preserve_color": st.just(True),
            "content_rotate": st.just(30),
            "size": st.just(100),
            "stroke": st.just(2),
            "tileable": st.just(True),
        },
    )
)
@example({"mask": LEFT})
@example({"strength": 0})
def test_colours_under_full_transparency_never_reach_the_result(content_image, encoded_style, controls):
    alpha = np.where(np.arange(158)[:, None] < 90, 255, np.zeros((125, 1, 1))).astype("u1")
    black, green = (
        np.dstack([np.where(alpha, content_image, np.uint8(hidden)), alpha]) for hidden in ([0, 0, 0], [0, 255, 0])
    )
    stylizer = Stylizer(encoded_style, **controls)
    assert_array_equal(result := stylizer(black), stylizer(green))
    if not controls.keys() & {"size", "content_rotate"}:
        assert_array_equal(result[..., 3:], alpha)


def test_an_encoded_style_brings_its_grid(content_image, style_image):
    style = encode_style(style_image, grid=(3, 1), rotate=30)
    assert_array_equal(stylize(content_image, style), stylize(content_image, style_image, grid=(3, 1), rotate=30))
    for controls in ({"grid": (2, 2)}, {"rotate": 10}):
        with pytest.raises(InputError, match="encoded"):
            stylize(content_image, style, **controls)


def test_moving_the_content(content_image, style_image):
    assert_array_equal(
        stylize(content_image, style_image, content_flip="horizontal"), stylize(content_image[:, ::-1], style_image)
    )


def test_weights_mix_styles(content_image):
    assert abs_diff(stylize(content_image, [RED, BLUE], weights=(2, 0)), stylize(content_image, RED)).max() <= 1
    assert abs_diff(stylize(content_image, [RED, BLUE], weights=(1, 1)).mean((0, 1)), COLORS[::2].mean(0)).max() < 20


def test_masks_place_styles(content_image):
    assert (
        abs_diff(
            compute_quadrant_means(stylize(content_image, [RED, BLUE], mask=[LEFT, ~LEFT])), COLORS[[0, 2, 0, 2]]
        ).mean()
        < 15
    )


def test_a_lower_weight_makes_its_region_weaker(content_image):
    full, weaker = (
        abs_diff(stylize(content_image, [RED, BLUE], mask=[LEFT, ~LEFT], weights=w), content_image)
        for w in ((1, 1), (1, 0.3))
    )
    assert abs_diff(weaker[:, :50], full[:, :50]).mean() < 1
    assert weaker[:, 110:].mean() / full[:, 110:].mean() == pytest.approx(0.3, abs=0.02)


def test_a_style_mask_chooses_the_part_to_draw_from(content_image):
    result = stylize(content_image, make_quadrants(COLORS[[0, 2, 0, 2]]), style_mask=np.arange(20)[None] > 11)
    assert abs_diff(compute_quadrant_means(result), COLORS[2]).mean() < 15
    with pytest.raises(InputError, match="selects nothing"):
        stylize(content_image, RED, style_mask=np.zeros((4, 4), bool))


def test_size_sets_the_long_side(content_image, style_image):
    large = resize(content_image, (250, 316))
    assert compute_psnr(stylize(large, style_image, size=158), stylize(resize(large, (125, 158)), style_image)) > 35
    with pytest.raises(InputError, match="limit"):
        stylize(content_image, style_image, size=60000)


def test_paths_bytes_and_pil_images_are_read_like_files(content_image, style_image, tmp_path):
    palette = Image.fromarray(content_image).quantize(64)
    Image.fromarray(style_image).save(tmp_path / "a.png")
    expected = stylize(np.asarray(palette.convert("RGB")), style_image)
    assert_array_equal(stylize(palette, tmp_path / "a.png"), expected)
    assert_array_equal(stylize([palette], encode_style((tmp_path / "a.png").read_bytes()))[0], expected)


def test_a_list_of_sizes_gives_a_list_and_an_empty_batch_is_refused(content_image, style_image):
    first, second = stylize([content_image, content_image[9:]], style_image)
    assert_array_equal(first, stylize(content_image, style_image))
    assert second.shape == content_image[9:].shape
    for batch in ([], content_image[None][:0]):
        with pytest.raises(InputError, match="empty batch"):
            stylize(batch, style_image)


def test_a_pickled_stylizer_gives_the_same_result(content_image, style_image, encoded_style):
    stylizer = Stylizer([style_image, encoded_style], mask=[LEFT, ~LEFT], strength=0.9)
    assert_array_equal(pickle.loads(pickle.dumps(stylizer))(content_image), stylizer(content_image))


def test_with_masks_leaves_the_original_stylizer_unchanged(content_image, style_image):
    stylizer = Stylizer(style_image)
    assert_array_equal(stylizer.with_masks(mask=LEFT)(content_image), stylize(content_image, style_image, mask=LEFT))
    assert_array_equal(stylizer(content_image), stylize(content_image, style_image))


@pytest.mark.parametrize(("size", "grid"), [(32, 2), (256, 32)])
@pytest.mark.parametrize("name", ["astronaut", "coffee", "rocket"])
def test_patches_of_few_cells_do_not_saturate(name, size, grid, style_image):
    result = stylize(resize(read_image(PHOTOS / f"{name}.jpg"), (size, size)), style_image, grid=(grid, grid))
    border = np.concatenate([result[:2], result[-2:], result[:, :2].swapaxes(0, 1), result[:, -2:].swapaxes(0, 1)])
    assert ((border.max(-1) < 3) | (border.min(-1) > 252)).mean() < 0.05


def test_the_color_branch_follows_the_grid_and_keeps_the_photograph(content_image, style_image):
    controls = {"branch": "color", "blend": 0, "rotate": 180}
    chroma_errors = np.diff(
        compute_quadrant_means(stylize(content_image, make_quadrants(COLORS), **controls))
    ) - np.diff(COLORS[::-1])
    assert np.abs(chroma_errors).mean() < 0.45 * np.abs(np.diff(COLORS)).mean()  # soft seams mix the quarters
    gradient = np.broadcast_to(np.linspace(0.2, 0.8, 125, dtype="f4")[:, None, None], content_image.shape)
    assert np.abs(np.diff(stylize(gradient, style_image, branch="color"), 2, axis=0)).max() < 1 / 255
    results = [stylize(content_image, style, branch="color") for style in (style_image, encode_style(style_image))]
    assert_array_equal(*results)
    assert compute_ssim(results[0], content_image) > 0.9 and abs_diff(results[0], content_image).mean() > 15


def test_a_tileable_result_has_no_step_between_opposite_edges(content_image, style_image):
    result = stylize(content_image, style_image, tileable=True, stroke=2)
    for lines in (result, result.swapaxes(0, 1)):
        assert abs_diff(lines[0], lines[-1]).mean() < 1.5 * abs_diff(lines[1:], lines[:-1]).mean()


def test_soft_seams_continue_across_the_edges_of_a_tileable_draft():
    style = make_quadrants(np.array([[200, 50, 50], [60, 170, 70], [50, 70, 190], [220, 200, 70]]))
    result = stylize(np.full((256, 256, 3), 0.5, "f4"), style, tileable=True, blend=0, precision="float32")
    for lines in (result, result.swapaxes(0, 1)):
        steps = abs_diff(np.roll(lines, 8, 0), np.roll(lines, -8, 0)).mean((1, 2))
        assert steps[0] < 1.5 * steps[128]


def test_a_flat_sky_gets_no_horizon_and_no_speckle(content_image, style_image):
    image = content_image.copy()
    image[:100] = (120, 170, 230)
    sky = stylize(image, style_image)[:56].astype(float)
    assert max(abs_diff(sky[1:], sky[:-1]).max(), abs_diff(sky[:, 1:], sky[:, :-1]).max()) < 8


def test_a_gradient_gets_no_scan_lines(content_image, style_image):
    gradient = np.broadcast_to(np.linspace(40, 130, 125).astype("u1")[:, None, None], content_image.shape)
    assert np.abs(np.diff(stylize(gradient, style_image).mean((1, 2)), 2)).mean() < 1.5


def test_one_mask_leaves_the_rest_alone_and_out_of_the_moments(content_image, style_image):
    left = np.broadcast_to(np.arange(158) < 60, content_image.shape[:2])
    result = stylize(content_image, style_image, mask=left)
    assert_array_equal(result[:, 60:], content_image[:, 60:])
    other = np.concatenate([content_image[:, :130], 255 - content_image[:, 130:]], 1)
    assert abs_diff(stylize(other, style_image, mask=left)[:, :60], result[:, :60]).max() <= 1


@pytest.mark.parametrize("kind", ["painting", "grey", "flat"])
def test_preserve_color(content_image, style_image, kind):
    style = {"painting": style_image, "grey": style_image[..., 0], "flat": np.full_like(style_image, 30)}[kind]
    result = stylize(content_image, style, preserve_color=True).astype(int)
    assert abs_diff(np.diff(result), np.diff(content_image.astype(int))).max() <= 1
    assert abs_diff(result.mean(), content_image.mean()) < 5 and (
        kind == "flat" or abs_diff(result, content_image).mean() > 3
    )


def test_wct_moves_colours_too(content_image):
    result = stylize(content_image, make_quadrants(COLORS), transform="wct", blend=0, rotate=180)
    assert abs_diff(compute_quadrant_means(result), COLORS[::-1]).mean() < 20


def test_broad_strokes_look_like_the_small_result_with_sharp_edges(content_image, style_image):
    large = resize(content_image, (500, 632)).copy()
    large[:100, :301], large[:100, 301:] = 20, 235
    result = stylize(large, style_image, stroke=4)
    assert compute_psnr(resize(result, (125, 158)), stylize(resize(large, (125, 158)), style_image)) > 28
    steps = np.diff(result[:90, 290:312].mean((0, 2)))
    assert steps.argmax() == 10 and steps.max() > 40
    assert_array_equal(stylize(large, style_image, stroke=4, strength=0), large)
    assert Stylizer(style_image).pipeline.get_working_size((4000, 6000)) == (1000, 1500)


def test_values_compile_nothing(content_image, style_image, compilations):
    stylize(content_image, [style_image, RED], weights=(1, 2), rotate=1, content_rotate=1)
    compilations.clear()
    changed = {
        "blend": 0.1,
        "strength": 0.5,
        "rotate": 33,
        "flip": "both",
        "zoom": 0.2,
        "grid": (4, 5),
        "seams": "hard",
    }
    stylize(content_image, [style_image, RED], weights=(3, 1), content_rotate=50, **changed)
    assert not compilations


def test_bfloat16_is_used_and_stays_close(content_image):
    half, full = (stylize(content_image, **CTDP, branch="color", precision=dtype) for dtype in ("bfloat16", "float32"))
    assert 40 < compute_psnr(half, full) < 70


def test_ctdp_branches_and_weights(content_image):
    every = stylize(content_image, **CTDP, branch="all")
    assert list(every) == ["color", "texture", "fusion"]
    assert abs_diff(stylize(content_image, **CTDP), every["fusion"]).max() <= 1
    assert (
        abs_diff(stylize(content_image, **CTDP, texture=0), every["color"]).mean()
        < abs_diff(every["fusion"], every["color"]).mean() / 2
    )


def test_the_guided_filter_removes_texture_and_noise_brings_it_back(content_image, rng):
    grainy = np.clip(
        ndimage.gaussian_filter(content_image, (6, 6, 0)) + rng.normal(0, 4, content_image.shape), 0, 255
    ).astype("u1")

    def paint(**controls):
        return stylize(grainy, **CTDP, branch="color", **controls).astype(float)

    def roughness(**controls):
        return np.abs(np.diff(paint(**controls), axis=0)).mean()

    assert roughness(smooth=True) < roughness()
    assert (
        roughness(smooth=True) < roughness(smooth=True, noise=1, noise_channels=[0]) < roughness(smooth=True, noise=1)
    )
    assert_array_equal(paint(smooth=True, noise=1), paint(smooth=True, noise=1))
    assert abs_diff(paint(smooth=True, noise=1), paint(smooth=True, noise=1, seed=1)).mean() > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blend": 1.5}, r"^blend must be in \[0, 1\], got 1.5$"),
        ({"rotate": float("nan")}, "rotate must be a finite number"),
        ({"weights": (1e308,)}, "weights must be at most"),
        ({"grid": 3}, "grid takes 2 values"),
        ({"transform": "ica"}, "must be one of adain, wct"),
        ({"noise": 1}, "noise does not apply to a lite"),
        ({"colour": 1}, "no control named"),
        ({"weights": (1, 2)}, "one value for each"),
        ({"transform": "wct", "seams": "soft"}, "wct takes no"),
        ({"stroke": 0.5}, "stroke must be at least 1 for a draft"),
        ({"branch": "texture"}, "branch must be color or fusion"),
        ({"detail_mask": LEFT}, "detail_mask needs quality"),
        (CTDP, "style does not apply"),
    ],
)
def test_a_control_that_cannot_be_honoured_is_an_error(content_image, options, message):
    with pytest.raises(InputError, match=message):
        stylize(content_image, content_image, **options)


def test_floats_on_the_wrong_scale_are_refused(content_image, style_image):
    with pytest.raises(InputError, match=r"must lie in \[0, 1\]"):
        stylize(content_image.astype(float), style_image, model=load_model())
