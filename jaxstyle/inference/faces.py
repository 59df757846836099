"""Face detection with the full-range BlazeFace network (Bazarevsky et al. 2019), in NumPy: nothing is compiled.

The network and its decoding also take traced arrays, which is how an exported model finds faces.
"""

import functools
from collections.abc import Iterator

import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from jaxstyle.assets import FACE_DETECTOR_WEIGHTS
from jaxstyle.io.arrays import Size, scale_size
from jaxstyle.ops.convolution import convolve
from jaxstyle.ops.indexing import get_namespace, is_traced

type Layer = tuple[np.ndarray, np.ndarray]  # kernel, bias

INPUT_SIZES = (96, 256)  # of the long side; the network finds faces of about 10 to 100 pixels
_INPUT_MULTIPLE, _OUTPUT_STRIDE = 32, 4
_ENCODER_DEPTHS, _DECODER_DEPTHS = (2, 2, 2, 3), (2, 2, 1)  # residual blocks in each stage
MIN_LOGIT = 0.5
_BILINEAR_KERNEL = np.outer((1, 2, 1), (1, 2, 1)).astype(np.float32) / 16


@functools.cache
def _load_layers() -> list[Layer]:
    """Returns the convolutions in the order in which `run_network` applies them."""
    tensors = {name: x.astype(np.float32) for name, x in safetensors.numpy.load_file(FACE_DETECTOR_WEIGHTS).items()}
    return [(tensors[f"{index}.kernel"], tensors[f"{index}.bias"]) for index in range(len(tensors) // 2)]


def _correlate(x: np.ndarray, kernel: np.ndarray, stride: int = 1) -> np.ndarray:
    """Applies a 3x3 kernel that is depthwise (3 axes) or dense (4), with zero padding."""
    if is_traced(x):
        return convolve(x, kernel.reshape(3, 3, -1, kernel.shape[-1]), stride)  # type: ignore[return-value]
    windows = sliding_window_view(np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))[::stride, ::stride]
    subscripts = "hwcij,ijc->hwc" if kernel.ndim == 3 else "hwcij,ijco->hwo"
    return np.einsum(subscripts, windows, kernel, optimize=kernel.ndim == 4)


def _convolve(x: np.ndarray, layers: Iterator[Layer], stride: int = 1) -> np.ndarray:
    """Applies the next layer, whose kernel has 2 axes if it is pointwise."""
    kernel, bias = next(layers)
    return (x @ kernel if kernel.ndim == 2 else _correlate(x, kernel, stride)) + bias


def _apply_bottleneck(x: np.ndarray, layers: Iterator[Layer], stride: int = 1) -> np.ndarray:
    """Two separable convolutions, with a residual connection where `stride` is 1."""
    hidden = _convolve(_convolve(x, layers, stride), layers).clip(0)
    output = _convolve(_convolve(hidden, layers), layers)
    return (output + x if stride == 1 else output).clip(0)


def _upsample_2x(x: np.ndarray) -> np.ndarray:
    """Bilinear interpolation with half-pixel centres."""
    x = get_namespace(x).pad(x.repeat(2, 0).repeat(2, 1), ((1, 1), (1, 1), (0, 0)), "edge")
    return _correlate(x, _BILINEAR_KERNEL[..., None].repeat(x.shape[-1], -1))[1:-1, 1:-1]


def _apply_head(x: np.ndarray, layers: Iterator[Layer]) -> np.ndarray:
    x = _convolve(_convolve(x, layers), layers, 2)
    height, width = x.shape[:2]
    return x.reshape(height, width, 2, 2, -1).swapaxes(1, 2).reshape(2 * height, 2 * width, -1)  # depth to space


def run_network(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a logit and a box (x offset, y offset, width, height) for each 4x4 cell of an image in [-1, 1]."""
    layers, laterals = iter(_load_layers()), []
    x = _apply_bottleneck(_apply_bottleneck(_convolve(image, layers, 2).clip(0), layers), layers)
    for depth in _ENCODER_DEPTHS:
        for stride in (2, *[1] * depth):
            x = _apply_bottleneck(x, layers, stride)
        laterals.append(_convolve(x, layers).clip(0))
    for index, depth in enumerate(_DECODER_DEPTHS):
        x = _upsample_2x(_convolve(x, layers).clip(0) if index else laterals.pop()) + laterals.pop()
        for _ in range(depth):
            x = _apply_bottleneck(x, layers)
    return _apply_head(x, layers)[..., 0], _apply_head(x, layers)[..., :4]


def find_candidates(image: np.ndarray, scale: float) -> np.ndarray:
    """Returns a row of logit, centre y, centre x, height and width for each cell.

    `image` is floats in [0, 1], resized by `scale`. The rows are in the pixels of the original.
    """
    xp, padding = get_namespace(image), [(0, -length % _INPUT_MULTIPLE) for length in image.shape[:2]]
    logits, boxes = run_network(xp.pad(2 * image - 1, [*padding, (0, 0)]))
    x, y, width, height = xp.unstack(boxes / scale, axis=-1)
    rows, cols = (np.indices(logits.shape, np.float32) + 0.5) * _OUTPUT_STRIDE / scale
    return xp.stack([logits, rows + y, cols + x, height, width], -1).reshape(-1, 5)


def select_face(candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A step of non-maximum suppression. Returns the best candidate's box, and which candidates lie apart from it."""
    xp, best = get_namespace(candidates), candidates[candidates[:, 0].argmax()]
    centre, size = best[1:3], best[3:]
    gaps = abs(candidates[:, 1:3] - centre) - xp.maximum(candidates[:, 3:], size).clip(0) / 2
    return xp.concatenate([centre - size / 2, size]), gaps.max(1) > 0


def detect_faces(image: np.ndarray) -> np.ndarray:
    """Returns `(n, 4)` float32 boxes (top, left, height, width) in the pixels of a uint8 RGB image.

    A box spans a face from the forehead to the chin, and may extend past the image.
    """
    source, size = Image.fromarray(image), (image.shape[0], image.shape[1])

    def search(scale: float) -> np.ndarray:
        resized = source.resize(scale_size(size, scale)[::-1], reducing_gap=2)
        return find_candidates(np.asarray(resized, np.float32) / 255, scale)

    candidates = np.concatenate([search(input_size / max(size)) for input_size in INPUT_SIZES])
    candidates = candidates[candidates[:, 0] > MIN_LOGIT]
    boxes = []
    while len(candidates):
        box, is_apart = select_face(candidates)
        boxes.append(box)
        candidates = candidates[is_apart]
    return np.array(boxes, np.float32).reshape(-1, 4)


def add_face(mask: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Returns the `(H, W)` mask with a soft oval on `box`."""
    xp, (top, left, height, width) = get_namespace(mask), box
    rows, cols = (xp.arange(length, dtype=np.float32) for length in mask.shape)
    squares = (((rows[:, None] - top) / height - 0.5) / 0.75) ** 2 + (((cols - left) / width - 0.5) / 0.65) ** 2
    weight = 0.95 - 1.25 * (xp.clip(width / mask.size**0.5, 0.12, 0.4) - 0.12)  # a large face has room for strokes
    return xp.maximum(mask, weight * xp.minimum(3 * (1 - xp.sqrt(squares)), 1))


def draw_face_mask(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Returns `(H, W, 1)` float32 with a soft oval on each of `boxes`."""
    return functools.reduce(add_face, boxes, np.zeros(size, np.float32))[..., None]
