"""The loss network that refinement optimizes against, distilled from VGG-16.

python train.py --config configs/loss_network.py --content photos/ --style paintings/

To use the result, put its model.safetensors in place of the bundled loss-network.safetensors.
"""

from dataclasses import dataclass
from typing import Literal

from jaxstyle.training.config import DistillConfig


@dataclass(frozen=True)
class Config(DistillConfig):
    network: Literal["narrow_vgg", "loss_network"] = "loss_network"
    steps: int = 8000
    batch_size: int = 16
    crop_size: int = 96
    learning_rate: float = 3e-3
    checkpoint_every: int = 1000
    half: bool = True
