"""The training configs. Each field is a flag of `train.py`; the files in configs/ change the defaults."""

import dataclasses
import sys
import types
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from jaxstyle.errors import InputError, describe_error
from jaxstyle.options import About, ValidatedConfig, format_flag

_CTDP_SECONDS_PER_PIXEL, _PAPER_SECONDS_PER_PIXEL = 1.1e-5, 2.9e-5  # on two AVX2 cores


def _describe_weight(term: str) -> About:
    return About(f"weight of {term}", 0)


@dataclasses.dataclass(frozen=True)
class TrainConfig(ValidatedConfig):
    task: ClassVar[str | type]  # a subclass of `Task`, or the name of a bundled one

    workdir: Annotated[str | None, About("the run directory; by default runs/<config>[-<style>]")] = None
    content: Annotated[str | None, About("a directory of images, or tfds:NAME; by default the bundled ones")] = None
    style: Annotated[str | None, About("an image for CTDP, else a directory or tfds:NAME; by default bundled")] = None
    start: Annotated[str | None, About("a model, weights file or run directory to start from; none for random")] = None
    vgg_weights: Annotated[str | None, About("torchvision's VGG weights, instead of the download")] = None
    steps: Annotated[int, About("training steps; raise it to continue a finished run", 1)] = 1000
    batch_size: Annotated[int, About("images in a step, over all devices", 1)] = 8
    crop_size: Annotated[int, About("side of the training crops, a multiple of 16", 16, 2048)] = 256
    checkpoint_every: Annotated[int, About("steps between checkpoints", 1)] = 200
    seed: Annotated[int, About("of the first weights, the data order and the noise", 0, 2**31 - 1)] = 0
    optimizer: Annotated[Literal["muon", "adam"], About("muon keeps Adam for narrow layers and biases")] = "muon"
    learning_rate: Annotated[float, About("the peak learning rate", 0)] = 2e-3
    warmup_steps: Annotated[int, About("steps over which the learning rate rises", 0)] = 200
    decay_share: Annotated[float, About("last fraction of the run, where the learning rate decays", 0, 1)] = 0.6
    clip_norm: Annotated[float, About("largest gradient norm; 0 does not clip", 0)] = 1.0
    average: Annotated[float, About("decay of the moving average that is exported; 0 for none", 0, 0.9999)] = 0.99
    precision: Annotated[
        Literal["float32", "bfloat16"] | None, About("of the convolutions; by default the faster one")
    ] = None
    half: Annotated[bool, About("write model.safetensors in float16, like the bundled models")] = False
    tensorboard: Annotated[bool, About("also write the metrics for TensorBoard, into the run directory")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("crop_size", "style_crop_size"):
            if getattr(self, name, 0) % 16:
                raise InputError(f"{format_flag(name)} must be a multiple of 16, not {getattr(self, name)}")

    def get_cpu_warning(self) -> str | None:
        """Returns the message to log when there is no GPU, if any."""
        return None

    def report(self, metrics: dict[str, float]) -> None:
        """Called on the first host after every step, with "step", "loss", "finite" and each term."""


@dataclasses.dataclass(frozen=True)
class CTDPConfig(TrainConfig):
    task = "ctdp"

    learning_rate: float = 6e-3
    style_size: Annotated[int, About("the style's short side; larger gives broader strokes", 64, 2048)] = 512
    side_share: Annotated[float, About("fraction of each batch that trains more than the fusion branch", 0, 1)] = 1.0
    content_weight: Annotated[float, _describe_weight("each branch's content loss")] = 1.2
    style_weights: Annotated[
        tuple[float, float, float], _describe_weight("the style loss of the colour, texture and fusion branches")
    ] = (1.0, 1.0, 1.0)
    adversarial_weight: Annotated[float, _describe_weight("the adversarial loss")] = 0.2
    mtv_weight: Annotated[float, _describe_weight("masked total variation; 0 is the paper's ablation")] = 8.0
    consistency_weight: Annotated[float, _describe_weight("decoding consistency; 0 is the paper's ablation")] = 3.0
    color_layers: Annotated[Literal[2, 4], About("style layers of the colour branch; 4 is the paper's ablation")] = 2
    matching_weight: Annotated[float, _describe_weight("matching the style's feature patches")] = 1.5
    tone_weight: Annotated[float, _describe_weight("keeping the content's luminance")] = 0.6
    detail_weight: Annotated[float, _describe_weight("keeping the content's fine detail, such as eyes")] = 1.0
    flatness_weight: Annotated[float, _describe_weight("having less than --min-contrast")] = 2.0
    min_contrast: Annotated[float, About("least stroke contrast of any area, relative to the style's mean", 0)] = 0.3
    palette_weight: Annotated[float, _describe_weight("the distance to the style's palette")] = 6.0
    roughness_weight: Annotated[float, _describe_weight("being rougher than the style")] = 1.0
    range_weight: Annotated[float, _describe_weight("values outside [0, 1]")] = 20.0
    input_noise: Annotated[float, About("deviation of the noise that seeds strokes in flat areas", 0, 1)] = 0.03
    absolute: Annotated[bool, About("the paper's literal losses, on VGG-16; ctdp_paper has their weights")] = False

    def get_cpu_warning(self) -> str | None:
        seconds_per_pixel = _PAPER_SECONDS_PER_PIXEL if self.absolute else _CTDP_SECONDS_PER_PIXEL
        hours = self.steps * self.batch_size * self.crop_size**2 * seconds_per_pixel / 3600
        if hours < 0.5:
            return None
        return f"this takes about {hours:.1f} hours on two CPU cores; --config ctdp_quick takes minutes"


@dataclasses.dataclass(frozen=True)
class PaperConfig(TrainConfig):
    """The fields common to both stages of the Patchified AdaIN paper."""

    optimizer: Literal["muon", "adam"] = "adam"
    learning_rate: float = 1e-4
    depth: Annotated[Literal[16, 19], About("VGG-16 or VGG-19")] = 16
    narrow: Annotated[bool, About("start from the bundled narrow VGG, with an eighth of the cost")] = False


@dataclasses.dataclass(frozen=True)
class PretrainConfig(PaperConfig):
    task = "pretrain"

    encoder_rate: Annotated[float, About("the encoders' learning rate, relative to the decoders'", 1e-4, 1)] = 1.0


@dataclasses.dataclass(frozen=True)
class AdaINConfig(PaperConfig):
    task = "adain"

    grid: Annotated[tuple[int, int], About("patches down and across", 1, 16)] = (2, 2)
    style_weight: Annotated[float, _describe_weight("the style losses: the paper's lambda")] = 10.0
    gamma: Annotated[float, About("fraction of the patch loss; 0 leaves the global loss alone", 0, 1)] = 0.9
    learn_gamma: Annotated[bool, About("learn gamma from its given value, within [0.5, 1]")] = False


@dataclasses.dataclass(frozen=True)
class RecipeConfig(TrainConfig):
    """The recipe behind the bundled `lite` and `vgg`."""

    task = "recipe"

    batch_size: int = 16
    network: Annotated[str, About("lite, vgg, or an installed architecture for any style")] = "lite"
    style_crop_size: Annotated[int, About("side of the style crops, a multiple of 16", 16, 2048)] = 256
    content_weight: Annotated[float, _describe_weight("the content loss")] = 2.0
    style_weight: Annotated[float, _describe_weight("the patch moments of VGG features")] = 4.0
    gram_weights: Annotated[tuple[float, float, float, float], _describe_weight("the Gram distance by layer")] = (
        0.0,
        20.0,
        20.0,
        0.0,
    )
    color_weight: Annotated[float, _describe_weight("the patch moments of RGB")] = 1600.0
    palette_weight: Annotated[float, _describe_weight("the distance to the style's palette")] = 0.0
    structure_weight: Annotated[float, _describe_weight("1 minus the cosine to the content at relu4_1")] = 0.0
    shift_weight: Annotated[float, _describe_weight("the change when the content is shifted")] = 260.0
    identity_weight: Annotated[float, _describe_weight("the change when the content is its own style")] = 30.0
    variation_weight: Annotated[float, _describe_weight("total variation")] = 15.0
    range_weight: Annotated[float, _describe_weight("values outside [0, 1]")] = 100.0


@dataclasses.dataclass(frozen=True)
class DistillConfig(TrainConfig):
    task = "distill"

    network: Annotated[Literal["narrow_vgg", "loss_network"], About("CTDP's or refinement's")] = "narrow_vgg"
    optimizer: Literal["muon", "adam"] = "adam"
    learning_rate: float = 1e-3
    warmup_steps: int = 50
    sample_size: Annotated[int, About("crops on which channels are chosen and kernels refitted", 2, 1024)] = 96


def list_bundled_configs() -> dict[str, Path]:
    """configs/ lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    directory = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(directory.glob("*.py"))}


def load_config(name: str) -> type[TrainConfig]:
    """The `Config` class of a Python file, or of a bundled config by name."""
    path = list_bundled_configs().get(name, Path(name))
    if not path.is_file():
        raise InputError(f"{name}: no such config; the bundled ones are {', '.join(list_bundled_configs())}")
    # The module stays registered: the annotations of its classes are looked up there.
    module = sys.modules[f"jaxstyle_config_{path.stem}"] = types.ModuleType(f"jaxstyle_config_{path.stem}")
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:  # arbitrary user code
        raise InputError(f"{path}: {type(error).__name__}: {describe_error(error)}") from error
    config = vars(module).get("Config")
    if not (isinstance(config, type) and issubclass(config, TrainConfig)):
        raise InputError(f"{path}: must define a class Config that extends one in jaxstyle.training.config")
    if "__dataclass_fields__" not in vars(config):
        raise InputError(f"{path}: Config needs the decorator @dataclass(frozen=True)")
    if "task" in {field.name for field in dataclasses.fields(config)}:
        raise InputError(f"{path}: write `task = ...` without a type, or it becomes a flag")
    return config
