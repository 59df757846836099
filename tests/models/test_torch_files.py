import importlib.util

import jax
import pytest

from jaxstyle import InputError, load_model
from jaxstyle.cli.import_weights import main
from jaxstyle.models.torch_files import import_pytorch_adain
from tests.helpers import abs_diff, skip_unless_ci


@pytest.fixture
def torch():
    if not importlib.util.find_spec("torch"):
        skip_unless_ci("PyTorch is not installed")
    return importlib.import_module("torch")


def build_layers(nn, channels, plan):
    layers = []
    for step in plan:
        if step == "pool":
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        elif step == "up":
            layers.append(nn.Upsample(scale_factor=2))
        else:
            layers += [nn.ReflectionPad2d(1), nn.Conv2d(channels, channels := step, 3), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
    return layers


def test_imported_network_matches_pytorch(torch, tmp_path, rng):
    torch.manual_seed(0)
    nn = torch.nn
    plan = [64, 64, "pool", 128, 128, "pool", 256, 256, 256, 256, "pool", 512, 512]
    encoder = nn.Sequential(nn.Conv2d(3, 3, 1), *build_layers(nn, 3, plan))
    decoder = nn.Sequential(*build_layers(nn, 512, [256, "up", 256, 256, 256, 128, "up", 128, 64, "up", 64, 3])[:-1])
    paths = [tmp_path / name for name in ("vgg_normalised.pth", "decoder.pth", "adain.safetensors")]
    torch.save(encoder.state_dict(), paths[0])
    torch.save(decoder.state_dict(), paths[1])
    main(list(map(str, paths)))

    images = rng.random((1, 37, 30, 3), "f4"), rng.random((1, 27, 33, 3), "f4")  # odd, for ceil-mode pooling
    with torch.no_grad():
        content, style = (encoder[:31](torch.from_numpy(x).permute(0, 3, 1, 2)) for x in images)
        (variance, mean), (style_variance, style_mean) = (
            torch.var_mean(x, (2, 3), keepdim=True) for x in (content, style)
        )
        expected = decoder((content - mean) * ((style_variance + 1e-5) / (variance + 1e-5)).sqrt() + style_mean)
    stylize = jax.jit(lambda model: model.decode(model.transfer(*map(model.encode, images), grid=(1, 1))))
    result = stylize(load_model(paths[2]))
    assert expected.std() > 0.1
    assert abs_diff(result, expected.permute(0, 2, 3, 1).numpy()).max() < 1e-3
    with pytest.raises(InputError, match=r"decoder\.pth is not pytorch-AdaIN's encoder"):
        import_pytorch_adain(paths[1], paths[0])


def test_a_pickled_object_is_refused(torch, tmp_path):
    torch.save(torch.nn.ReLU(), tmp_path / "module.pth")
    with pytest.raises(InputError, match="plain tensors"):
        import_pytorch_adain(tmp_path / "module.pth", tmp_path / "module.pth")
