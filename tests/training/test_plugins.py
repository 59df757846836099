import json
import re
import shlex
import sys
import tomllib
from importlib import import_module
from importlib.metadata import EntryPoint

import numpy as np
import onnxruntime
import pytest

from jaxstyle import InputError, load_model, read_image, render, write_image
from jaxstyle.specs import SPECS, get_spec
from tests.helpers import ROOT, abs_diff

EXAMPLE = ROOT / "examples" / "architecture"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the metadata that pip would."""

    def write_metadata(groups):
        (metadata := tmp_path / "site" / "plugin-1.0.dist-info").mkdir(parents=True)
        lines = [f"[{group}]\n{name} = {value}\n" for group, names in groups.items() for name, value in names.items()]
        (metadata / "entry_points.txt").write_text("".join(lines))
        monkeypatch.syspath_prepend(metadata.parent)
        monkeypatch.syspath_prepend(EXAMPLE)

    return write_metadata


def test_the_example_is_trained_applied_evaluated_and_exported(install, tmp_path, monkeypatch, vgg_file, content_image):
    install(tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"])
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    monkeypatch.chdir(tmp_path)
    write_image("content.png", content := content_image[:64, :64])
    write_image("style.png", style := content_image[-64:, -64:])
    overrides = {
        "jaxstyle-train": ["--steps=2", "--crop-size=32", "--style-crop-size=32", "--vgg-weights", vgg_file],
        "jaxstyle": ["--content=content.png", "--style=style.png", "--precision=float32", "--quality=draft"],
        "jaxstyle-eval": ["--size=64", "--vgg-weights", vgg_file],
        "jaxstyle-export": [],
    }
    for line in re.findall(r"^jaxstyle.*", (EXAMPLE / "README.md").read_text(), re.M):
        name, *arguments = shlex.split(re.sub(r"--(content|style) \S+", "", line))
        SPECS.pop("pyramid", None)  # as in a new process
        sys.modules.pop("jaxstyle_pyramid", None)
        EntryPoint(name, scripts[name], "console_scripts").load()(arguments + overrides.pop(name))
    assert not overrides

    model = load_model("runs/pyramid")
    assert isinstance(model, import_module("jaxstyle_pyramid").Pyramid)
    first_step = json.loads((tmp_path / "runs/pyramid/metrics.jsonl").read_text().splitlines()[0])
    assert all(first_step[name] > 0 for name in ("content", "style", "gram", "color", "shift", "identity"))
    expected = np.asarray(render(model, content, style, precision="float32"))
    assert expected.std() > 1 and abs_diff(read_image("pyramid.png"), expected).max() <= 2
    inputs = {"content": content[None], "style": style[None], "blend": np.array(0.5, "f4")}
    assert abs_diff(onnxruntime.InferenceSession("pyramid.onnx").run(None, inputs)[0][0], expected).max() <= 2
    assert 0 < json.loads((tmp_path / "evaluation/report.json").read_text())["scores"]["runs/pyramid"]["content"] < 1


def test_a_missing_or_broken_plugin_is_named(install):
    install({"jaxstyle.models": {"broken": "no_such_module"}})
    with pytest.raises(InputError, match="cannot import no_such_module for the architecture broken"):
        get_spec("broken")
    with pytest.raises(InputError, match="unknown architecture absent: install its package"):
        get_spec("absent")
