import jax
import numpy as np
import pytest

from examples.augment import train
from jaxstyle import InputError, encode_style, load_model, render, stylize
from jaxstyle.io.arrays import resize
from tests.helpers import abs_diff

EXACT = {"precision": "float32"}


def test_agrees_with_stylize_under_jit_with_traced_controls(content_image, style_image):
    controls = {"blend": 0.2, "rotate": 40.0, "strength": 0.9, "translate": (0.1, 0.0)}
    style_image = resize(style_image, (600, 700))
    paint = jax.jit(lambda model, x, y, traced: render(model, x, y, grid=(3, 2), **EXACT, **traced))
    result = paint(load_model(), np.stack([content_image, content_image[::-1]]), style_image, controls)
    assert result.dtype == np.uint8 and result.shape == (2, *content_image.shape)
    errors = abs_diff(result[1], stylize(content_image[::-1], style_image, grid=(3, 2), **EXACT, **controls))
    assert errors.max() <= 3 and errors.mean() < 0.2


def test_agrees_with_stylize_on_alpha_masks_and_encoded_styles(content_image, style_image):
    styles = [encode_style(style_image, rotate=angle, **EXACT) for angle in (0, 180)]
    left = np.broadcast_to(np.arange(158) < 70, (125, 158))
    picture = np.dstack([content_image / 255, np.tri(125, 158, 60)]).astype("f4")
    options = {"mask": [left, ~left], "weights": (1, 0.5), **EXACT}
    result = jax.jit(lambda styles: render("lite", picture, styles, **options))(styles)
    assert abs_diff(result, stylize(picture, styles, **options)).max() < 1 / 255


def test_ctdp_on_a_tiny_grey_picture(content_image):
    grey, options = content_image[:5, :9, 0], {"model": "ctdp-udnie", "branch": "color", "noise": 0.3, **EXACT}
    assert abs_diff(render(content=grey, **options), stylize(grey, **options)).max() <= 1


def test_grad_and_jvp_match_finite_differences_under_vmap(content_image, style_image, rng):
    style, x = encode_style(style_image), 0.1 + resize(content_image, (20, 27)) / np.float32(320)
    direction, seen = rng.normal(size=(2, *x.shape)).astype("f4")

    def paint(x):
        return render("lite", x, style, **EXACT)

    ahead, behind = jax.vmap(paint)(np.stack([x + 5e-5 * direction, x - 5e-5 * direction]))
    slopes = jax.jvp(paint, (x,), (direction,))[1]
    assert abs_diff(slopes, (ahead - behind) / 1e-4).mean() < 0.05 * np.abs(slopes).mean()
    gradient = jax.grad(lambda x: (paint(x) * seen).sum())(x)
    assert float((gradient * direction).sum()) == pytest.approx(float((slopes * seen).sum()), abs=0.05)


def test_an_integer_mask_of_0_and_1_selects_as_a_boolean_one(content_image):
    mask, options = np.arange(9) < np.arange(5)[:, None], {"model": "ctdp-udnie", "branch": "color"}
    results = [
        render(content=content_image[:5, :9], mask=x, **options)
        for x in (mask, mask.astype("u1"), mask * np.uint8(255))
    ]
    assert abs_diff(results[0], content_image[:5, :9]).max() > 10 and abs_diff(results[1:], results[0]).max() == 0


def test_refinement_under_jit_and_vmap_with_stacked_styles_agrees_with_stylize(content_image, style_image):
    content, styles = resize(content_image, (72, 80)), [style_image, resize(style_image[:, :, ::-1], (150, 300))]
    stacked = jax.tree.map(lambda *x: np.stack(x), *(encode_style(style, **EXACT) for style in styles))

    def refine(style, seed, abstraction):
        return render("lite", content, style, quality="good", seed=seed, abstraction=abstraction, **EXACT)

    results = jax.jit(jax.vmap(refine))(stacked, np.array([3, 4]), np.array([0.5, 0.1]))
    for result, style, seed, abstraction in zip(results, styles, (3, 4), (0.5, 0.1), strict=True):
        expected = stylize(content, style, quality="good", seed=seed, abstraction=abstraction, **EXACT)
        assert abs_diff(result, expected).mean() < 0.5 * abs_diff(stylize(content, style), expected).mean()


@pytest.mark.parametrize("size", [(40, 48), (480, 700)])
def test_an_encoded_style_keeps_the_pixels_that_refinement_sees(rng, size):
    pixels = rng.integers(0, 256, (*size, 3), "u1")
    np.testing.assert_array_equal(encode_style(pixels).image[: size[0], : size[1], :3], pixels)


def test_encode_style_can_be_traced(style_image):
    small = resize(style_image, (40, 48))
    stacked = jax.jit(jax.vmap(lambda angle: encode_style(small, rotate=angle, **EXACT)))(np.float32([0, 90]))
    expected = encode_style(small, rotate=90, **EXACT)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x[1], y, atol=0.01), stacked.style, expected.style)


def test_what_it_cannot_honour_is_an_error(content_image):
    with pytest.raises(InputError, match="not of render"):
        render("lite", content_image, content_image, tile=64)
    with pytest.raises(InputError, match="cannot be traced"):
        jax.jit(lambda seed: render("lite", content_image, content_image, seed=seed))(1)
    with pytest.raises(InputError, match="vmap"):
        jax.jit(lambda blend: render("lite", content_image, content_image, blend=blend))(np.ones(3))


def test_the_augmentation_example_learns():
    losses = train(step_count=25, size=16)
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])
