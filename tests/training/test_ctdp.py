import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxstyle import InputError, load_model, write_image
from jaxstyle.cli.train import main
from jaxstyle.io.arrays import resize, to_float
from jaxstyle.models.tensors import get_tensors
from jaxstyle.objectives.narrow import load_narrow_vgg
from jaxstyle.training import ctdp
from jaxstyle.training.config import load_config
from jaxstyle.training.data import get_batch
from jaxstyle.training.loop import train
from jaxstyle.training.perceptual import GRAM_LAYERS, MomentLoss
from tests.helpers import DATA, abs_diff

RELEASED = DATA / "released" / "ctdp-starry_night.safetensors"
ADDED_TERMS = "matching", "tone", "palette", "roughness", "range", "flatness", "detail"


def test_a_run_of_the_first_release_resumes_with_the_new_objective_offline(released, capsys, monkeypatch):
    monkeypatch.delattr(ctdp, "load_imagenet_encoder")
    directory = released / "ctdp_quick"
    flags = ["--config=ctdp_quick", "--start=none", "--steps=3", "--crop-size=32", "--batch-size=1", "--style-size=64"]
    main([*flags, "--half", "--workdir", str(directory)])
    stderr = capsys.readouterr().err
    assert "resuming at step 1" in stderr and "objective has changed" in stderr
    trained, start = safetensors.numpy.load_file(directory / "model.safetensors"), get_tensors(load_model(RELEASED))
    assert all(
        trained[name].dtype == np.float16 and abs_diff(trained[name], start[name]).max() < 0.05 for name in start
    )
    assert all(abs_diff(trained[name], start[name]).max() > 0 for name in start if name.endswith("kernel"))
    assert load_model(directory).input_noise == load_config("ctdp_quick").input_noise > 0
    last = json.loads((directory / "metrics.jsonl").read_text().splitlines()[-1])
    assert min(map(last.pop, ("roughness", "range", "flatness"))) >= 0 and min(last.values()) > 0 and last["step"] == 3
    with pytest.raises(SystemExit):
        main([*flags, "--workdir", str(directory), "--content-weight", "9"])
    assert "was trained with --content-weight" in capsys.readouterr().err


def test_the_moment_loss_is_least_for_the_style_and_for_the_content(content_image, style_image):
    tiles, photos = (to_float(resize(x, (64, 64))).reshape(2, 32, 64, 3) for x in (style_image, content_image))
    loss = MomentLoss.create(load_narrow_vgg(), tiles)
    results = {"painting": (tiles, range(4)), "photo": (photos, range(4))}
    terms = jax.jit(lambda loss: loss(results, photos, "bfloat16"))(loss)
    assert 0 < terms["painting"][0] < terms["photo"][0] / 3
    assert 0 < terms["painting"].matching < terms["photo"].matching - 0.1
    assert 0 <= terms["photo"][1] < 0.01 and terms["painting"][1] > 0.3


def test_ctdp_paper_has_the_papers_losses_and_no_others(vgg_file):
    config = load_config("ctdp_paper")(crop_size=32, style_size=64, start=str(RELEASED), vgg_weights=vgg_file)
    task = ctdp.CTDPTask(config)
    (params, frozen), batch = task.start(), get_batch(task.streams, range(1))

    @jax.jit
    def compute_all(params, frozen, key):
        model, vgg = params["model"], frozen.perceptual.vgg
        outputs, content_image = task.stylize_crops(model, batch["photos"], jax.random.split(key)[0])
        images = jax.numpy.concatenate([outputs["color"], outputs["texture"], outputs["fusion"], content_image])
        maps, whole = vgg(images, ["relu2_1", *GRAM_LAYERS], task.dtype), model(batch["photos"], dtype=task.dtype)
        return task.loss(params, frozen, batch, key), outputs, whole, maps

    terms, outputs, whole, maps = jax.tree.map(
        lambda x: np.asarray(x, float), compute_all(params, frozen, jax.random.key(0))
    )
    for name, image in whole.items():  # the trimmed window gives the same output as the whole one
        crops = [image[:, 30 + i : 62 + i, 30 + j : 62 + j] for i, j in np.ndindex(4, 4)]
        assert min(abs_diff(crop, outputs[name]).mean() for crop in crops) < 0.004

    def gram_error(index, layer):
        x = maps[layer][index].reshape(-1, maps[layer].shape[-1])
        return ((x.T @ x / x.size - np.asarray(frozen.perceptual.grams[layer][0]) / x.shape[1]) ** 2).mean()

    for index, (name, layers) in enumerate({"color": (0, 1), "texture": (2, 3), "fusion": range(4)}.items()):
        errors = [gram_error(index, GRAM_LAYERS[layer]) for layer in layers]
        assert terms[f"style_{name}"] == pytest.approx(1e5 * sum(errors), 0.02)
    assert terms["content"] == pytest.approx(3 * ((maps["relu2_1"][:3] - maps["relu2_1"][3]) ** 2).mean(), 0.02)
    assert terms["consistency"] == pytest.approx(abs_diff(outputs["fusion_color"], outputs["color"]).mean(), 0.02)
    assert 0 < terms["mtv"] <= 2.1e-5 * sum(np.abs(np.diff(outputs["color"], axis=axis)).sum() for axis in (1, 2))
    assert [terms[name] for name in ADDED_TERMS] == [0] * len(ADDED_TERMS)
    assert params["model"].settings() == {} and task.objective == 1


def test_recolored_heads_give_the_styles_mean_and_covariance(content_image, rng):
    model, content = load_model(RELEASED), to_float(content_image[None, :64, :64])
    style = rng.multivariate_normal([0.7, 0.2, 0.4], np.diag([0.04, 0.01, 0.02]), (64, 64))
    before = jax.jit(type(model).__call__)(model, content)
    ctdp.recolor_heads(model, content, style)
    for name, images in jax.jit(type(model).__call__)(model, content).items():
        old, new = (np.reshape(x, (-1, 3)) for x in (before[name], images))
        np.testing.assert_allclose(new.mean(0), style.mean((0, 1)), atol=1e-3)
        errors = [np.abs(np.cov(x.T) - np.diag([0.04, 0.01, 0.02])).max() for x in (old, new)]
        assert errors[1] < errors[0] / 3


@pytest.mark.parametrize(("size", "reason"), [((64, 64), "flat colour"), ((8, 300), "too small")])
def test_an_unusable_style_is_refused(tmp_path, size, reason):
    write_image(tmp_path / "a.png", np.full((*size, 3), 0.5))
    with pytest.raises(InputError, match=reason):
        train(load_config("ctdp")(style=str(tmp_path / "a.png"), workdir=str(tmp_path / "run")))
