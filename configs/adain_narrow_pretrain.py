"""Stage one of Patchified AdaIN at the width of the bundled narrow VGG.

python train.py --config configs/adain_narrow_pretrain.py --content photos/ --style paintings/

configs/adain_narrow.py takes the run directory as --start.
"""

from dataclasses import dataclass
from typing import Literal

from jaxstyle.training.config import PretrainConfig


@dataclass(frozen=True)
class Config(PretrainConfig):
    narrow: bool = True
    steps: int = 2000
    crop_size: int = 160
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: float = 2e-3
    encoder_rate: float = 0.02
    warmup_steps: int = 100
    checkpoint_every: int = 1000
