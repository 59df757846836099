"""The recipe behind the bundled `vgg` decoder. Add `--start vgg` to go on from its weights.

python train.py --config configs/vgg.py --content photos/ --style paintings/

Meant for a GPU. docs/models.md has the scores.
"""

from dataclasses import dataclass

from jaxstyle.training.config import RecipeConfig


@dataclass(frozen=True)
class Config(RecipeConfig):
    network: str = "vgg"
    steps: int = 12_000
    learning_rate: float = 1e-3
    checkpoint_every: int = 1000
