"""A config with its own network, task and metrics: a colour grade that learns a painting's palette.

python train.py --config examples/own_task.py --style painting.jpg
python -c "import examples.own_task, jaxstyle; jaxstyle.stylize('photo.jpg', model='runs/own_task')"
"""

from dataclasses import dataclass
from typing import Annotated

import jax.numpy as jnp
from flax import nnx
from jax import Array

import jaxstyle
from jaxstyle.assets import EXAMPLE_PAINTING
from jaxstyle.models.imagenet import Progress
from jaxstyle.models.layers import Conv
from jaxstyle.objectives.losses import palette_loss, tone_loss
from jaxstyle.options import About
from jaxstyle.specs import Spec
from jaxstyle.training.config import TrainConfig
from jaxstyle.training.task import Params, Task, Terms


@jaxstyle.register_model
class Grade(jaxstyle.Model):
    kind, spec = "grade", Spec("one painting's colours")

    def __init__(self, rngs: nnx.Rngs | None) -> None:
        self.hidden, self.head = Conv(3, 32, rngs, size=1), Conv(32, 3, rngs, size=1, gain=0.1)

    def __call__(self, image: Array) -> Array:
        return image + self.head(self.hidden(image - 0.5, relu=True))

    def paint(self, features: tuple[Array, ...], *_: object) -> tuple[Array, ...]:
        return (self(features[0]),)


class GradeTask(Task["Config", Array]):
    def __init__(self, config: Config, progress: Progress | None = None) -> None:
        super().__init__(config, progress)
        self.add_photos(config.crop_size, short_side=config.crop_size)
        self.style = jaxstyle.read_image(config.style or EXAMPLE_PAINTING)[None, ..., :3] / 255

    def start(self) -> tuple[Params, Array]:
        return {"model": self.starting_model("grade") or Grade(nnx.Rngs(self.config.seed))}, jnp.asarray(self.style)

    def loss(self, params: Params, frozen: Array, batch: dict[str, Array], key: Array) -> Terms:
        result = params["model"](batch["photos"])
        tone = self.config.tone_weight * tone_loss(result, batch["photos"])
        return {"palette": palette_loss(result, frozen, key), "tone": tone}


@dataclass(frozen=True)
class Config(TrainConfig):
    task = GradeTask

    steps: int = 300
    crop_size: int = 64
    learning_rate: float = 0.02
    warmup_steps: int = 0
    tensorboard: bool = True
    tone_weight: Annotated[float, About("weight of keeping the content's luminance", low=0)] = 0.1

    def report(self, metrics: dict[str, float]) -> None:
        if metrics["step"] % 20 == 0:
            print(f"step {metrics['step']}: palette {metrics['palette']:.4f}")
