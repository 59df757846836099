"""Style augmentation inside a jitted training step: a classifier learns to be invariant to style.

python examples/augment.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import jaxstyle
from jaxstyle.assets import PAINTINGS, PHOTOS


def train(step_count: int = 100, size: int = 32) -> list[float]:
    model, optimizer = jaxstyle.load_model("lite"), optax.adam(3e-3)
    contents = np.stack(
        [jaxstyle.read_image(path)[: 8 * size : 8, : 8 * size : 8] for path in sorted(PHOTOS.glob("c*"))]
    )
    # Encoded styles are pytrees, so they stack, and a step can index them.
    encoded = [jaxstyle.encode_style(path, model=model) for path in sorted(PAINTINGS.iterdir())]
    styles = jax.tree.map(lambda *leaves: jnp.stack(leaves), *encoded)

    def augment_image(content: Array, key: Array) -> Array:
        style_key, blend_key = jax.random.split(key)
        style = jax.tree.map(lambda leaf: leaf[jax.random.randint(style_key, (), 0, len(encoded))], styles)
        return jaxstyle.render(model, content / 255, style, blend=jax.random.uniform(blend_key), strength=0.7)

    def compute_loss(weights: Array, images: Array) -> Array:
        logits = (images.reshape(len(images), -1) - 0.5) @ weights
        return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(len(images))).mean()

    @jax.jit
    def train_step(weights: Array, state: optax.OptState, key: Array) -> tuple[optax.Params, optax.OptState, Array]:
        images = jax.vmap(augment_image)(jnp.asarray(contents), jax.random.split(key, len(contents)))
        loss, gradients = jax.value_and_grad(compute_loss)(weights, images)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, updates), state, loss

    weights, losses = jnp.zeros((3 * size**2, len(contents))), []
    state = optimizer.init(weights)
    for index in range(step_count):
        weights, state, loss = train_step(weights, state, jax.random.key(index))
        losses.append(float(loss))
    return losses


if __name__ == "__main__":
    print("loss: {:.3f} at first, {:.3f} at last".format(*train()[::99]))
