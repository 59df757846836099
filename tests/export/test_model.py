import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import jaxstyle
from jaxstyle.cli.export import main
from jaxstyle.export.model import to_onnx
from jaxstyle.io.arrays import resize
from jaxstyle.models.vgg import VGG
from jaxstyle.ops.backend import plain
from tests.export.runtime import create_session, run_model
from tests.helpers import abs_diff

BLEND = np.array(0.5, np.float32)


@pytest.fixture(scope="module")
def lite():
    return to_onnx("lite")


def test_command_writes_lite_with_three_inputs(tmp_path, content_image, style_image):
    main(["--size", *map(str, content_image.shape[:2]), "--output", str(tmp_path / "lite.onnx")])
    session = create_session(onnx.load(tmp_path / "lite.onnx"))
    assert [(x.name, x.shape, x.type) for x in session.get_inputs()] == [
        ("content", ["batch", *content_image.shape], "tensor(uint8)"),
        ("style", [1, "style_height", "style_width", 3], "tensor(uint8)"),
        ("blend", [], "tensor(float)"),
    ]
    for blend in (0, 0.7):
        inputs = {"content": content_image[None], "style": style_image[None], "blend": np.array(blend, np.float32)}
        (result,) = session.run(["picture"], inputs)[0]
        assert result.dtype == np.uint8
        assert (
            abs_diff(result, jaxstyle.stylize(content_image, style_image, blend=blend, precision="float32")).max() <= 2
        )


def test_style_and_controls_are_fixed_in_the_file(content_image, style_image):
    controls = {"grid": (3, 1), "seams": "hard", "rotate": 90, "strength": 0.8, "preserve_color": True, "blend": 0.3}
    (result,) = run_model(to_onnx("lite", style_image, **controls), content=content_image[None])
    assert abs_diff(result, jaxstyle.stylize(content_image, style_image, precision="float32", **controls)).max() <= 2


@pytest.mark.parametrize("size", [(9, 64), (43, 70)])
def test_batch_and_size_are_free(lite, content_image, style_image, size):
    contents = np.stack([resize(image, size) for image in (content_image, content_image[::-1] // 2, style_image)])
    results = run_model(lite, content=contents, style=style_image[None], blend=BLEND)
    assert abs_diff(results, jaxstyle.stylize(contents, style_image, precision="float32")).max() <= 2


def test_color_branch(content_image, style_image):
    (result,) = run_model(to_onnx(branch="color"), content=content_image[None], style=style_image[None], blend=BLEND)
    assert abs_diff(result, jaxstyle.stylize(content_image, style_image, branch="color")).max() <= 2


def test_ctdp_has_an_output_for_each_branch(content_image):
    controls = {"model": "ctdp-starry_night", "branch": "all", "color": 0.5, "noise": 0.3, "seed": 4}
    session, contents = create_session(to_onnx(**controls)), np.stack([content_image, content_image[::-1] // 2])
    for name, expected in jaxstyle.stylize(contents, precision="float32", **controls).items():
        assert abs_diff(session.run([name], {"content": contents})[0], expected).max() <= 2


def test_vgg_with_reflection_and_pooling(content_image, style_image, monkeypatch, rng):
    def draw_weights(x):
        return rng.normal(0, (2 / np.prod(x.shape[:-1])) ** 0.5 if x.ndim > 1 else 0.05, x.shape).astype(np.float32)

    monkeypatch.setattr("jaxstyle.inference.style.STYLE_SIZE", 64)
    model, content = jax.tree.map(draw_weights, VGG(None, pytorch_adain=True)), content_image[:30, :41]
    with plain():  # compiles sooner
        expected = jaxstyle.stylize(content, style_image, model=model, precision="float32", tile=0)
    assert len(np.unique(expected)) > 100
    assert (
        abs_diff(run_model(to_onnx(model), content=content[None], style=style_image[None], blend=BLEND), expected).max()
        <= 2
    )


def test_no_node_prevents_the_fusion_of_layers(lite):
    producers, weights = {node.output[0]: node for node in lite.graph.node}, {x.name for x in lite.graph.initializer}
    convolutions = [node for node in lite.graph.node if node.op_type == "Conv"]
    assert len(convolutions) == 17  # 5 for each image, and 7 in the decoder
    for convolution in convolutions:
        (bias,) = (node for node in lite.graph.node if convolution.output[0] in node.input)
        assert bias.op_type == "Add" and {convolution.input[1], bias.input[1]} <= weights
    # The others follow an image, AdaIN or upsampling.
    assert [producers[node.input[0]].op_type for node in convolutions].count("Relu") == 12


def test_no_feature_map_is_transposed_in_more_than_four_axes(lite):
    """ONNX Runtime is about ten times slower at those."""
    producers = {node.output[0]: node for node in lite.graph.node}

    def is_feature_map(name):
        node = producers.get(name)
        is_view = node and node.op_type in ("Reshape", "Unsqueeze", "Slice", "Transpose", "Sub")
        return is_feature_map(node.input[0]) if is_view else node and node.op_type == "Relu"

    transposes = [node for node in lite.graph.node if node.op_type == "Transpose" and is_feature_map(node.input[0])]
    assert max(len(node.attribute[0].ints) for node in transposes) == 4


def test_unsupported_primitive_is_an_error():
    @jaxstyle.register_model
    class Sorter(jaxstyle.Model):
        kind, spec = "sorter", jaxstyle.Spec("sorts the channels")

        def paint(self, features, summaries, view, brush):
            return (jax.lax.sort(jnp.asarray(features[0])),)

    try:
        with pytest.raises(jaxstyle.InputError, match="JAX's sort"):
            to_onnx(Sorter())
    finally:
        del jaxstyle.specs.SPECS["sorter"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--rotate 90", "--style must be fixed"),
        ("--quality good --size 64 64", "--style must be fixed"),
        ("--quality good --style missing.png", "--size must be fixed"),
        ("--quality good --style missing.png --size 64 64 --preserve-color", "only in a draft"),
        ("--stroke 2", "--stroke can be exported only"),
        ("--size 0 5", "--size must be positive"),
        ("--size 60000 60000", "megapixels"),
        ("--style missing.png", "missing.png"),
        ("--model ctdp-udnie --style missing.png", "--style does not apply"),
        ("--model ctdp-udnie --grid 2 2", "--grid does not apply"),
        ("--model ctdp-udnie --quality good --size 64 64", "--quality good needs a style"),
        ("--output photo.jpg", "must end in .onnx"),
        ("--output nowhere/a.onnx", "cannot write"),
    ],
)
def test_bad_flags_are_one_line_and_leave_the_old_file(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (old := tmp_path / "old.onnx").write_text("kept")
    with pytest.raises(SystemExit, match="2"):
        main(["--output", "old.onnx", *flags.split()])
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(old, "kept")]
