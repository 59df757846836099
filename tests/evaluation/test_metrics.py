import numpy as np
from pytest import approx
from skimage.metrics import structural_similarity

from jaxstyle.evaluation import metrics
from tests import reference


def test_ssim_sees_structure_and_not_brightness_or_contrast(content_image):
    assert (
        metrics.compute_ssim(content_image // 2 + 40, content_image) > 0.99
        and metrics.compute_ssim(content_image[::-1], content_image) < 0.2
    )


def test_ssim_matches_scikit_image(content_image):
    grey = content_image[..., 1]
    shifted = np.roll(grey, 1, 0)
    expected = structural_similarity(shifted, grey)
    assert metrics.compute_ssim(np.dstack([shifted] * 3), np.dstack([grey] * 3)) == approx(expected, abs=1e-4)


def test_patch_distances_and_divergence(content_image, style_image):
    slices = zip(reference.cuts(content_image.shape, (2, 2)), reference.cuts(style_image.shape, (2, 2)), strict=True)
    pairs = [(content_image[a][..., c], style_image[b][..., c]) for a, b in slices for c in range(3)]
    expected = np.mean([[abs(x.mean() - y.mean()), abs(x.std() - y.std())] for x, y in pairs], 0)
    assert np.array(metrics.compute_moment_distances(content_image, style_image)) == approx(expected, 1e-4)
    black, half = np.zeros((8, 8, 3), "u1"), np.tile(np.uint8([[0], [255]]), (8, 4, 3))
    assert metrics.compute_jensen_shannon(black, black + 255) == approx(1)
    assert metrics.compute_jensen_shannon(black, half) == approx(1.5 - 0.75 * np.log2(3))


def test_border_steps_find_a_seam():
    image = np.zeros((128, 128, 3), "u1")
    image[64:] = 100
    assert metrics.compute_border_steps(image) == (50, 0)
