"""`train.py` with a task that compiles in a second, for testing the loop itself. TOY_FAULT breaks things."""

import os
import signal
import sys
from functools import partial

import grain
import jax
import jax.numpy as jnp
from flax import nnx

from jaxstyle.cli.train import main
from jaxstyle.models.base import Model
from jaxstyle.training import loop
from jaxstyle.training.data import augment_content
from jaxstyle.training.task import Task


class Toy(Model):
    kind = "toy"

    def __init__(self):
        self.wide = nnx.Param(jnp.sin(jnp.arange(256.0)).reshape(1, 1, 16, 16) / 4)
        self.bias = nnx.Param(jnp.zeros(16))


class ToyTask(Task):
    def __init__(self, config, progress=None):
        super().__init__(config, progress)
        self.add_photos(16, 32)
        # The example order of the released runs, so that resuming them gives the weights of a new run.
        shuffled = grain.MapDataset.source(self.sources["content"]).seed(config.seed).shuffle().repeat()
        self.streams["photos"] = shuffled.random_map(partial(augment_content, size=16, short_side=32, strong=True))

    def start(self):
        return {"model": Toy()}, {}

    def loss(self, params, frozen, batch, key):
        model, x = params["model"], batch["photos"].mean(-1)
        noisy = x + 0.1 * jax.random.normal(key, x.shape)
        error = ((noisy @ model.wide[0, 0] + model.bias[...] - x) ** 2).mean()
        chance = {"some nan": 0.3, "all nan": 1}.get(os.environ.get("TOY_FAULT"), 0)
        return {"error": error * jnp.where(jax.random.uniform(key) < chance, jnp.nan, 1)}

    def preview(self, model, batch):
        return {"photo": batch["photos"]}


def kill_while_saving(event, arguments):
    """Just before the checkpoint of step 8 would get its final name."""
    if event == "os.rename" and os.path.basename(arguments[1]) == "8":
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    if os.environ.get("TOY_FAULT") == "kill":
        sys.addaudithook(kill_while_saving)
    if os.environ.get("TOY_FAULT") == "full disk":
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1800, 1800))
    loop.TASKS["ctdp"] = ToyTask
    main()
