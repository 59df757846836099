import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from jaxstyle import InputError, Stylizer, encode_style, stylize
from jaxstyle.controls import Controls
from jaxstyle.evaluation.metrics import compute_border_steps, compute_colorfulness
from jaxstyle.inference import pipeline
from jaxstyle.io.arrays import resize
from jaxstyle.refinement import level, schedule
from jaxstyle.refinement.schedule import get_base_size, plan_levels
from tests.helpers import abs_diff, compute_quadrant_means, make_quadrants

GOOD = {"quality": "good"}
COLORS = np.array([[200, 50, 50], [60, 170, 70], [50, 70, 190], [220, 200, 70]])
FLAT = np.full((125, 158, 3), 128, "u1")
COLUMNS = np.broadcast_to(np.arange(158), (125, 158))


def draw_streaks(is_vertical, tint=(0.5, 0.7, 1)):
    """Returns a style whose only brushwork is lines in one direction."""
    noise = np.random.default_rng(0).normal(size=(200, 200))
    lines = ndimage.gaussian_filter(noise, (12, 1) if is_vertical else (1, 12))
    return np.clip((128 + 45 * lines / lines.std())[..., None] * tint, 0, 255).astype("u1")


def measure_verticality(image):
    """Returns more than 1 where the strokes run down, and less where they run across."""
    down, across = (np.abs(np.diff(image.mean(-1), axis=axis)).mean() for axis in (0, 1))
    return across / down


def correlate(first, second):
    return np.corrcoef(first.mean(-1).ravel(), second.mean(-1).ravel())[0, 1]


@pytest.fixture(scope="module")
def refined(content_image, style_image):
    return stylize(content_image, style_image, **GOOD)


def test_strokes_run_as_the_styles_do_and_rotate_with_it():
    assert measure_verticality(stylize(FLAT, draw_streaks(True), **GOOD)) > 2.5
    assert measure_verticality(stylize(FLAT, encode_style(draw_streaks(True), rotate=90), **GOOD)) < 0.4


def test_the_drafts_layout_and_hard_seams_stay(content_image):
    controls = {"blend": 0, "rotate": 180, "seams": "hard"}
    draft, good = (
        stylize(content_image, make_quadrants(COLORS), quality=quality, **controls) for quality in ("draft", "good")
    )
    distances = [abs_diff(compute_quadrant_means(x), COLORS[::-1]).mean() for x in (draft, good)]
    assert distances[1] < distances[0] + 1 and abs_diff(draft, good).mean() > 3
    soft = stylize(content_image, make_quadrants(COLORS), **controls | GOOD | {"seams": "soft"})
    assert compute_border_steps(good)[0] > 1.3 * compute_border_steps(soft)[0]


def test_the_seed_decides_the_result(content_image, style_image, refined):
    assert_array_equal(stylize(content_image, style_image, **GOOD), refined)
    assert abs_diff(stylize(content_image, style_image, seed=1, **GOOD), refined).mean() > 6


def test_abstraction_dissolves_the_content_outside_the_detail_mask(content_image, style_image, refined):
    low, high = (stylize(content_image, style_image, abstraction=value, **GOOD) for value in (0, 1))
    assert (
        correlate(low, content_image) > correlate(refined, content_image) + 0.03 > correlate(high, content_image) + 0.1
    )
    masked = stylize(content_image, style_image, abstraction=1, detail_mask=COLUMNS >= 80, **GOOD)
    assert correlate(masked[:, 90:], content_image[:, 90:]) > correlate(refined[:, 90:], content_image[:, 90:])
    assert correlate(masked[:, :70], content_image[:, :70]) < correlate(low[:, :70], content_image[:, :70]) - 0.1


def test_stroke_sets_the_width_of_the_strokes():
    def measure_width(stroke):
        lines = stylize(FLAT, draw_streaks(True).repeat(3, 0).repeat(3, 1), stroke=stroke, **GOOD).mean(-1)
        return lines.std() / np.diff(lines, axis=1).std()

    assert measure_width(2.5) > 1.3 * measure_width(1)


def test_each_region_has_its_own_style_and_the_rest_is_untouched():
    masks = [COLUMNS < 70, (COLUMNS >= 70) & (COLUMNS < 140)]
    result = stylize(FLAT, [draw_streaks(True), draw_streaks(False, (1, 1, 1))], mask=masks, **GOOD)
    assert measure_verticality(result[:, :60]) > 1.6 and measure_verticality(result[:, 80:135]) < 0.85
    assert compute_colorfulness(result[:, 70:]) < 1 < 20 < compute_colorfulness(result[:, :70])
    assert_array_equal(result[:, 140:], FLAT[:, 140:])


def test_weights_and_style_masks_choose_the_brushwork():
    styles = [draw_streaks(True), draw_streaks(False)]
    assert measure_verticality(stylize(FLAT, styles, weights=(1, 9), **GOOD)) < 0.7
    assert measure_verticality(stylize(FLAT, np.hstack(styles), style_mask=np.arange(10)[None] < 4, **GOOD)) > 2


def test_hidden_colours_and_a_strength_of_0(content_image, style_image):
    assert_array_equal(stylize(content_image, style_image, strength=0, **GOOD), content_image)
    alpha = np.tri(125, 158, 40, "u1")[..., None] * 255
    black, green = (
        np.dstack([np.where(alpha, content_image, np.uint8(hidden)), alpha]) for hidden in ([0, 0, 0], [0, 255, 0])
    )
    stylizer = Stylizer(style_image, mask=COLUMNS < 100, preserve_color=True, **GOOD)
    assert_array_equal(result := stylizer(black), stylizer(green))
    assert_array_equal(result[..., 3:], alpha)


def test_preserve_color_gives_the_styles_strokes_in_the_contents_colours():
    content = resize(make_quadrants(COLORS), (125, 158))
    result = stylize(content, draw_streaks(True), preserve_color=True, **GOOD)
    assert abs_diff(compute_quadrant_means(result), COLORS).mean() < 8 and measure_verticality(result) > 1.5


def test_blank_content_stays_bare_paper_only_under_a_style_that_has_some(content_image):
    content, sketch = np.where(COLUMNS[..., None] < 70, content_image, np.uint8(250)), draw_streaks(True, (1, 1, 1))
    assert stylize(content, sketch, **GOOD)[:, 100:].std() > 8
    sketch[:, 100:] = (240, 232, 215)
    assert abs_diff(stylize(content, sketch, **GOOD)[:, 100:], (240, 232, 215)).max() < 4


def test_strokes_continue_across_the_edges_of_a_tileable_result(style_image):
    def measure_edge_step(lines):
        steps = abs_diff(lines, np.roll(lines, 1, 0)).mean((1, 2))
        return steps[0] / max(*steps[1:5], *steps[-4:])

    # One ratio varies by 0.2 with rounding. Without `tileable` their mean is 2.
    results = [stylize(FLAT, style_image, tileable=True, seed=seed, **GOOD) for seed in range(3)]
    assert np.mean([measure_edge_step(x.swapaxes(0, axis)) for x in results for axis in (0, 1)]) < 1.2


@pytest.mark.parametrize("size", [(1, 1), (125, 158)])
def test_flat_content_and_a_one_pixel_style_give_that_colour(size):
    result = stylize(np.full((*size, 3), 0.3, "f4"), np.uint8([[[200, 40, 40]]]), **GOOD)
    assert result.shape == (*size, 3) and abs_diff(result * 255, [200, 40, 40]).mean() < 25


def test_float_content_gives_more_than_8_bits(content_image, style_image):
    assert len(np.unique(stylize(content_image / np.float32(255), style_image, **GOOD))) > 10_000


def test_callbacks_see_the_steps_and_can_cancel(content_image, style_image, refined):
    stylizer, fractions, images = Stylizer(style_image, **GOOD), [], []
    stylizer(content_image, progress=lambda done, total: fractions.append(done / total), watch=images.append)
    assert fractions == sorted(fractions) and fractions[-1] == 1 and len(set(fractions)) > 3
    assert_array_equal(images[-1], refined)
    assert abs_diff(images[0], refined).mean() > 5
    with pytest.raises(ZeroDivisionError):
        stylizer(content_image, progress=lambda done, total: 1 / (done < total / 2))


def test_a_warm_refinement_transfers_nothing_to_the_host(content_image, style_image, monkeypatch):
    """A transfer guard lets a CPU's arrays pass, so every conversion of an array to the host is counted too."""
    stylizer, transfer_counts, transfers = Stylizer(style_image, **GOOD), [], []
    stylizer(content_image)
    array_type, as_array, refine = type(jax.numpy.zeros(1)), np.asarray, pipeline.Pipeline.refine
    get_value = array_type._value.fget
    monkeypatch.setattr(array_type, "_value", property(lambda x: transfers.append(x.shape) or get_value(x)))
    monkeypatch.setattr(
        np,
        "asarray",
        lambda x, *a, **k: (isinstance(x, array_type) and transfers.append(x.shape)) or as_array(x, *a, **k),
    )

    def count_transfers(self, tiler, working, guidance, hooks):
        transfers.clear()
        with jax.transfer_guard_device_to_host("allow" if hooks.watch else "disallow"):
            result = refine(self, tiler, working, guidance, hooks)
        transfer_counts.append(len(transfers))
        return result

    monkeypatch.setattr(pipeline.Pipeline, "refine", count_transfers)
    stylizer(content_image)
    stylizer(content_image, watch=lambda image: None)
    assert transfer_counts[0] == 0 < transfer_counts[1]


def test_a_similar_size_and_other_values_compile_nothing(content_image, style_image, refined, compilations):
    stylize(content_image[:-3, :-2], style_image, abstraction=0.8, seed=5, blend=0.1, grid=(3, 4), seams="hard", **GOOD)
    assert not compilations


@pytest.mark.parametrize("layer_count", [2, 3])
def test_blocks_leave_no_seam(monkeypatch, layer_count):
    monkeypatch.setattr(schedule, "_FINE", schedule._FINE._replace(layer_count=layer_count))
    monkeypatch.setattr(level, "_MAX_SINGLE_BLOCK_SIZE", 128)
    monkeypatch.setattr(level, "_MAX_BLOCK_SIZE", 128)
    result = stylize(resize(FLAT, (190, 96)), draw_streaks(True), **GOOD)
    steps = np.abs(np.diff(result.astype(float), axis=0)).mean((1, 2))[4:-4]
    assert measure_verticality(result) > 2.5 and steps.max() < 2 * np.median(steps)


@pytest.mark.parametrize("stroke", [0.25, 1, 64])
@pytest.mark.parametrize("size", [(3000, 4000), (1203, 1801), (400, 90000), (30, 20)])
def test_levels_grow_to_the_final_size(size, stroke):
    assert np.prod(get_base_size(size)) == pytest.approx(min(np.prod(size), 512**2), rel=0.02)
    sizes = [level.size for level in plan_levels(size, Controls(quality="good", stroke=stroke))]
    assert sizes[-1] == size and sizes == sorted(sizes)


def test_the_base_size_is_its_own_base_size(rng):
    for size in rng.integers(1, 5000, (300, 2)).tolist():
        assert get_base_size(base_size := get_base_size(tuple(size))) == base_size


def test_what_cannot_be_refined_is_refused(content_image):
    with pytest.raises(InputError, match="needs a style"):
        stylize(content_image, model="ctdp-udnie", **GOOD)
    with pytest.raises(InputError, match="abstraction needs quality"):
        stylize(content_image, content_image, abstraction=1)
