"""Stage two of Patchified AdaIN at the width of the bundled narrow VGG: the recipe behind `vgg-paper`.

python train.py --config configs/adain_narrow.py --start runs/adain_narrow_pretrain --content photos/ --style paintings/

docs/papers.md has the loss curves and the scores.
"""

from dataclasses import dataclass
from typing import Literal

from jaxstyle.training.config import AdaINConfig


@dataclass(frozen=True)
class Config(AdaINConfig):
    narrow: bool = True
    steps: int = 4000
    crop_size: int = 160
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: float = 2e-3
    warmup_steps: int = 100
    checkpoint_every: int = 1000
