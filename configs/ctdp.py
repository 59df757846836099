"""CTDP from scratch, with the paper's crop, branches and five losses, measured with the bundled narrow VGG.

python train.py --config configs/ctdp.py --style painting.jpg --content photos/

Meant for a GPU: it takes hours on two CPU cores. docs/training.md has its step time and the ablation flags.
"""

from dataclasses import dataclass

from jaxstyle.training.config import CTDPConfig


@dataclass(frozen=True)
class Config(CTDPConfig):
    steps: int = 2000
    batch_size: int = 8
    crop_size: int = 256
