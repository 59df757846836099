"""The peers in PyTorch, with random weights. As a script: `python baselines.py CONTENT STYLE OUTPUT`."""

import sys
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

Moments = tuple[Tensor, Tensor]


def compute_moments(x: Tensor) -> Moments:
    """Uses two passes, which is faster than `var_mean` on a CPU in either memory format."""
    mean = x.mean((2, 3), keepdim=True)
    return mean, ((x - mean).square().mean((2, 3), keepdim=True) + 1e-5).sqrt()


def apply_adain(x: Tensor, style: Moments) -> Tensor:
    mean, deviation = compute_moments(x)
    scale = style[1] / deviation
    return torch.addcmul(style[0] - mean * scale, x, scale)


def split_patches(x: Tensor, level: int) -> list[list[Tensor]]:
    return [list(band.tensor_split(level, 3)) for band in x.tensor_split(level, 2)]


def apply_patchified_adain(content: Tensor, style: Tensor, level: int) -> Tensor:
    rows = zip(split_patches(content, level), split_patches(style, level), strict=True)
    patches = [[apply_adain(c, compute_moments(s)) for c, s in zip(*row, strict=True)] for row in rows]
    return torch.cat([torch.cat(row, 3) for row in patches], 2)


def make_reflect_conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, padding_mode="reflect")


def add_relus(*layers: nn.Module) -> list[nn.Module]:
    return [part for layer in layers for part in (layer, nn.ReLU(inplace=True))]


class AdaIN(nn.Module):
    """Huang and Belongie 2017."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        blocks = [[3, 64], [64, 64, 0, 128], [128, 128, 0, 256], [256] * (3 if depth == 16 else 4) + [0, 512]]
        self.stages, decoder = nn.ModuleList(), []
        for widths in blocks:
            stage: list[nn.Module] = []
            for inputs, outputs in pairwise(filter(None, widths)):
                if outputs == widths[-1] and 0 in widths:
                    stage.append(nn.MaxPool2d(2, ceil_mode=True))
                    decoder.insert(0, nn.Upsample(scale_factor=2))
                stage += add_relus(make_reflect_conv(inputs, outputs))
                decoder[:0] = add_relus(make_reflect_conv(outputs, inputs))
            self.stages.append(nn.Sequential(*stage))
        self.decoder = nn.Sequential(*decoder[:-1])

    def extract_features(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]

    def encode(self, x: Tensor) -> Tensor:
        for stage in self.stages:
            x = stage(x)
        return x

    def encode_style(self, image: Tensor) -> Moments:
        return compute_moments(self.encode(image))

    def forward(self, image: Tensor, style: Moments) -> Tensor:
        return self.decoder(apply_adain(self.encode(image), style))


class Block(nn.Module):
    def __init__(self, modulated: bool) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList([make_reflect_conv(64, 64), make_reflect_conv(64, 64)])
        self.signals = nn.Parameter(torch.rand(4, 64, 1, 1)) if modulated else None

    def apply_convolution(self, index: int, x: Tensor) -> Tensor:
        y = self.convolutions[index](x)
        return y if self.signals is None else self.signals[index] * y + self.signals[index + 2] * x

    def forward(self, x: Tensor) -> Tensor:
        return x + self.apply_convolution(1, self.apply_convolution(0, x).relu_())


class MicroAST(nn.Module):
    """Wang et al. 2023."""

    def __init__(self) -> None:
        super().__init__()
        down = [make_reflect_conv(3, 16, 9), make_reflect_conv(16, 32, 3, 2, 16), nn.Conv2d(32, 32, 1)]
        down += [make_reflect_conv(32, 64, 3, 2, 32), nn.Conv2d(64, 64, 1)]
        self.encoder = nn.Sequential(*add_relus(*down), Block(False), Block(False))
        self.blocks = nn.ModuleList([Block(True), Block(True)])
        up: list[nn.Module] = []
        for width in (32, 16):
            up += [nn.Upsample(scale_factor=2, mode="bilinear")]
            up += add_relus(make_reflect_conv(2 * width, width, groups=width), nn.Conv2d(width, width, 1))
        self.decoder = nn.Sequential(*up, make_reflect_conv(16, 3, 9))

    def encode_style(self, image: Tensor) -> Moments:
        return compute_moments(self.encoder(image))

    def forward(self, image: Tensor, style: Moments) -> Tensor:
        x = self.encoder(image)
        for block in self.blocks:
            x = block(apply_adain(x, style))
        return self.decoder(x)


class Separable(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 3, 1, 1, groups=width, bias=False)
        self.pointwise = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.pointwise(self.depthwise(x)).relu_() + x


class CTDP(nn.Module):
    """The same network as our fusion branch, on the image with the reflected border that it is trained with."""

    def __init__(self) -> None:
        super().__init__()

        def make_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, stride, 1)

        def make_blocks(width: int, count: int) -> list[nn.Module]:
            return [Separable(width) for _ in range(count)]

        def make_upsampler(width: int) -> list[nn.Module]:
            return [nn.Upsample(scale_factor=2), *add_relus(make_conv(width, width // 2))]

        self.shallow = nn.Sequential(*add_relus(make_conv(3, 16), make_conv(16, 16)), *make_blocks(16, 2))
        self.deep = nn.Sequential(*add_relus(make_conv(3, 32, 2), make_conv(32, 64, 2)), *make_blocks(64, 6))
        self.gate, self.down, self.lift = nn.Conv2d(16, 16, 1), make_conv(16, 32, 2), nn.Sequential(*make_upsampler(64))
        self.decoder = nn.Sequential(*make_blocks(32, 2), *make_upsampler(32), make_conv(16, 3))

    def encode_style(self, image: Tensor) -> None:
        return None

    def forward(self, image: Tensor, style: None) -> Tensor:
        (mean, deviation), (height, width) = compute_moments(image), image.shape[2:]
        border = 32
        padding = border, border + -width % 4, border, border + -height % 4
        x = nn.functional.pad((image - mean) / deviation, padding, "reflect")
        shallow = self.shallow(x)
        x = self.down(torch.addcmul(shallow, shallow, self.gate(shallow).sigmoid_())) + self.lift(self.deep(x))
        return self.decoder(x)[..., border : border + height, border : border + width] / 4 + 0.5


def make_runner(
    network: nn.Module,
    style: np.ndarray,
    *,
    device: str = "cpu",
    dtype: torch.dtype = torch.float32,
    compiled: bool = False,
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function between uint8 host images, with `style` already encoded, like `Stylizer`."""
    layout = torch.channels_last
    network = network.to(device, dtype, memory_format=layout).eval()
    options = {"freezing": True, "triton.cudagraphs": True}  # freezing fuses each ReLU into its convolution
    forward = torch.compile(network, dynamic=False, options=options) if compiled else network

    def to_tensor(image: np.ndarray) -> Tensor:
        return torch.tensor(image, device=device)[None].permute(0, 3, 1, 2).to(dtype, memory_format=layout) / 255

    with torch.inference_mode():
        encoded = network.encode_style(to_tensor(style))

    @torch.inference_mode()
    def run(image: np.ndarray) -> np.ndarray:
        return (forward(to_tensor(image), encoded)[0].clamp(0, 1) * 255).byte().permute(1, 2, 0).cpu().numpy()

    return run


def make_training_step(
    batch: dict[str, np.ndarray], device: str, channels_last: bool, half: bool
) -> Callable[[], float]:
    """Returns a step of configs/adain.py: equations 10 to 13 and Adam, with `half` in bfloat16."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = AdaIN(16).to(device, memory_format=layout)
    network.stages.requires_grad_(False)
    optimizer = torch.optim.Adam(network.decoder.parameters(), 1e-4, fused=True)
    mse = nn.functional.mse_loss

    def compute_style_loss(x: Tensor, style: Tensor, level: int) -> Tensor:
        pairs = zip(*([p for row in split_patches(t, level) for p in row] for t in (x, style)), strict=True)
        return sum(sum(map(mse, compute_moments(p), compute_moments(s))) for p, s in pairs) / level**2

    def run_step() -> float:
        contents, styles = (
            torch.from_numpy(batch[name]).to(device).permute(0, 3, 1, 2).contiguous(memory_format=layout)
            for name in ("photos", "paintings")
        )
        with torch.autocast(device, torch.bfloat16, enabled=half):
            content, style_features = network.encode(contents), network.extract_features(styles)
            target = apply_patchified_adain(content, style_features[-1], 2)
            result_features = network.extract_features(network.decoder(target))
            global_target = apply_adain(content, compute_moments(style_features[-1]))
            loss = 0.9 * mse(result_features[-1], target) + 0.1 * mse(result_features[-1], global_target)
            for x, style in zip(result_features, style_features, strict=True):
                loss = loss + 9 * compute_style_loss(x, style, 2) + compute_style_loss(x, style, 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return run_step


if __name__ == "__main__":
    content, style = (np.asarray(Image.open(path).convert("RGB")) for path in sys.argv[1:3])
    stylize = make_runner(MicroAST(), style, device="cuda" if torch.cuda.is_available() else "cpu")
    Image.fromarray(stylize(content)).save(sys.argv[3], quality=95, subsampling=0)
