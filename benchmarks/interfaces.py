"""The latency of whole commands, and of each control."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxstyle
from benchmarks.harness import Rows, format_ratio, load_content, load_style, run_python, time_interleaved
from jaxstyle.assets import EXAMPLE_PAINTING


def measure_commands(sizes: list[str]) -> Rows:
    """Whole processes, in seconds. The content is a 1080p JPEG, stylized as a draft."""
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "content.jpg"), Path(directory, "result.jpg")
        jaxstyle.write_image(source, load_content(1080, 1920))
        run_command = partial(
            run_python,
            "infer.py",
            "--content",
            source,
            "--output",
            target,
            "--quality",
            "draft",
            JAXSTYLE_CACHE=directory,
        )
        runs = {
            "`jaxstyle`, empty cache": lambda: run_command(JAXSTYLE_CACHE=tempfile.mkdtemp(dir=directory)),
            "`jaxstyle`": run_command,
            "`jaxstyle --stroke 1`": partial(run_command, "--stroke", 1),
            "PyTorch script with MicroAST": partial(
                run_python, "benchmarks/baselines.py", source, EXAMPLE_PAINTING, target
            ),
        }
        (cold, cold_ms), *warm = time_interleaved(runs, 0, 5).items()
        yield {"command": cold, "seconds": cold_ms / 1e3, "vs warm": format_ratio(cold_ms / warm[0][1])}
        yield from (
            {"command": name, "seconds": ms / 1e3, "vs script": format_ratio(warm[-1][1] / ms)} for name, ms in warm
        )
        runs = {
            "`jaxstyle --help`": partial(run_python, "infer.py", "--help"),
            "`jaxstyle --blend 7`": partial(run_python, "infer.py", "--blend", 7, expected_status=2),
            "`jaxstyle-train --config ctdp --help`": partial(run_python, "train.py", "--config", "ctdp", "--help"),
        }
        yield from ({"command": name, "seconds": ms / 1e3} for name, ms in time_interleaved(runs, 1).items())


def measure_controls(sizes: list[str]) -> Rows:
    """`stylize` with an unencoded style and `stroke=1`, in milliseconds; and compilations when the value changes."""
    compilations: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: (
            compilations.append(event) if event.endswith("jaxpr_to_mlir_module_duration") else None
        )
    )
    styles, ctdp = [load_style(), load_content(400, 300, "chelsea")], {"model": "ctdp-starry_night", "style": None}
    left_half = np.arange(64)[None] < 32
    cases: dict[str, tuple[dict[str, object], dict[str, object]]] = {
        "default, then blend": ({}, {"blend": 0.1}),
        "strength": ({"strength": 0.5}, {"strength": 0.7}),
        "grid, seams": ({"grid": (5, 5)}, {"grid": (3, 4), "seams": "hard"}),
        "rotate, zoom, flip": ({"rotate": 30}, {"rotate": 70, "zoom": 0.2, "flip": "both"}),
        "content_rotate": ({"content_rotate": 30}, {"content_rotate": 70}),
        "weights": ({"style": styles, "weights": (1, 2)}, {"weights": (3, 1)}),
        "two masks": ({"style": styles, "mask": [left_half, ~left_half]}, {"mask": [~left_half, left_half]}),
        "preserve_color": ({"preserve_color": True}, {"blend": 0.1}),
        "stroke=2": ({"stroke": 2}, {"blend": 0.1}),
        "wct": ({"transform": "wct"}, {"blend": 0.1}),
        "CTDP, then color": (ctdp, {"color": 0.5}),
        "CTDP all": (ctdp | {"branch": "all"}, {"texture": 0.5}),
        "CTDP smooth, noise": (ctdp | {"smooth": True, "noise": 1}, {"noise": 0.5, "seed": 3}),
    }
    content = load_content(600, 904)
    for name, (first, second) in cases.items():
        options = {"style": styles[0], "stroke": 1} | first
        ms = time_interleaved({"904x600": partial(jaxstyle.stylize, content, **options)}, 0.7)
        compilations.clear()
        jaxstyle.stylize(content, **options | second)
        yield {"control": name} | ms | {"compilations": len(compilations)}
