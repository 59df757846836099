"""A transform and a model from outside the package, as docs/architecture.md describes them."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxstyle
from jaxstyle.io.arrays import resize
from tests import reference
from tests.helpers import abs_diff


def brightest(features, layout, weights):
    inside = layout.rows.member[:, None, :, None] * layout.cols.member[None, :, None, :]
    return (features[:, None, None] * inside[..., None]).max((3, 4))


def match_brightest(features, content, style, layout, mix):
    return features * (style / content)[0][layout.rows.lower][:, layout.cols.lower]


jaxstyle.register_transform(
    "peak", jaxstyle.Transform(brightest, lambda x, axis: x.max(axis, keepdims=True), match_brightest)
)


@jaxstyle.register_model
class Pixels(jaxstyle.AdaINModel):
    """Its features are the picture itself."""

    kind, border, reach = "pixels", 8, 8

    def __init__(self, rngs):
        self.gain = nnx.Param(jnp.ones(3))

    def decode(self, features):
        return features[0] * self.gain.get_value()


@pytest.mark.parametrize("transform", ["adain", "peak"])
def test_both_work_through_stylize_and_tiling(transform, content_image, style_image, tmp_path):
    jaxstyle.save_model(tmp_path / "m.safetensors", Pixels(None))
    grey, style = content_image[..., [1] * 3] / 255, resize(style_image[..., [1] * 3] // 2, (512, 512)) / 255
    formula = {"adain": reference.adain, "peak": lambda x, y: x * y.max() / x.max()}[transform]
    expected = np.clip(reference.patchwise(formula, grey, style, (2, 3), 0), 0, 1)
    options = {"model": tmp_path / "m.safetensors", "transform": transform, "grid": (2, 3), "blend": 0, "seams": "hard"}
    for tile in (0, 48):
        assert abs_diff(jaxstyle.stylize(grey, style, tile=tile, **options), expected).max() < 1e-3


def test_render_uses_the_transform_that_a_name_has_now():
    image, results = np.full((8, 8, 3), 0.5, "f4"), []
    for value in (0.25, 0.75):
        fill = jaxstyle.Transform(brightest, lambda x, axis: x, lambda x, *_, value=value: jnp.full_like(x, value))
        jaxstyle.register_transform("fill", fill)
        results.append(jaxstyle.render(Pixels(None), image, image, transform="fill", grid=(1, 1)).mean())
    assert results == pytest.approx([0.25, 0.75], abs=1e-3)


def test_a_style_encoded_by_a_model_with_other_weights_is_refused():
    image, other = np.full((8, 8, 3), 0.5, "f4"), Pixels(None)
    other.gain.set_value(jnp.full(3, 2.0))
    with pytest.raises(jaxstyle.InputError, match="encoded by another model"):
        jaxstyle.stylize(image, jaxstyle.encode_style(image, model=Pixels(None)), model=other)
