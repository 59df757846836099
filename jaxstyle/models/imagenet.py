"""The ImageNet weights of VGG: from the Hugging Face hub, or from a file."""

import contextlib
import hashlib
import json
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxstyle.errors import InputError, describe_error
from jaxstyle.io.files import get_cache_directory, write_bytes
from jaxstyle.models.header import open_safetensors
from jaxstyle.models.tensors import from_torch_layout, with_tensors
from jaxstyle.models.torch_files import read_state_dict
from jaxstyle.models.vgg import VGGEncoder, list_vgg_layers

Progress = Callable[[int, int], None]

REPOSITORY = "timm/vgg16.tv_in1k"
REVISION = "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
# Of the convolution tensors' bytes, in the order of their sorted names.
CHECKSUM = "078638ce6dc4d079eee5a41fa93076da517701b79048a5e1800b19d4e5f6be3e"
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def _map_torchvision_names(depth: int) -> dict[str, str]:
    """torchvision numbers every convolution, ReLU and pooling."""
    names: dict[str, str] = {}
    for count, (layer, _, _) in enumerate(list_vgg_layers(depth, "conv4_3")):
        index = 2 * count + int(layer[4]) - 1
        names |= {f"features.{index}.weight": f"{layer}.kernel", f"features.{index}.bias": f"{layer}.bias"}
    return names


def _matches_checksum(tensors: dict[str, np.ndarray]) -> bool:
    return hashlib.sha256(b"".join(tensors[name].tobytes() for name in sorted(tensors))).hexdigest() == CHECKSUM


def _download(progress: Progress | None) -> dict[str, np.ndarray]:
    """Ranged reads fetch only the convolutions: 31 MB of 553 MB."""
    from huggingface_hub import hf_hub_url
    from huggingface_hub.utils import build_hf_headers, http_backoff

    url = hf_hub_url(REPOSITORY, "model.safetensors", revision=REVISION)

    def read_range(start: int, stop: int, **retry_options: Any) -> bytes:
        headers = build_hf_headers(library_name="jaxstyle") | {"Range": f"bytes={start}-{stop - 1}"}
        response = http_backoff("GET", url, headers=headers, follow_redirects=True, timeout=30, **retry_options)
        if response.status_code != 206:
            raise OSError(f"HTTP status {response.status_code}")
        return response.content

    # The first request is not retried after a connection error, so that an offline machine fails at once.
    data_start = 8 + struct.unpack("<Q", read_range(0, 8, retry_on_exceptions=()))[0]
    index = json.loads(read_range(8, data_start))
    spans = {name: index[name]["data_offsets"] for name in _map_torchvision_names(16)}
    total, done, tensors = sum(stop - start for start, stop in spans.values()), 0, {}
    for name, (start, stop) in spans.items():
        if progress:
            progress(done, total)
        data = read_range(data_start + start, data_start + stop)
        tensors[name] = np.frombuffer(data, "<f4").reshape(index[name]["shape"])
        done += stop - start
    if progress:
        progress(total, total)
    if not _matches_checksum(tensors):
        raise OSError("the checksum does not match")
    return tensors


def _read_weights(path: Path, depth: int) -> dict[str, np.ndarray]:
    if path.suffix in (".pth", ".pt"):
        return read_state_dict(path)
    with open_safetensors(path) as file:
        return {name: file.get_tensor(name) for name in _map_torchvision_names(depth).keys() & file.keys()}


def _load_from_hub(progress: Progress | None) -> dict[str, np.ndarray]:
    cached = get_cache_directory() / f"vgg16-{REVISION[:8]}.safetensors"
    with contextlib.suppress(InputError):
        if _matches_checksum(tensors := _read_weights(cached, 16)):
            return tensors
    try:
        tensors = _download(progress)
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        raise InputError(
            f"cannot download VGG-16 ({describe_error(error)}): save model.safetensors from "
            f"https://huggingface.co/{REPOSITORY} and pass it as vgg_weights",
            "vgg_weights",
        ) from error
    with contextlib.suppress(OSError, InputError):  # a read-only cache only means another download
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(cached, safetensors.numpy.save(tensors))
    return tensors


def load_imagenet_tensors(
    depth: int, path: str | os.PathLike[str] | None, progress: Progress | None = None
) -> dict[str, np.ndarray]:
    """Returns a `VGGEncoder`'s tensors up to conv4_3. `path` is a file in torchvision's layout."""
    if path is None and depth != 16:
        url = "https://huggingface.co/timm/vgg19.tv_in1k"
        raise InputError(f"VGG-19 needs vgg_weights: save model.safetensors from {url}", "vgg_weights")
    state = _load_from_hub(progress) if path is None else _read_weights(Path(path), depth)
    tensors = {"input.kernel": np.diag(1 / _DEVIATION)[None, None], "input.bias": -_MEAN / _DEVIATION}
    for torch_name, name in _map_torchvision_names(depth).items():
        if torch_name not in state:
            raise InputError(f"{path}: not torchvision's VGG-{depth} (the tensor {torch_name} is missing)")
        tensors[name] = from_torch_layout(state[torch_name])
    return tensors


def load_imagenet_encoder(
    depth: int = 16,
    path: str | os.PathLike[str] | None = None,
    *,
    last: str = "conv4_1",
    progress: Progress | None = None,
) -> VGGEncoder:
    return with_tensors(VGGEncoder(None, depth, last=last), load_imagenet_tensors(depth, path, progress), path)
