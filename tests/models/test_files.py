import json

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from jaxstyle import InputError, load_model, save_model
from jaxstyle.assets import find_bundled_models
from jaxstyle.models import files
from jaxstyle.models.lite import Lite
from jaxstyle.models.tensors import get_tensors


def test_a_saved_model_loads_from_its_file_or_directory(tmp_path):
    model = load_model("ctdp-udnie")
    save_model(tmp_path / "model.safetensors", model)
    for name, tensor in get_tensors(load_model(tmp_path)).items():
        np.testing.assert_array_equal(tensor, get_tensors(model)[name])


def test_scalar_parameter_loads_from_shape_1(tmp_path, monkeypatch):
    class LiteWithGain(Lite):
        def __init__(self, rngs):
            super().__init__(rngs)
            self.gain = nnx.Param(np.float32(0))

    monkeypatch.setitem(files._KINDS, "lite", LiteWithGain)
    tensors = safetensors.numpy.load_file(find_bundled_models()["lite"]) | {"gain": np.array([0.25], "f4")}
    metadata = json.dumps({"format_version": 1, "kind": "lite", "settings": {}})
    safetensors.numpy.save_file(tensors, tmp_path / "old.safetensors", {"jaxstyle": metadata})
    save_model(tmp_path / "new.safetensors", load_model(tmp_path / "old.safetensors"), dtype=jnp.bfloat16)
    assert safetensors.numpy.load_file(tmp_path / "new.safetensors")["gain"].shape == ()
    assert load_model(tmp_path / "new.safetensors").gain[...].tolist() == 0.25


def test_seven_distinct_ctdp_models_are_bundled():
    models = [load_model(name) for name in find_bundled_models() if name.startswith("ctdp-")]
    assert len({np.asarray(model.fusion.down.bias[...]).tobytes() for model in models}) == 7


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("truncated", "not a readable weights file"),
        ("foreign", "not a jaxstyle model"),
        ("newer", "format version 99"),
        ("missing", "decoder.head.bias is missing"),
        ("shape", "has shape"),
        ("nan", "not finite"),
        ("float8", "'decoder.head.bias' has type F8_E4M3"),
    ],
)
def test_error_names_the_invalid_file_and_the_cause(tmp_path, fault, message):
    tensors = safetensors.numpy.load_file(find_bundled_models()["lite"])
    bias = tensors.pop("decoder.head.bias")
    if fault != "missing":
        faulty = {"shape": bias[:3], "nan": bias * np.nan, "float8": bias.astype(jnp.float8_e4m3fn)}
        tensors["decoder.head.bias"] = faulty.get(fault, bias)
    metadata = json.dumps({"format_version": 99 if fault == "newer" else 1, "kind": "lite", "settings": {}})
    data = safetensors.numpy.save(tensors, None if fault == "foreign" else {"jaxstyle": metadata})
    (tmp_path / "broken.safetensors").write_bytes(data[:5000] if fault == "truncated" else data)
    with pytest.raises(InputError, match=f"broken.safetensors: .*{message}"):
        load_model(tmp_path / "broken.safetensors")
