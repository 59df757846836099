"""Stage one of Patchified AdaIN: a content and a style autoencoder, by reconstruction (equations 2 and 3).

python train.py --config configs/adain_pretrain.py --content photos/ --style paintings/

Meant for a GPU. The encoders start from ImageNet; configs/adain.py takes the run directory as --start.
"""

from dataclasses import dataclass

from jaxstyle.training.config import PretrainConfig


@dataclass(frozen=True)
class Config(PretrainConfig):
    steps: int = 20_000
    checkpoint_every: int = 1000
