import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxstyle import InputError, load_model
from jaxstyle.models.ctdp import BRANCHES, CTDP
from jaxstyle.models.tensors import get_tensors
from jaxstyle.models.vgg import VGG
from tests.helpers import DATA, abs_diff

# Two images, and the outputs of an independent implementation.
CHECK = safetensors.numpy.load_file(DATA / "check.safetensors")
call_model = jax.jit(lambda model, *images: model(*images))


def test_lite_gives_its_check_values():
    assert abs_diff(call_model(load_model("lite"), CHECK["content"], CHECK["style"]), CHECK["lite"]).max() < 1e-3


def test_vgg_gives_its_check_values():
    try:
        model = load_model("vgg")
    except InputError as error:
        if "cannot download VGG-16" not in str(error):
            raise
        pytest.skip("the VGG-16 weights cannot be downloaded")
    assert abs_diff(call_model(model, CHECK["content"], CHECK["style"]), CHECK["vgg"]).max() < 1e-3


def test_ctdp_gives_its_check_values():
    outputs = call_model(load_model(DATA / "released" / "ctdp-starry_night.safetensors"), CHECK["content"])
    for branch in BRANCHES:
        assert abs_diff(outputs[branch], CHECK[f"ctdp.{branch}"]).max() < 1e-3


@pytest.mark.parametrize(
    ("branch", "parts"),
    [("color", {"shallow_encoder", "shallow_decoder"}), ("texture", {"deep_encoder", "deep_decoder"})],
)
def test_one_branch_computes_only_what_it_needs(branch, parts):
    visited = set()

    def tap(name, x):
        visited.add(name.split(".")[0])
        return x

    jax.eval_shape(lambda model, x: model(x, [branch], tap=tap), CTDP(None), np.zeros((8, 8, 3), "f4"))
    assert visited == parts


@pytest.mark.parametrize(("shape", "dtype", "message"), [((8, 8, 3), "u1", "uint8"), ((8, 10, 3), "f4", "multiples")])
def test_model_call_refuses_an_invalid_dtype_or_shape(shape, dtype, message):
    image = np.zeros(shape, dtype)
    for name, images in (("lite", (image, image)), ("ctdp-udnie", (image,))):
        with pytest.raises(InputError, match=message):
            load_model(name)(*images)


def test_vgg_19_with_separate_encoders():
    model = VGG(None, depth=19, separate=True)
    assert {"encoder.conv3_4.kernel", "style_encoder.conv3_4.kernel", "decoder.conv3_4.kernel"} < set(
        get_tensors(model)
    )
    assert jax.eval_shape(call_model, model, np.zeros((16, 24, 3), "f4"), np.zeros((32, 16, 3), "f4")).shape == (
        16,
        24,
        3,
    )
