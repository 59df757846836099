"""Stage two of Patchified AdaIN: frozen encoders, and the decoder tuned with equations 10 to 13.

python train.py --config configs/adain.py --start runs/adain_pretrain --content photos/ --style paintings/

Meant for a GPU. Without --start, a new decoder trains on the ImageNet encoder.
"""

from dataclasses import dataclass

from jaxstyle.training.config import AdaINConfig


@dataclass(frozen=True)
class Config(AdaINConfig):
    steps: int = 40_000
    checkpoint_every: int = 1000
    gamma: float = 0.9
    style_weight: float = 10.0
