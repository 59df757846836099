from functools import partial

import numpy as np
import pytest

from jaxstyle import InputError, write_image
from jaxstyle.assets import PHOTOS
from jaxstyle.training.data import ImageSource, augment_content, create_stream, prefetch_batches
from tests.helpers import run_python


def test_a_batch_depends_on_its_step_alone_and_hosts_share_it():
    augment = partial(augment_content, size=32, short_side=64, strong=True)

    def load(steps, *host):
        streams = {"x": create_stream(ImageSource(PHOTOS), augment, seed=1)}
        return np.stack([batch["x"] for batch in prefetch_batches(streams, 4, steps, *host)])

    whole = load(range(5))
    assert whole.shape == (5, 4, 32, 32, 3) and 0 <= whole.min() < whole.max() <= 1
    assert len(np.unique(whole.sum((2, 3, 4)))) == 20
    np.testing.assert_array_equal(load(range(3, 5), 1, 2), whole[3:, 2:])


def test_unreadable_files_are_skipped_and_counted(tmp_path, content_image):
    (tmp_path / "a.jpg").write_text("oops")
    with pytest.raises(InputError, match="no readable image"):
        ImageSource(tmp_path)
    (tmp_path / "nested").mkdir()
    write_image(tmp_path / "nested" / "b.png", content_image)
    images = ImageSource(tmp_path)
    np.testing.assert_array_equal([images[0], images[1]], [content_image, content_image])
    assert list(images.errors) == [tmp_path / "a.jpg"]


def test_a_prepared_tfds_data_set(tmp_path, monkeypatch, content_image):
    pytest.importorskip("array_record", reason="TFDS reads without TensorFlow on Linux and macOS only")
    write_image(tmp_path / "a.png", content_image)
    script = f"""
import tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True

class Coco(tfds.core.GeneratorBasedBuilder):
    VERSION, code_path = "1.1.0", None
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name="2017")]

    def _info(self):
        objects = tfds.features.Sequence(dict(bbox=tfds.features.BBoxFeature()))  # as in COCO
        features = dict(image=tfds.features.Image(), name=tfds.features.Text(), objects=objects)
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, downloads):
        return dict(train=self._generate_examples())

    def _generate_examples(self):
        box = dict(bbox=tfds.features.BBox(0.0, 0.0, 1.0, 1.0))
        return ((n, dict(image={str(tmp_path / "a.png")!r}, name="a", objects=[box] * n)) for n in range(3))

Coco(data_dir={str(tmp_path)!r}, file_format="array_record").download_and_prepare()
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    images = ImageSource("tfds:coco/2017")  # TFDS has code for this name, which imports TensorFlow
    assert len(images) == 3
    np.testing.assert_array_equal([images[n] for n in range(3)], [content_image] * 3)
    with pytest.raises(InputError, match="tfds:absent"):
        ImageSource("tfds:absent")
