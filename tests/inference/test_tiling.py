import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxstyle import Stylizer
from jaxstyle.inference import draft
from jaxstyle.inference.devices import choose_tile_shape
from jaxstyle.io.arrays import resize
from tests.helpers import abs_diff


def test_a_result_does_not_depend_on_the_sizes_before_it(content_image):
    options = {"model": "ctdp-udnie", "precision": "bfloat16", "branch": "color"}
    stylizer, image = Stylizer(**options), resize(content_image, (203, 261))
    stylizer(content_image)
    assert_array_equal(stylizer(image), Stylizer(**options)(image))


def test_any_number_of_sizes_needs_few_tile_shapes(style_image, rng):
    network = Stylizer(style_image).pipeline.network
    assert len({choose_tile_shape(network, size) for size in rng.integers(1, 5000, (500, 2)).tolist()}) <= 12


def test_features_that_are_not_kept_are_computed_again(content_image, style_image, monkeypatch):
    stylizer = Stylizer(style_image, tile=64, precision="float32")
    expected = stylizer(content_image)
    monkeypatch.setattr(draft, "_MAX_KEPT_PIXELS", 0)
    assert abs_diff(stylizer(content_image), expected).max() <= 1


@pytest.mark.parametrize("case", ["lite", "wct with alpha", "ctdp"])
def test_tiled_equals_untiled(content_image, style_image, case, rng):
    mask, image, style = rng.random((4, 5)), content_image[:100], resize(style_image, (64, 64))
    options = {
        "lite": {"style": [style] * 2, "mask": [mask, 1 - mask], "grid": (3, 5), "preserve_color": True},
        "wct with alpha": {"style": style, "transform": "wct", "grid": (2, 1)},
        "ctdp": {"model": "ctdp-udnie", "smooth": True, "noise": 0.5, "branch": "all"},
    }[case]
    if "alpha" in case:
        image = np.dstack([image, resize(np.uint8(mask[..., None] > 0.3) * 255, image.shape[:2])])
    results, fractions = [], []
    for tile in (0, 64):
        fractions.clear()
        result = Stylizer(**options, tile=tile, precision="float32")(
            image, progress=lambda x, n: fractions.append(x / n)
        )
        results.append(list(result.values()) if case == "ctdp" else result)
    assert fractions == sorted(fractions) and len(set(fractions)) > 8 and fractions[-1] == 1
    assert abs_diff(*results).max() <= 1 and np.std(results) > 5
