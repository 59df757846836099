"""The dtype of the convolutions."""

import jax

from jaxstyle.ops.convolution import is_bfloat16_faster

_MIN_BFLOAT16_CAPABILITY = 8.0  # NVIDIA's compute capability


def get_compute_dtype(precision: str | None) -> str:
    """Returns `precision`; by default bfloat16, where the device has instructions for it."""
    return precision or ("bfloat16" if _has_bfloat16() else "float32")


def _has_bfloat16() -> bool:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return is_bfloat16_faster()
    if "cuda" in device.client.platform_version.lower():
        return float(device.compute_capability) >= _MIN_BFLOAT16_CAPABILITY
    return device.platform == "tpu"
