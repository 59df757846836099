"""`stylize`, as users run it, against the bare networks around the float64 equations."""

import jax
import numpy as np
import pytest

from jaxstyle import load_model, stylize
from jaxstyle.io.arrays import resize
from tests import reference
from tests.helpers import DATA, abs_diff

encode = jax.jit(lambda model, picture: model.encode(picture))
decode = jax.jit(lambda model, features: model.decode(features))


def padded(content_image, border):
    return np.pad(content_image / np.float32(255), [(border, border), (border, border), (0, 0)], "symmetric")


@pytest.mark.parametrize(("grid", "blend"), [((2, 2), 0.5), ((3, 1), 0.0)])
def test_lite_is_the_papers_equations_between_its_encoder_and_decoder(content_image, style_image, grid, blend):
    model, content_image = load_model("lite"), resize(content_image, (128, 160))
    style_image = resize(style_image, (512, 512)).copy()
    # Every pure hue, so that the limit on chroma has nothing to do.
    style_image[:8, :64] = np.repeat(list(np.ndindex(2, 2, 2)), 8, 0) * 255
    restyled = []
    for x, style, stride in zip(
        encode(model, padded(content_image, 32)), encode(model, padded(style_image, 32)), (4, 8), strict=True
    ):
        x, style = (np.asarray(y)[32 // stride : -32 // stride, 32 // stride : -32 // stride] for y in (x, style))
        inner = reference.patchwise(reference.adain, x, style, grid, blend)
        restyled.append(np.pad(inner.astype("f4"), [(32 // stride,), (32 // stride,), (0,)], "symmetric"))
    expected = np.clip(decode(model, tuple(restyled)), 0, 1) * 255
    result = stylize(content_image, style_image, grid=grid, blend=blend, seams="hard", precision="float32")
    assert abs_diff(result, expected[32:-32, 32:-32]).max() < 0.6 and result.std() > 20


def test_ctdp_is_its_bare_network_on_the_reflected_photo(content_image):
    model, content_image = (
        load_model(DATA / "released/ctdp-starry_night.safetensors"),
        resize(content_image, (128, 160)),
    )
    x = content_image / 255
    standardized = ((padded(content_image, 64) - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 0.01)).astype("f4")
    expected = jax.jit(lambda model, x: model.branches(x, texture=0.7))(model, standardized)
    for branch, result in stylize(content_image, model=model, branch="all", texture=0.7, precision="float32").items():
        assert abs_diff(result, np.clip(expected[branch], 0, 1)[64:-64, 64:-64] * 255).max() < 0.6
