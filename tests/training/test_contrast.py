import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from jaxstyle.training import contrast


@pytest.fixture
def content(rng):
    """Flat on the left, and textured on the right."""
    grey = 0.5 + rng.uniform(-0.4, 0.4, (1, 16, 48, 1)).repeat(4, 1).repeat(4, 2) * (np.arange(192) >= 96)[:, None]
    return grey.repeat(3, -1).astype(np.float32)


def make_stripes(amplitude, period=12):
    return np.broadcast_to(amplitude * np.sin(np.arange(192) * 2 * np.pi / period)[:, None], (1, 64, 192, 3))


def test_flatness_is_the_fraction_of_the_contrast_that_is_missing():
    min_contrast = contrast.compute_stroke_contrast(make_stripes(0.1)).mean()
    compute_loss = jax.jit(lambda images: contrast.compute_flatness_loss(0.5 + images, min_contrast))
    losses = [compute_loss(make_stripes(amplitude)) for amplitude in (0, 0.025, 0.2)]
    assert losses == pytest.approx([1, 0.75, 0], abs=0.01)
    assert compute_loss(make_stripes(0.1, period=190)) > 0.9  # a gradient is no stroke


def test_flat_weights_select_the_flat_half(content):
    weights = jax.jit(contrast.compute_flat_weights)(content)
    assert weights[:, :, :32].min() > 0.99 and weights[:, :, 56:].max() < 0.01


def test_the_detail_loss_permits_strokes_only_where_the_content_is_flat(content):
    compute_loss, stripes = jax.jit(contrast.compute_detail_loss), make_stripes(0.2)
    assert compute_loss(content + stripes * (np.arange(192) < 80)[:, None], content) < 1e-3
    assert compute_loss(content + stripes, content) > 0.1
    assert compute_loss(gaussian_filter(content, (0, 3, 3, 0)), content) > 0.5
    assert compute_loss(1 - content, content) > 1.8
