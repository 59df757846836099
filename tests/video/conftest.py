import numpy as np
import pytest


@pytest.fixture
def add_noise(rng):
    def add(image, deviation=3):
        return np.clip(image + rng.normal(0, deviation, image.shape), 0, 255).round().astype(np.uint8)

    return add
