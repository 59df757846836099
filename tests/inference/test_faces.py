import numpy as np
import pytest
from PIL import Image

from jaxstyle import read_image
from jaxstyle.assets import EXAMPLE_PHOTO, PHOTOS
from jaxstyle.inference.faces import detect_faces, run_network

PORTRAIT = read_image(EXAMPLE_PHOTO)
NOSE = np.array([125, 224])


def test_network_matches_values_from_litert():
    logits, boxes = run_network(np.asarray(Image.fromarray(PORTRAIT).resize((192, 192)), np.float32) / 127.5 - 1)
    assert (logits[11, 21], logits.mean()) == pytest.approx((2.25649, -11.4159), abs=1e-3)
    assert boxes[11, 21] == pytest.approx([-1.60307, -1.38052, 39.6844, 39.68084], abs=1e-3)


@pytest.mark.parametrize(
    ("image", "expected_centres"),
    [
        (PORTRAIT, [NOSE]),
        (PORTRAIT[45:205, 144:304].repeat(9, 0).repeat(9, 1), [(NOSE - (45, 144)) * 9]),
        (np.hstack([PORTRAIT[:301], PORTRAIT[:301]]), [NOSE, np.add(NOSE, (0, 512))]),
    ],
    ids=["portrait", "close-up", "two faces"],
)
def test_each_face_gets_one_box(image, expected_centres):
    boxes = detect_faces(image)
    assert boxes.shape == (len(expected_centres), 4) and boxes.dtype == np.float32
    boxes = boxes[boxes[:, 1].argsort()]
    assert (np.abs(boxes[:, :2] + boxes[:, 2:] / 2 - expected_centres) < 0.15 * boxes[:, 2:]).all()


def test_images_without_a_face_give_no_box():
    for image in (read_image(PHOTOS / "coffee.jpg"), PORTRAIT[:1, :1], np.zeros((1, 5000, 3), np.uint8)):
        assert detect_faces(image).shape == (0, 4)
