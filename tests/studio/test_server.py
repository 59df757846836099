"""Access control, the API and the page's routes, against a server in its own process."""

import dataclasses
import io
import json
import signal
import socket
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import png
import pytest
import urllib3
from numpy.testing import assert_array_equal
from PIL import Image

from jaxstyle import Stylizer, read_image
from jaxstyle.assets import EXAMPLE_PHOTO, find_bundled_models
from jaxstyle.cli.infer import main
from jaxstyle.controls import Controls
from jaxstyle.studio.cache import LRUCache
from jaxstyle.studio.images import StudioImage
from jaxstyle.studio.jobs import Job
from jaxstyle.studio.models import ModelInfo
from jaxstyle.studio.renderer import StylizeRequest, render_draft
from jaxstyle.studio.server import Studio
from tests.studio.server import Server, encode_png, wait_until

TINY_PNG = encode_png(np.zeros((4, 4, 3), np.uint8))


def create_form(**fields):
    """A list is a repeated field, and None leaves a field out."""
    fields = {"content": TINY_PNG, "style": TINY_PNG} | fields
    parts = [(name, part) for name, value in fields.items() for part in (value if type(value) is list else [value])]
    return [(name, ("file", part) if type(part) is bytes else str(part)) for name, part in parts if part is not None]


def post_form(server, **fields):
    return server.send_request("POST", "api/v1/stylize", fields=create_form(**fields))


def open_request(server, **fields):
    """Sends a whole request, and returns its socket without reading the response."""
    body, content_type = urllib3.encode_multipart_formdata(create_form(**fields))
    head = f"POST /api/v1/stylize HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def get_queue(server):
    return server.send_request("GET", "api/v1/health").json()["queue"]


def create_page_request(content="astronaut", name="a.jpg", model="ctdp-udnie", **options):
    return {"model": model, "images": {"content": content}, "names": {"content": name}, "options": options}


def encode_animation(image):
    first = Image.fromarray(image)
    first.save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=[first.rotate(5)], duration=100)
    return buffer.getvalue()


def test_on_loopback_other_hosts_and_origins_are_refused(server):
    assert "token" not in server.printed_url
    assert server.send_request("GET", "studio.js").headers["content-type"].startswith("text/javascript")
    assert server.send_request("GET", "page/setup", headers={"Host": "other.example"}).status == 403
    assert server.send_request("POST", "api/v1/stylize", headers={"Origin": "http://other.example"}).status == 403


def test_off_loopback_every_route_needs_the_token_and_ctrl_c_stops_at_once(tmp_path):
    server = Server(tmp_path)
    server.reset_state()
    server.start("--host", "0.0.0.0")
    try:
        (token,) = parse_qs(urlsplit(server.printed_url).query)["token"]
        studio, host = Studio(), {"Host": f"192.0.2.7:{server.port}"}  # as a phone would name this machine
        routes = [(route.methods, route.path[1:]) for route in studio.page.get_routes()]
        routes += [(route.methods, f"api/v1{route.path}") for route in studio.api.get_routes()]
        for methods, path in [*routes, (["GET"], ""), (["GET"], "studio.js"), (["GET"], "missing")]:
            for method in methods:
                for headers in (host, {}, {"Authorization": f"Bearer {token[:-1]}"}):
                    assert server.send_request(method, path, headers=headers).status == 401
        cookie = server.send_request("GET", f"?token={token}", headers=host).headers["set-cookie"].split(";")[0]
        for credentials in ({"Cookie": cookie}, {"Authorization": f"Bearer {token}"}):
            assert server.send_request("GET", "api/v1/health", headers=host | credentials).status == 200

        server.set_flag("block")
        options = {"json": create_page_request(), "preload_content": False}
        with server.send_request("POST", f"page/a/downloads/b?token={token}", **options):
            wait_until(lambda: server.find_events("start"))
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(30) == 130
        assert "Traceback" not in server.read_log()
    finally:
        server.kill()


def test_the_api_returns_the_stylizers_result(server, content_image, style_image):
    server.set_flag("real")
    controls = {"quality": "draft", "blend": 0.25, "preserve_color": False}
    files = {"content": encode_png(content_image), "style": encode_png(style_image)}
    stylizer = Stylizer(style_image, grid=(1, 2), **controls)
    response = post_form(server, grid=[1, 2], **files, **controls)
    assert response.headers["content-type"] == "image/png"
    assert_array_equal(read_image(response.data), stylizer(content_image))

    response = post_form(server, grid="1,2", bit_depth=16, dpi=254, **files, **controls)
    _, _, rows, header = png.Reader(bytes=response.data).read()
    samples = np.array(list(rows)).reshape(content_image.shape)
    assert (
        np.abs(samples / 65535 - stylizer(content_image / np.float32(255))).max() < 1e-4
        and header["physical"].x == 10_000
    )


@pytest.mark.parametrize(
    ("fields", "expected_field"),
    [
        ({"content": None}, "content"),
        ({"content": b"text"}, "content"),
        ({"content": encode_animation(np.eye(20, dtype=np.uint8) * 255)}, "content"),
        ({"style": None}, "style"),
        ({"style": str(EXAMPLE_PHOTO)}, "style"),
        ({"style": TINY_PNG[:50]}, "style"),
        ({"mask": [TINY_PNG, TINY_PNG]}, "mask"),
        ({"detail_mask": str(EXAMPLE_PHOTO)}, "detail_mask"),
        ({"model": str(find_bundled_models()["lite"])}, "model"),
        ({"blend": 1.5}, "blend"),
        ({"blend": "nan"}, "blend"),
        ({"blend": TINY_PNG}, "blend"),
        ({"seed": [1, 2]}, "seed"),
        ({"grid": "2"}, "grid"),
        ({"noise": 1}, "noise"),
        ({"tile": 0}, "tile"),
        ({"format": "jpg", "bit_depth": 16}, "format"),
    ],
)
def test_errors_name_the_field(server, fields, expected_field):
    server.set_flag("real")
    response = post_form(server, **fields)
    assert (response.status, response.json()["field"]) == (400, expected_field)
    assert "--" not in response.json()["error"]


def test_requests_past_the_stated_limits_are_refused(server):
    limits = server.send_request("GET", "api/v1/health").json()["limits"]
    Image.new("1", (8000, limits["pixels"] // 8000 + 1)).save(buffer := io.BytesIO(), "PNG")
    for field, value in [("content", buffer.getvalue()), ("style", buffer.getvalue()), ("size", 9000)]:
        response = post_form(server, **{field: value})
        assert (response.status, response.json()["field"]) == (413, field)
    assert post_form(server, content=bytes(limits["request_bytes"])).status == 413


def test_a_full_queue_answers_429_and_a_disconnection_cancels_the_work(server):
    server.set_flag("block")
    capacity = get_queue(server)["capacity"]
    connections = [open_request(server, seed=seed) for seed in range(capacity)]
    wait_until(lambda: get_queue(server)["length"] == capacity and server.find_events("start"))
    response = post_form(server)
    assert response.status == 429 and int(response.headers["retry-after"]) >= 1
    running = connections.pop(server.find_events("start")[0]["seed"])
    for connection in connections:
        connection.close()
    wait_until(lambda: get_queue(server)["length"] == 1)
    running.close()
    wait_until(lambda: server.find_events("cancel"))
    server.set_flag("block", False)
    assert post_form(server, seed=99).status == 200 and len(server.find_events("start")) == 2


def test_the_schema_has_every_control(server):
    operation = server.send_request("GET", "api/v1/openapi.json").json()["paths"]["/api/v1/stylize"]["post"]
    fields = operation["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
    assert {field.name for field in dataclasses.fields(Controls)} - fields.keys() == {"tile"}
    assert (fields["blend"]["type"], fields["blend"]["minimum"], fields["blend"]["maximum"]) == ("number", 0, 1)
    assert fields["seams"]["enum"] == ["soft", "hard"] and fields["grid"]["maxItems"] == 2


def test_the_page_reads_no_path_and_no_other_browsers_upload(server):
    def get_status(owner, body):
        return server.send_request("POST", f"page/{owner}/draft", json=body).status

    assert get_status("a", create_page_request(model=str(find_bundled_models()["lite"]))) == get_status("a", 3) == 400
    assert get_status("a", create_page_request(str(EXAMPLE_PHOTO))) == 409
    server.send_request("PUT", "page/a/images/x", body=TINY_PNG)
    assert [get_status(owner, create_page_request("x")) for owner in "ab"] == [200, 409]
    server.send_request("DELETE", "page/a/images/x")
    assert get_status("a", create_page_request("x")) == 409


@pytest.mark.parametrize("name", ["moving.gif", "cut-out.jpg", "print.TIF"])
def test_the_download_is_the_file_that_the_command_writes(name, server, tmp_path, monkeypatch, content_image):
    monkeypatch.chdir(tmp_path)
    if name == "moving.gif":
        Path(name).write_bytes(encode_animation(content_image))
    elif name == "cut-out.jpg":
        Path(name).write_bytes(encode_png(np.dstack([content_image, content_image[..., 0]])))
    else:
        Image.fromarray(content_image).save(name, dpi=(300, 300))
    server.set_flag("real")
    server.send_request("PUT", f"page/a/images/{name}", body=Path(name).read_bytes())
    bit_depth = 16 if name == "print.TIF" else 8
    request = create_page_request(name, name, color=0.5, bit_depth=bit_depth)
    response = server.send_request("POST", f"page/a/downloads/{name}", json=request)
    result = json.loads(response.data.splitlines()[-1])["result"]
    main(["--content", name, "--model", "ctdp-udnie", "--color", "0.5", "--bit-depth", str(bit_depth)])
    assert Path(result["name"]).read_bytes() == server.send_request("GET", f"page/a/downloads/{name}/file").data
    assert result["hasView"] == name.endswith("TIF")


def test_no_upload_stays_on_disk_after_sigkill(server, content_image, rng):
    server.set_flag("block")
    server.send_request("PUT", "page/a/images/x", body=encode_animation(content_image))
    large_png = encode_png(rng.integers(0, 256, (800, 800, 3), np.uint8))  # past the size that Starlette spools
    options = {"json": create_page_request("x", "a.gif"), "preload_content": False}
    with server.send_request("POST", "page/a/downloads/y", **options), open_request(server, content=large_png):
        wait_until(lambda: len(server.find_events("start")) == 2)
        assert list(server.temporary_directory.rglob("*.gif"))
        server.kill()
    wait_until(lambda: not list(server.temporary_directory.iterdir()), timeout=60)


@pytest.mark.parametrize("model_name", ["lite", "ctdp-udnie"])
def test_sliders_change_the_draft_without_compiling(model_name, content_image, style_image, compilations):
    model, images = ModelInfo(model_name), {"content": StudioImage.from_bytes("a.png", encode_png(content_image))}
    controls, changes = {"noise": 0.1}, {"color": 0.3, "noise": 0.4}
    if model_name == "lite":
        images["style"] = StudioImage.from_bytes("b.png", encode_png(style_image))
        controls, changes = {"quality": "good", "rotate": 1}, {"blend": 0.2, "rotate": 33, "zoom": 0.3, "grid": (5, 3)}

    def render_image(**change):
        return render_draft(StylizeRequest(model, images, controls | change), Job(None)).image

    first = render_image()
    compilations.clear()
    for name, value in (changes | {"strength": 0.4}).items():
        assert not np.array_equal(render_image(**{name: value}), first)
    assert not compilations


def test_a_mask_of_the_previews_size_is_not_resampled(rng):
    mask = rng.integers(0, 256, (452, 581, 3), np.uint8)  # the preview of 700x900, a little over 512x512 in area
    request = StylizeRequest(ModelInfo("lite"), {"mask": StudioImage.from_bytes("a.png", encode_png(mask))}, {})
    assert_array_equal(request.get_keywords()["mask"], mask)


def test_the_cache_evicts_the_least_recently_used_entry():
    cache = LRUCache(10)
    cache.put("first", 1, 4)
    cache.put("second", 2, 4)
    assert cache.get_or_create("first", pytest.fail) == 1
    cache.put("third", 3, 4)
    assert [cache.get(key) for key in ("first", "second", "third")] == [1, None, 3]
