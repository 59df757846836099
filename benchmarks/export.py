"""Exported models beside their peers, on one runtime at a time."""

from functools import partial

import numpy as np

import jaxstyle
from benchmarks import baselines, runtimes
from benchmarks.harness import Rows, format_ratio, load_content, load_style, time_interleaved
from benchmarks.networks import SIZES
from jaxstyle.export.model import to_onnx


def measure_export(sizes: list[str]) -> Rows:
    """Exported `lite` against MicroAST on the same runtime, with batch, size and style fixed, in milliseconds."""
    for name in sizes:
        size, model = SIZES[name], to_onnx("lite", load_style(), shape=SIZES[name])
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
        peer, content = runtimes.export_peer(baselines.MicroAST(), load_style(), size), load_content(*size)
        for runtime in runtimes.RUNTIMES:
            runs = {
                "ours": runtimes.make_runner(runtime, model.SerializeToString(), blend=np.array(0.5, np.float32)),
                "MicroAST": runtimes.make_runner(runtime, peer),
            }
            ms = time_interleaved({key: partial(run, content) for key, run in runs.items()}, 3, 3)
            yield {"size": name, "runtime": runtime, "vs MicroAST": format_ratio(ms["MicroAST"] / ms["ours"])} | ms


def measure_export_refined(sizes: list[str]) -> Rows:
    """The exported `good` file against a warm `Stylizer` at 512x512, in milliseconds."""
    model = to_onnx("lite", load_style(), shape=(512, 512), quality="good").SerializeToString()
    runs = {
        "ONNX Runtime": runtimes.make_runner("ONNX Runtime", model),
        "`Stylizer`": jaxstyle.Stylizer(load_style(), quality="good"),
    }
    ms = time_interleaved({key: partial(run, load_content(512, 512)) for key, run in runs.items()}, 3, 3)
    yield ms | {"time ratio": format_ratio(ms["ONNX Runtime"] / ms["`Stylizer`"])}
