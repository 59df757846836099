import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

from jaxstyle.io.arrays import resize
from jaxstyle.runtime import programs
from jaxstyle.runtime.rasters import Tile, download, to_raster
from jaxstyle.runtime.tiling import Tiler
from tests.helpers import abs_diff

TILERS = [Tiler(), Tiler((32, 48), is_fused=False), Tiler((128, 128))]


@given(st.integers(1, 30), st.integers(-40, 29), st.booleans())
def test_a_window_is_a_part_of_the_padded_image(length, start, wrap):
    image = np.arange(length * 2, dtype="f4").reshape(length, 2, 1)
    expected = np.pad(image, [(60, 60), (0, 0), (0, 0)], "wrap" if wrap else "symmetric")[60 + start : 80 + start]
    assert_allclose(Tile((start, 0), (20, 2), (length, 2), wrap).read(to_raster(image)), expected)


@given(st.tuples(st.integers(1, 900), st.integers(1, 900)), st.sampled_from(TILERS))
def test_tiles_cover_each_pixel_once(size, tiler):
    counts = np.zeros(size, int)
    for (top, left), (height, width), *_ in tiler.split(size):
        counts[top : top + height, left : left + width] += 1
        assert height % 8 == width % 8 == 0
    assert (counts == 1).all()


@pytest.mark.parametrize("tiler", TILERS[:2])
@pytest.mark.parametrize("size", [(131, 70), (40, 30), (13, 300)])
def test_resize_agrees_with_pillow_away_from_the_edges(size, tiler, rng):
    image = ndimage.gaussian_filter(rng.random((100, 90, 3)), (1, 1, 0)).astype("f4")
    result = download(tiler.resize(to_raster(image), size))
    assert result.shape == (*size, 3) and abs_diff(result, resize(image, size))[2:-2, 5:-5].max() < 3e-3


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of memory mappings")
def test_the_programs_of_old_shapes_are_freed(monkeypatch):
    monkeypatch.setattr(programs, "_MAX_PROGRAMS", 10)
    blur, mapping_counts = programs.bounded_jit(lambda x: x[1:] + x[:-1]), []
    for first in (2, 32):
        for length in range(first, first + 30):
            blur(np.zeros(length, "f4"))
        gc.collect()
        mapping_counts.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert mapping_counts[1] - mapping_counts[0] < 30
