import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"


def build_python_command(*arguments):
    return [sys.executable, *map(str, arguments)]


def build_environment(**extra):
    platform = {"JAX_PLATFORMS": "cpu"} if "JAX_NUM_CPU_DEVICES" in extra else {}  # a GPU would take precedence
    return os.environ | {"PYTHONPATH": str(ROOT)} | platform | extra


def run_python(*arguments, cwd=ROOT, **extra):
    return subprocess.run(
        build_python_command(*arguments),
        cwd=cwd,
        env=build_environment(**extra),
        capture_output=True,
        text=True,
        timeout=500,
    )


def skip_unless_ci(reason):
    """Skips a test for a missing dependency, except in CI, where it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def abs_diff(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


def compute_psnr(first, second):
    return 10 * np.log10(255**2 / max((abs_diff(first, second) ** 2).mean(), 1e-10))


def make_quadrants(colors, size=256):
    """Returns a lightly textured image with one colour in each quadrant, in row-major order."""
    flat = np.reshape(colors, (2, 2, 3)).repeat(size // 2, 0).repeat(size // 2, 1)
    return np.clip(flat + np.random.default_rng(0).normal(0, 12, (size, size, 1)), 0, 255).astype(np.uint8)


def compute_quadrant_means(image):
    return np.array([q.mean((0, 1)) for half in np.array_split(image, 2) for q in np.array_split(half, 2, 1)])


def make_torchvision_vgg(depth):
    indices = {16: (0, 2, 5, 7, 10, 12, 14, 17, 19, 21), 19: (0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25)}[depth]
    widths = [3, 64, 64, 128, 128, *[256] * (3 if depth == 16 else 4), 512, 512, 512]
    rng, tensors = np.random.default_rng(0), {}
    for index, inputs, outputs in zip(indices, widths, widths[1:], strict=False):
        weight = rng.normal(0, (2 / 9 / inputs) ** 0.5, (outputs, inputs, 3, 3))
        tensors[f"features.{index}.weight"] = weight.astype(np.float32)
        tensors[f"features.{index}.bias"] = np.full(outputs, 0.05, np.float32)
    return tensors
