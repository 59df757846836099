"""CTDP with the paper's literal loss weights and Adam, and none of our own terms.

python train.py --config configs/ctdp_paper.py --style painting.jpg --content tfds:coco/2017

Meant for a GPU. The paper gives no step count or batch size, and its style weight suits some paintings only.
"""

from dataclasses import dataclass
from typing import Literal

from jaxstyle.training.config import CTDPConfig


@dataclass(frozen=True)
class Config(CTDPConfig):
    steps: int = 20_000
    optimizer: Literal["muon", "adam"] = "adam"
    learning_rate: float = 1e-3
    warmup_steps: int = 0
    decay_share: float = 0.0
    clip_norm: float = 0.0
    average: float = 0.0
    absolute: bool = True
    content_weight: float = 1.0
    style_weights: tuple[float, float, float] = (1e5, 1e5, 1e5)
    adversarial_weight: float = 1.0
    mtv_weight: float = 2e-5
    consistency_weight: float = 1.0
    matching_weight: float = 0.0
    tone_weight: float = 0.0
    detail_weight: float = 0.0
    flatness_weight: float = 0.0
    palette_weight: float = 0.0
    roughness_weight: float = 0.0
    range_weight: float = 0.0
    input_noise: float = 0.0
