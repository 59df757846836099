import os
import signal
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxstyle
from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO
from jaxstyle.io.arrays import resize
from tests.helpers import ROOT, make_torchvision_vgg

# Compiling is most of the tests' time, so all processes share one cache, which is not the user's own.
CACHE = Path(os.environ.setdefault("JAXSTYLE_CACHE", str(ROOT / ".test_cache")))
jax.config.update("jax_compilation_cache_dir", str(CACHE / "compiled"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
# The images are tiny, so optimizing the machine code costs more time than it saves.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# The tests use a GPU if JAX has one, and the workers and their subprocesses share its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if jax.default_backend() == "cpu":  # keeps JAX's warning about an unused GPU out of the subprocesses' output
    os.environ.setdefault("JAX_PLATFORMS", "cpu")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("quick", max_examples=10, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def content_image():
    """Most tests use this one size, and so one compiled program."""
    return resize(jaxstyle.read_image(EXAMPLE_PHOTO), (125, 158))


@pytest.fixture(scope="session")
def style_image():
    return resize(jaxstyle.read_image(EXAMPLE_PAINTING), (256, 256))


@pytest.fixture(scope="session")
def vgg_file(tmp_path_factory):
    """Random weights in torchvision's layout, so that training needs no download."""
    path = tmp_path_factory.mktemp("vgg") / "vgg16.safetensors"
    safetensors.numpy.save_file(make_torchvision_vgg(16), path)
    return str(path)


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one for every program that JAX builds, cached on disk or not. No program is evicted meanwhile."""
    monkeypatch.setattr("jaxstyle.runtime.programs._MAX_PROGRAMS", 10**9)
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
