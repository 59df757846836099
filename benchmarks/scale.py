"""Large images, directories and many distinct sizes."""

import gc
import math
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import jaxstyle
from benchmarks.harness import Rows, format_ratio, load_content, load_style, run_python, time_interleaved


def _run_draft_command(source: Path, *flags: object, **environment: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        files = "--content", source, "--output", Path(directory, source.name)
        return run_python("infer.py", *files, "--quality", "draft", *flags, **environment)


def _time_network(content: np.ndarray) -> float:
    return time_interleaved({"": partial(jaxstyle.Stylizer(load_style()), content)}, 2)[""] / 1e3


def measure_large(sizes: list[str]) -> Rows:
    """The command on one large JPEG, as a draft."""
    cases = [("lite", 10, 1), ("lite", 100, 1), ("vgg", 6, 1), ("ctdp-starry_night", 24, 1), ("lite", 48, None)]
    with tempfile.TemporaryDirectory() as directory:
        for model, megapixels, stroke in cases:
            height, source = round(math.sqrt(megapixels * 1e6 * 0.75)), Path(directory, "content.jpg")
            jaxstyle.write_image(source, load_content(height, height * 4 // 3))
            seconds, peak = _run_draft_command(source, "--model", model, *(["--stroke", stroke] if stroke else []))
            figures = {"seconds": seconds, "per megapixel": seconds / megapixels, "peak MB": peak}
            yield {"model": model, "megapixels": megapixels, "stroke": stroke or "default"} | figures


def measure_folders(sizes: list[str]) -> Rows:
    """The command on 200 JPEGs, as `lite` drafts, in seconds. Mixed heights and widths each run from 300 to 1,100."""
    mixed = np.random.default_rng(0).integers(300, 1100, (200, 2))
    size = round(math.sqrt(mixed.prod(1).mean()))
    network, one_size_seconds = 200 * _time_network(load_content(size, size)), None
    for name, shapes in ((f"all {size}x{size}", [(size, size)] * 200), ("200 different sizes", mixed.tolist())):
        with tempfile.TemporaryDirectory() as directory:
            (source := Path(directory, "contents")).mkdir()
            for index, shape in enumerate(shapes):
                jaxstyle.write_image(source / f"{index}.jpg", load_content(*shape))
            cold, warm = (_run_draft_command(source, JAXSTYLE_CACHE=directory)[0] for _ in range(2))
        one_size_seconds = one_size_seconds or cold
        yield {
            "directory": name,
            "cold cache": cold,
            "vs one size": format_ratio(cold / one_size_seconds),
            "warm cache": warm,
            "vs network": format_ratio(warm / network),
        }


def measure_many_sizes(sizes: list[str]) -> Rows:
    """One process that stylizes 300 different sizes with `lite`."""
    style, size_indices = jaxstyle.encode_style(load_style()), np.random.default_rng(0).permutation(100)[:75]
    # Four sizes in a row pad to one shape, so that there are 75 programs to compile and evict.
    shapes = [
        (64 + 8 * (n // 10) - offset, 64 + 8 * (n % 10) - offset) for n in size_indices.tolist() for offset in range(4)
    ]
    for name, stylize in (
        ("`stylize`", partial(jaxstyle.stylize, style=style)),
        ("a `Stylizer`", jaxstyle.Stylizer(style)),
    ):
        start = time.perf_counter()
        for count, shape in enumerate(shapes, 1):
            stylize(load_content(*shape))
            if count in (50, 150, 300):
                gc.collect()
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                mappings = len(Path("/proc/self/maps").read_text().splitlines())
                figures = {"resident MB": pages * os.sysconf("SC_PAGE_SIZE") / 1e6, "mappings": mappings}
                yield {"through": name, "sizes": count} | figures | {"seconds": time.perf_counter() - start}
