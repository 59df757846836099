import base64
import contextlib
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import jaxstyle
from jaxstyle.cli.export import main
from tests.helpers import ROOT, abs_diff, skip_unless_ci

EXAMPLE = ROOT / "examples" / "browser"
CAMERA_FLAGS = ["--use-fake-device-for-media-stream"]
BACKEND_FLAGS = {"WebAssembly": [], "WebGPU": ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]}


@contextlib.contextmanager
def open_page(directory, backend="WebAssembly"):
    """The example in Chromium, served from `directory`. A request to another server, or a script error, fails."""
    if not (EXAMPLE / "node_modules").exists():
        skip_unless_ci("no onnxruntime-web: run `npm install` in examples/browser")
    executable = shutil.which("chromium") or skip_unless_ci("chromium is not installed")
    for name in ("index.html", "page.js", "worker.js", "node_modules"):
        (directory / name).symlink_to(EXAMPLE / name)
    handler, errors = functools.partial(SimpleHTTPRequestHandler, directory=directory), []
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        browser = playwright.chromium.launch(executable_path=executable, args=CAMERA_FLAGS + BACKEND_FLAGS[backend])
        context = browser.new_context()
        context.route(lambda other: not other.startswith(url), lambda route: errors.append(route) or route.abort())
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        try:
            yield page
        finally:
            server.shutdown()
    assert not errors


def wait_for_status(page, text):
    """Waits until the page is idle, and then checks its status."""
    status = page.get_by_role("status")
    page.wait_for_function("(x) => !x.textContent.includes('…')", arg=status.element_handle(), timeout=400_000)
    expect(status).to_contain_text(text, timeout=120_000)


def choose_image(page, label, image, directory):
    jaxstyle.write_image(directory / f"{label}.png", image)
    page.get_by_label(label, exact=True).set_input_files(directory / f"{label}.png")


def read_canvas(page):
    encoded = page.evaluate("document.querySelector('canvas').toDataURL()").split(",")[1]
    return jaxstyle.read_image(base64.b64decode(encoded))[..., :3]


def test_draft_from_files_and_from_the_camera(content_image, style_image, tmp_path):
    main(["--output", str(tmp_path / "model.onnx")])
    with open_page(tmp_path) as page:
        wait_for_status(page, "Choose a")
        page.get_by_label("Blend").fill("0.2")
        choose_image(page, "Photo", content_image, tmp_path)
        wait_for_status(page, "Choose a painting")
        page.get_by_label("Painting").set_input_files(EXAMPLE / "page.js")
        wait_for_status(page, "page.js is not an image")
        choose_image(page, "Painting", style_image, tmp_path)
        wait_for_status(page, "Stylized in")
        assert (
            abs_diff(
                read_canvas(page), jaxstyle.stylize(content_image, style_image, blend=0.2, precision="float32")
            ).max()
            <= 2
        )

        page.get_by_role("button", name="Start camera").click()
        wait_for_status(page, "The camera did not start")  # it has no permission yet
        page.context.grant_permissions(["camera"])
        page.get_by_role("button", name="Start camera").click()
        for _ in range(2):  # the fake camera's pattern moves
            previous = page.evaluate("document.querySelector('canvas').toDataURL()")
            page.wait_for_function(
                "(x) => document.querySelector('canvas').toDataURL() != x", arg=previous, polling=200
            )
        assert read_canvas(page).shape == (480, 640, 3)
        track = page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")
        page.get_by_role("button", name="Stop camera").click()
        assert track.evaluate("(x) => x.readyState") == "ended"


@pytest.mark.parametrize("backend", ["WebAssembly", pytest.param("WebGPU", marks=pytest.mark.slow)])
def test_refined_file_matches_stylize(backend, refined, tmp_path):
    (tmp_path / "model.onnx").symlink_to(refined.path)
    with open_page(tmp_path, backend) as page:
        wait_for_status(page, "Choose a photo")
        expect(page.get_by_label("Painting")).to_be_hidden()
        choose_image(page, "Photo", np.pad(refined.content, [(0, 0), (9, 9), (0, 0)]), tmp_path)  # is cropped to fit
        wait_for_status(page, f" ms on {backend}")
        assert abs_diff(read_canvas(page), refined.expected).mean() < 1


def test_missing_model_is_reported(tmp_path):
    with open_page(tmp_path) as page:
        wait_for_status(page, "This page needs model.onnx")
