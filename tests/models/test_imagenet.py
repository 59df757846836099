import hashlib
import http.server
import threading
import time
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from jaxstyle import InputError
from jaxstyle.models import imagenet
from tests.helpers import make_torchvision_vgg

TENSORS = make_torchvision_vgg(16)
CHECKSUM = hashlib.sha256(b"".join(map(TENSORS.get, sorted(TENSORS)))).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local mock of the hub, which serves range requests."""
    data = safetensors.numpy.save(TENSORS | {"classifier": np.zeros(10**6, "f4")})
    state = SimpleNamespace(
        sent_bytes=0, is_available=True, size=len(data), rate_limit_count=0, interruptions=0, tokens=set()
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            state.tokens.add(self.headers["Authorization"])
            state.rate_limit_count -= 1
            self.send_response(status := 429 if state.rate_limit_count >= 0 else 206 if state.is_available else 503)
            self.send_header("Content-Length", str(last + 1 - first if status == 206 else 0))
            self.end_headers()
            if status == 206 and last - first > 10**6 and state.interruptions:
                state.interruptions -= 1
                self.wfile.write(data[first : first + 1000])
            elif status == 206:
                state.sent_bytes += self.wfile.write(data[first : last + 1])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(imagenet, "CHECKSUM", CHECKSUM)
        monkeypatch.setenv("JAXSTYLE_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_TOKEN", "made-is_available")
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        yield state
        server.shutdown()


def test_download_reads_only_the_convolutions_sends_the_token_retries_and_is_cached(hub):
    fractions, hub.rate_limit_count, hub.interruptions = [], 2, 2
    imagenet.load_imagenet_tensors(16, None, lambda done, total: fractions.append(done / total))
    assert hub.sent_bytes == hub.size - 4 * 10**6 and fractions[0] == 0 and fractions[-1] == 1
    assert hub.tokens == {"Bearer made-is_available"}
    hub.is_available = False
    kernel = imagenet.load_imagenet_tensors(16, None)["conv3_1.kernel"]
    np.testing.assert_array_equal(kernel, TENSORS["features.10.weight"].transpose(2, 3, 1, 0))


@pytest.mark.parametrize(("is_available", "cause"), [(True, "checksum"), (False, "503")])
def test_failed_download_names_the_cause_and_vgg_weights(hub, tmp_path, monkeypatch, is_available, cause):
    monkeypatch.setattr(imagenet, "CHECKSUM", "0")
    hub.is_available = is_available
    with pytest.raises(InputError, match=f"{cause}.*vgg_weights"):
        imagenet.load_imagenet_tensors(16, None)
    assert not list(tmp_path.iterdir())


def test_download_succeeds_without_a_writable_cache(hub, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXSTYLE_CACHE", str(tmp_path / "file" / "cache"))
    np.testing.assert_array_equal(imagenet.load_imagenet_tensors(16, None)["conv1_1.bias"], TENSORS["features.0.bias"])


def test_vgg_19_comes_from_a_file(tmp_path, vgg_file):
    tensors = make_torchvision_vgg(19)
    safetensors.numpy.save_file(tensors, tmp_path / "19.safetensors")
    kernel = imagenet.load_imagenet_encoder(19, tmp_path / "19.safetensors").conv4_1.kernel[...]
    np.testing.assert_array_equal(kernel, tensors["features.19.weight"].transpose(2, 3, 1, 0))
    with pytest.raises(InputError, match="not torchvision's VGG-19"):
        imagenet.load_imagenet_encoder(19, vgg_file)
