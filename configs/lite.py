"""The recipe behind the bundled `lite`. Add `--start lite` to go on from its weights.

python train.py --config configs/lite.py --content photos/ --style paintings/

Meant for a GPU. docs/models.md has the scores.
"""

from dataclasses import dataclass

from jaxstyle.training.config import RecipeConfig


@dataclass(frozen=True)
class Config(RecipeConfig):
    steps: int = 25_000
    checkpoint_every: int = 1000
