"""The studio's latency in a real browser, and its API under load."""

import contextlib
import io
import itertools
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import psutil
import urllib3
from playwright.sync_api import sync_playwright

from benchmarks.harness import ROOT, Rows, load_content
from jaxstyle import Stylizer, keep_freed_memory, read_image, write_image
from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO

CLIENT_COUNT = 32
# Moves a slider, and returns the milliseconds until the new image is decoded: the draft, or on release the refinement.
_MOVE_SLIDER = """async ([name, value, releases]) => {
    const [slider, stage, result] = [`[name=${name}]`, "#stage", "#result"].map((text) => document.querySelector(text));
    const waitForChange = (element, attribute) =>
        new Promise((resolve) => new MutationObserver(resolve).observe(element, { attributeFilter: [attribute] }));
    const start = performance.now();
    slider.dispatchEvent(new PointerEvent("pointerdown", { pointerType: "mouse" }));
    Object.assign(slider, { value }).dispatchEvent(new Event("input"));
    if (releases) dispatchEvent(new PointerEvent("pointerup"));
    await (releases ? waitForChange(stage, "aria-busy") : waitForChange(result, "src"));
    await result.decode();
    return performance.now() - start;
}"""


@contextlib.contextmanager
def _start_server() -> Iterator[tuple[str, psutil.Process]]:
    keep_freed_memory()  # as the server does, so that the bare `Stylizer` runs on equal terms
    command = [sys.executable, "-c", "from jaxstyle.cli.studio import main; main()", "--port", "0"]
    with psutil.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.terminate()


def _time_stylizer(stylizer: Stylizer, content: np.ndarray) -> float:
    start = time.perf_counter()
    stylizer(content)
    return time.perf_counter() - start


def measure_studio(sizes: list[str], round_count: int = 5) -> Rows:
    """From moving a slider in Chromium to its decoded 512x512 `lite` image, in milliseconds."""
    with _start_server() as (url, _), sync_playwright() as playwright:
        stylizer, content = Stylizer(EXAMPLE_PAINTING, quality="good", blend=0), read_image(EXAMPLE_PHOTO)
        stylizer(content)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.wait_for_selector("#stage[aria-busy=false]", timeout=0)
        counter, random = itertools.count(1), np.random.default_rng(0)

        def move_slider(name: str, releases: bool = False) -> float:
            value = next(counter) if name == "rotate" else next(counter) / 100
            return page.evaluate(_MOVE_SLIDER, [name, value, releases])

        def interrupt_refinement() -> float:
            page.evaluate("dispatchEvent(new PointerEvent('pointerup'))")
            time.sleep(random.uniform(0.1, 0.8) * min(times["a warm `Stylizer`"]) / 1e3)
            return move_slider("rotate")

        times: dict[str, list[float]] = defaultdict(list)
        for _ in range(round_count):
            times["the refined preview, after Turn"].append(move_slider("rotate", releases=True))
            times["the refined preview, after Blend"].append(move_slider("blend", releases=True))
            times["a warm `Stylizer`"].append(1e3 * _time_stylizer(stylizer, content))
        times["the draft, after Turn"] = [move_slider("rotate") for _ in range(15)]
        times["the draft, after Blend"] = [move_slider("blend") for _ in range(15)]
        times["the draft, after Turn during a refinement"] = [interrupt_refinement() for _ in range(round_count)]
    for name, values in times.items():
        yield {"image": name, "median": float(np.median(values)), "slowest": float(max(values)), "runs": len(values)}


class _Response(NamedTuple):
    time: float
    outcome: str
    server_megabytes: float


def measure_api(sizes: list[str], seconds: float = 300) -> Rows:
    """32 clients post 512x512 images at `quality=good` and obey Retry-After. A correct result equals `Stylizer`'s."""
    with _start_server() as (url, server):
        cases, bare_seconds = [], []
        for seed, name in enumerate(("astronaut", "chelsea", "coffee")):
            stylizer, content = Stylizer(EXAMPLE_PAINTING, quality="good", seed=seed), load_content(512, 512, name)
            write_image(file := io.BytesIO(), content)
            files = {"content": ("content", file.getvalue()), "style": ("style", EXAMPLE_PAINTING.read_bytes())}
            cases.append((files | {"seed": str(seed)}, stylizer(content)))
            bare_seconds.append(_time_stylizer(stylizer, content))
        pool = urllib3.PoolManager(maxsize=CLIENT_COUNT, retries=False, timeout=None)

        def run_client(index: int, deadline: float) -> list[_Response]:
            responses = []
            for fields, expected in itertools.islice(itertools.cycle(cases), index, None):
                response = pool.request("POST", f"{url}api/v1/stylize", fields=fields)
                outcome = str(response.status)
                if response.status == 200:
                    outcome = "correct" if np.array_equal(read_image(response.data), expected) else "wrong"
                responses.append(_Response(time.perf_counter(), outcome, server.memory_info().rss / 1e6))
                time.sleep(int(response.headers.get("retry-after", 0)))
                if time.perf_counter() > deadline:
                    break
            return responses

        run_client(0, deadline=0)  # compiles
        start = time.perf_counter()
        with ThreadPoolExecutor(CLIENT_COUNT) as executor:
            per_client = executor.map(run_client, range(CLIENT_COUNT), itertools.repeat(start + seconds))
            responses = sorted(itertools.chain(*per_client))
        bare_seconds += [_time_stylizer(stylizer, content) for _ in cases]
    outcomes = [response.outcome for response in responses]
    elapsed = responses[-1].time - start
    row: dict[str, object] = {
        "seconds": elapsed,
        "correct results": outcomes.count("correct"),
        "429s": outcomes.count("429"),
    }
    row["anything else"] = len(outcomes) - outcomes.count("correct") - outcomes.count("429")
    row["throughput, of `Stylizer`'s"] = f"{outcomes.count('correct') / elapsed * np.mean(bare_seconds):.0%}"
    fifths = np.array_split([response.server_megabytes for response in responses], 5)
    yield row | {"peak MB in each fifth": ", ".join(f"{fifth.max():.0f}" for fifth in fifths)}
