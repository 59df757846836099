"""Fine-tunes a bundled CTDP model to your painting, in a few minutes on two CPU cores.

python train.py --config configs/ctdp_quick.py --style painting.jpg
"""

from dataclasses import dataclass

from jaxstyle.training.config import CTDPConfig


@dataclass(frozen=True)
class Config(CTDPConfig):
    start: str | None = "ctdp-starry_night"
    steps: int = 600
    batch_size: int = 4
    crop_size: int = 128
    side_share: float = 0.25
    checkpoint_every: int = 200
    learning_rate: float = 4e-3
    warmup_steps: int = 10
