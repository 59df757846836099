import numpy as np
import pytest

from jaxstyle import InputError, load_model, save_model, stylize
from jaxstyle.models.ctdp import CTDP
from tests.helpers import DATA, abs_diff


def test_a_flat_picture_grows_seeded_strokes_except_in_the_colour_branch(content_image):
    flat = np.full_like(content_image, 200)
    first, again, other = (stylize(flat, model="ctdp-starry_night", branch="all", seed=seed) for seed in (1, 1, 2))
    for branch in ("texture", "fusion"):
        assert first[branch].std((0, 1)).min() > 4 and abs_diff(first[branch], other[branch]).mean() > 4
        np.testing.assert_array_equal(first[branch], again[branch])
    assert np.ptp(first["color"], (0, 1)).max() <= 1


def test_the_deviation_is_a_setting_that_older_files_lack(tmp_path):
    model = load_model(DATA / "released" / "ctdp-starry_night.safetensors")
    assert model.input_noise == 0
    model.input_noise = 0.25
    save_model(tmp_path / "a.safetensors", model)
    assert load_model(tmp_path / "a.safetensors").input_noise == 0.25
    with pytest.raises(InputError, match="input_noise"):
        CTDP(None, input_noise=float("nan"))
