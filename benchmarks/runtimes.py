"""ONNX models on the runtimes that a user could choose, with uint8 input and output."""

import io
import os
import sys
import warnings
from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # with it, importing OpenVINO sends telemetry
import openvino  # noqa: E402

onnxruntime.disable_telemetry_events()
_CORE_COUNT = len(os.sched_getaffinity(0))
_HAS_BFLOAT16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
RUNTIMES = {"ONNX Runtime": None, "OpenVINO float32": "f32"} | ({"OpenVINO bfloat16": "bf16"} if _HAS_BFLOAT16 else {})


def export_peer(network: nn.Module, style: np.ndarray, size: tuple[int, int]) -> bytes:
    """Returns `network` as an ONNX model of fixed `size`, with `style` encoded."""

    def to_channels_first(image: Tensor) -> Tensor:
        return image.permute(0, 3, 1, 2).float() / 255

    class EndToEnd(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network, self.style = (
                network.eval(),
                network.encode_style(to_channels_first(torch.tensor(style)[None])),
            )

        def forward(self, content: Tensor) -> Tensor:
            stylized = self.network(to_channels_first(content), self.style)
            return (stylized.clamp(0, 1) * 255).to(torch.uint8).permute(0, 2, 3, 1)

    # Tracing runs the network, so it uses a small input, and the size is fixed afterwards.
    file, sample = io.BytesIO(), torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    names = {"input_names": ["content"], "dynamic_axes": {"content": {1: "height", 2: "width"}}}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(EndToEnd(), (sample,), file, **names, opset_version=18, dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    for dimension, length in zip(model.graph.input[0].type.tensor_type.shape.dim[1:3], size, strict=True):
        dimension.dim_value = length
    return model.SerializeToString()


def make_runner(runtime: str, model: bytes, **extra_inputs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """`runtime` is one of `RUNTIMES`, and `extra_inputs` are the inputs other than `content`."""
    if (precision := RUNTIMES[runtime]) is None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _CORE_COUNT
        options.add_session_config_entry("session.force_spinning_stop", "1")  # spinning threads slow the next run
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return lambda image: session.run(None, {"content": image[None], **extra_inputs})[0][0]
    core, settings = openvino.Core(), {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": _CORE_COUNT}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    return lambda image: compiled({"content": image[None], **extra_inputs})[0][0]
