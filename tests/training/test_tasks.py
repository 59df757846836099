import json

import jax
import numpy as np
import pytest

from jaxstyle import load_model
from jaxstyle.cli.train import main
from jaxstyle.models.tensors import get_tensors
from jaxstyle.models.vgg import STYLE_LAYERS
from jaxstyle.objectives.narrow import load_narrow_vgg
from jaxstyle.training.config import list_bundled_configs, load_config
from jaxstyle.training.data import get_batch
from jaxstyle.training.loop import TASKS, train
from tests import reference


def create_config(name, **fields):
    return load_config(name)(
        **{"steps": 6, "batch_size": 2, "crop_size": 32, "warmup_steps": 0, "precision": "float32"} | fields
    )


def are_equal(first, second):
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second)))


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    first, second = (str(tmp_path_factory.mktemp(name)) for name in ("first", "second"))
    train(create_config("adain_pretrain", workdir=first, narrow=True, encoder_rate=0.1))
    config = create_config("adain", workdir=second, start=first, learn_gamma=True, gamma=0.99999)
    train(config)
    return load_model(first), load_model(second), config


def test_stage_two_starts_from_stage_one_and_moves_only_the_decoder(stages):
    first, second, _ = stages
    # Adam moves a weight by at most about its learning rate in each of the 6 steps.
    assert 0 < np.abs(first.encoder.conv2_1.kernel[...] - load_narrow_vgg().conv2_1.kernel[...]).max() < 6 * 1e-4 * 0.1
    assert not are_equal(first.encoder, first.style_encoder)
    assert are_equal((first.encoder, first.style_encoder), (second.encoder, second.style_encoder))
    assert 0 < np.abs(first.decoder.conv2_1.kernel[...] - second.decoder.conv2_1.kernel[...]).max() < 1e-3


def test_stage_twos_loss_is_equations_10_to_13(stages):
    model, _, config = stages
    task = TASKS["adain"](config)
    (params, frozen), batch = task.start(), get_batch(task.streams, range(1))
    terms = jax.jit(task.loss)(params | {"gamma": np.float32(0.2)}, frozen, batch, None)

    encode, scales = jax.jit(lambda encoder, x: encoder(x, STYLE_LAYERS)), jax.device_get(frozen.scales)

    def features(encoder, x):
        return {name: np.asarray(maps[0], float) for name, maps in encode(encoder, x).items()}

    content, style = (
        features(model.encoder, batch["photos"])["relu4_1"],
        features(model.style_encoder, batch["paintings"]),
    )
    targets = {n: reference.patchwise(reference.adain, content, style["relu4_1"], (n, n), 0) for n in (1, 2)}
    result = jax.jit(type(model).decode)(model, (targets[2][None].astype("f4"),))
    actual, encoded = features(model.style_encoder, result), features(model.encoder, result)["relu4_1"]
    assert terms["_gamma"] == 0.5  # its lower bound
    for name, n in (("patch", 2), ("global", 1)):
        errors = [reference.moment_error(actual[k] / scales[k], style[k] / scales[k], (n, n)) for k in STYLE_LAYERS]
        assert terms[f"{name}_style"] == pytest.approx(0.5 * 10 * sum(errors), 1e-3)
        error = (((encoded - targets[n]) / scales["relu4_1"]) ** 2).mean()
        assert terms[f"{name}_content"] == pytest.approx(0.5 * error, 1e-3)


def test_the_lite_recipe_trains_on_terms_that_are_all_penalties(tmp_path, vgg_file):
    fields = {"steps": 2, "style_crop_size": 32, "palette_weight": 1.0, "structure_weight": 1.0}
    train(create_config("lite", start="lite", workdir=str(tmp_path), vgg_weights=vgg_file, **fields))
    trained, start = get_tensors(load_model(tmp_path)), get_tensors(load_model("lite"))
    assert all(0 < np.abs(trained[name] - start[name]).max() < 0.05 for name in start)
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert first.pop("range") >= 0 and min(first.values()) > 0 and first["structure"] < 1


def test_the_vgg_recipe_starts_exactly_at_the_bundled_weights(vgg_file):
    task = TASKS["recipe"](create_config("vgg", start="vgg", vgg_weights=vgg_file, style_crop_size=32))
    params, frozen = task.start()
    start = get_tensors(load_model("vgg", vgg_weights=vgg_file))
    for name, tensor in get_tensors(task.export(params, frozen)).items():
        np.testing.assert_allclose(tensor, start[name], atol=1e-6)
    terms = jax.eval_shape(task.loss, params, frozen, get_batch(task.streams, range(2)), jax.random.key(0))
    assert {term.shape for term in terms.values()} == {()}


@pytest.mark.parametrize("name", list_bundled_configs())
def test_every_config_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--config", name, "--help"])
    assert "--checkpoint-every" in capsys.readouterr().out
