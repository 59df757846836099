import jax
import numpy as np
import safetensors.numpy

from jaxstyle.assets import NARROW_VGG
from jaxstyle.training.config import load_config
from jaxstyle.training.data import get_batch
from jaxstyle.training.distill import DistillTask
from jaxstyle.training.pruning import select_channels


def test_each_chosen_channel_is_the_best_by_least_squares(rng):
    x, importance = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 9)), rng.uniform(0, 3, 9)
    x -= x.mean(0)

    def unexplained(kept):
        return importance @ ((x - x[:, kept] @ np.linalg.lstsq(x[:, kept], x)[0]) ** 2).sum(0)

    chosen = select_channels(np.cov(x.T), importance, 7)
    assert len(set(chosen)) == 7  # more than the rank
    for count in range(4):
        assert chosen[count] == min(range(9), key=lambda channel: unexplained([*chosen[:count], channel]))


def test_the_refitted_network_explains_its_teacher_and_saves_as_the_bundled_one(tmp_path, vgg_file):
    task = DistillTask(load_config("narrow_vgg")(crop_size=32, sample_size=16, vgg_weights=vgg_file))
    params, frozen = task.start()
    terms = jax.jit(task.loss)(params, frozen, get_batch(task.streams, range(16)), jax.random.key(0))
    assert all(0 < term < 0.4 for term in terms.values())  # a constant would leave 1
    task.save(tmp_path / "a", task.export(params, frozen))
    ours, bundled = (safetensors.numpy.load_file(path) for path in (tmp_path / "a", NARROW_VGG))
    assert {name: x.shape for name, x in ours.items()} == {name: x.shape for name, x in bundled.items()}
