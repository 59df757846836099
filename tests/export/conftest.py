from types import SimpleNamespace

import pytest

import jaxstyle
from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO
from jaxstyle.cli.export import main
from jaxstyle.io.arrays import resize
from jaxstyle.refinement.schedule import plan_levels


def plan_short_levels(size, controls):
    """Over a whole schedule, a rounding error grows into other strokes."""
    return [level._replace(step_count=2) for level in plan_levels(size, controls)]


@pytest.fixture(scope="session")
def refined(tmp_path_factory):
    """A refined file from the command, and the result of `stylize`, for a portrait whose face is detected."""
    path = tmp_path_factory.mktemp("export") / "refined.onnx"
    content = resize(jaxstyle.read_image(EXAMPLE_PHOTO)[:290, 64:412], (80, 96))
    controls = {"quality": "good", "seed": 3, "abstraction": 0.2}
    flags = [f"--{name}={value}" for name, value in controls.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxstyle.inference.pipeline.plan_levels", plan_short_levels)
        main([*flags, "--style", str(EXAMPLE_PAINTING), "--size", "80", "96", "--output", str(path)])
        expected = jaxstyle.stylize(content, EXAMPLE_PAINTING, precision="float32", tile=0, **controls)
    return SimpleNamespace(path=path, content=content, expected=expected)
