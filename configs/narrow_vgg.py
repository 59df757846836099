"""The narrow VGG that is the loss network of CTDP's training, distilled from VGG-16.

python train.py --config configs/narrow_vgg.py --content photos/ --style paintings/

To use the result, put its model.safetensors in place of the bundled narrow-vgg.safetensors.
"""

from dataclasses import dataclass

from jaxstyle.training.config import DistillConfig


@dataclass(frozen=True)
class Config(DistillConfig):
    steps: int = 3000
    batch_size: int = 8
    crop_size: int = 96
    checkpoint_every: int = 500
    half: bool = True
