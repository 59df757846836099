"""Refinement, in units of one forward and backward pass of VGG-16 in PyTorch."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import torch

import jaxstyle
from benchmarks import baselines
from benchmarks.harness import Rows, load_content, load_style, run_python, time_interleaved
from benchmarks.networks import DEVICE, ON_GPU, SIZES


def make_vgg_pass() -> Callable[[], float]:
    """Returns the unit: to relu4_1 at 512x512 in float32, with the input's gradient only and zero padding."""
    network = baselines.AdaIN(16).to(DEVICE).requires_grad_(False)
    for layer in network.modules():
        layer.padding_mode = "zeros"
    x = torch.rand(1, 3, 512, 512, device=DEVICE, requires_grad=True)
    return lambda: torch.autograd.grad(network.encode(x).sum(), x)[0][0, 0, 0, 0].item()


def measure_refinement(sizes: list[str]) -> Rows:
    """A warm `Stylizer` with `lite`, face detection included."""
    make_stylizer = partial(jaxstyle.Stylizer, load_style(), quality="good")
    runs = {
        "the unit": make_vgg_pass(),
        "`good`, 512x512": partial(make_stylizer(), load_content(512, 512)),
        "`good`, 454x577": partial(make_stylizer(), load_content(454, 577)),
        "`good`, 512x512, abstraction 1": partial(make_stylizer(abstraction=1), load_content(512, 512)),
    }
    ms = time_interleaved(runs, 1, 3)
    ms |= time_interleaved({"`best`, 512x512": partial(make_stylizer(quality="best"), load_content(512, 512))}, 0)
    return ({"work": name, "seconds": value / 1e3, "units": value / ms["the unit"]} for name, value in ms.items())


def measure_refinement_sizes(sizes: list[str]) -> Rows:
    """`good` through a warm `Stylizer` and, on a GPU, through `jit(render)` on device arrays, in milliseconds."""
    stylizer, model = jaxstyle.Stylizer(load_style(), quality="good"), jaxstyle.load_model("lite")
    render = jax.jit(partial(jaxstyle.render, model, quality="good"))
    for size in sizes:
        content = load_content(*SIZES[size])
        runs = {"`Stylizer`": partial(stylizer, content)}
        if ON_GPU and size == "512":
            arguments = jax.device_put((content, jaxstyle.encode_style(load_style())))
            runs["`jit(render)`"] = lambda arguments=arguments: render(*arguments).block_until_ready()
        yield {"size": size} | time_interleaved(runs, 1)


def measure_refinement_commands(sizes: list[str]) -> Rows:
    """The whole command on a JPEG, in the order of the rows. Only the first starts with an empty cache."""
    vgg_pass = make_vgg_pass()

    def time_unit() -> float:
        return time_interleaved({"": vgg_pass}, 0, 2)[""] / 1e3

    cases = [
        ("good", (512, 512), "512x512, empty cache"),
        ("good", (512, 512), "512x512"),
        ("good", (454, 577), "454x577, a new size"),
        ("good", (3000, 4000), "12 megapixels, a new size"),
        ("best", (3000, 4000), "12 megapixels, a new size"),
    ]
    with tempfile.TemporaryDirectory() as directory:
        for quality, size, description in cases:
            jaxstyle.write_image(source := Path(directory, "content.jpg"), load_content(*size))
            flags = "--content", source, "--output", Path(directory, "result.jpg"), "--quality", quality
            unit_before, (seconds, peak) = time_unit(), run_python("infer.py", *flags, JAXSTYLE_CACHE=directory)
            unit_seconds = (unit_before + time_unit()) / 2  # a shared machine's speed drifts
            figures = {"seconds": seconds, "the unit": unit_seconds, "units": seconds / unit_seconds, "peak MB": peak}
            yield {"work": f"`{quality}`, {description}"} | figures
