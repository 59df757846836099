"""The face mask of `Stylizer` as a pure function, so that a refined file keeps faces as it does."""

# The detector is annotated for NumPy arrays, and here it gets traced ones.
# mypy: disable-error-code="arg-type, return-value"

import jax
import jax.numpy as jnp
from jax import Array

from jaxstyle.inference.faces import INPUT_SIZES, MIN_LOGIT, add_face, find_candidates, select_face
from jaxstyle.io.arrays import scale_size
from jaxstyle.ops.color import to_unit_range
from jaxstyle.runtime.rasters import Raster
from jaxstyle.runtime.tiling import Tiler


def compute_face_mask(content: Raster) -> Raster:
    def search(scale: float) -> Array:
        return find_candidates(to_unit_range(Tiler().resize(content, scale_size(content.size, scale)).crop()), scale)

    def add_best_face(state: tuple[Array, Array]) -> tuple[Array, Array]:
        candidates, mask = state
        box, is_apart = select_face(candidates)
        return candidates * is_apart[:, None], add_face(mask, box)

    candidates = jnp.concatenate([search(input_size / max(content.size)) for input_size in INPUT_SIZES])
    initial = candidates, jnp.zeros(content.size)
    _, mask = jax.lax.while_loop(lambda state: state[0][:, 0].max() > MIN_LOGIT, add_best_face, initial)
    return Raster(mask[..., None], content.size)
