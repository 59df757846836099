"""Reading and writing images. In memory, one is sRGB, `(height, width, 3 or 4)`, uint8 or floats in [0, 1]."""

import contextlib
import os
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO, TypeIs

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from jaxstyle.errors import InputError, describe_error
from jaxstyle.io.arrays import Size, as_image, as_mask, flatten_alpha, to_float, to_uint8
from jaxstyle.io.decoding import decode_image, get_orientation
from jaxstyle.io.files import write_atomically
from jaxstyle.io.formats import Source, get_source_name, open_image
from jaxstyle.io.profiles import get_srgb_profile

Dpi = tuple[float, float]

_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    # A stylized image hardly compresses: higher levels take three times as long, and save a few percent.
    ".png": {"format": "PNG", "compress_level": 1},
    ".webp": {"format": "WEBP", "quality": 95},
    ".avif": {"format": "AVIF", "quality": 90, "subsampling": "4:4:4"},
    ".tif": {"format": "TIFF"},
    ".tiff": {"format": "TIFF"},
    ".bmp": {"format": "BMP"},
    ".gif": {"format": "GIF"},
}
# AVIF could hold twice as much, but its decoders stop here.
_MAX_SIZES = {"JPEG": 65500, "WEBP": 16383, "AVIF": 32768, "GIF": 65535}


def _is_transposed(image: Image.Image) -> bool:
    return 5 <= get_orientation(image) <= 8


def get_image_size(source: Source, name: object = None) -> Size:
    """Returns the upright height and width, from the header."""
    with open_image(source, name) as image:
        return image.size if _is_transposed(image) else (image.height, image.width)


def get_image_dpi(source: Source) -> Dpi | None:
    """Returns the horizontal and vertical DPI of the upright image, if the header declares them."""
    with open_image(source) as image, contextlib.suppress(TypeError, ValueError):
        horizontal, vertical = map(float, image.info.get("dpi", ()))
        if 1 < horizontal < 2**16 and 1 < vertical < 2**16:
            return (vertical, horizontal) if _is_transposed(image) else (horizontal, vertical)
    return None


def read_image(source: Source, *, name: object = None, max_size: int | None = None) -> np.ndarray:
    """Reads an image as upright sRGB.

    Args:
        source: a path, a file's bytes, a binary file object, or a PIL image, which is not modified.
        name: identifies the source in errors.
        max_size: a larger image is reduced to this long side while it is decoded, which saves time and memory.

    Returns:
        uint8 `(H, W, 3)`, or `(H, W, 4)` if any pixel is transparent.
    """
    with open_image(source, name) as image:
        return decode_image(image, max_size, may_draft=image is not source)


def is_source(value: object) -> TypeIs[Source]:
    """Returns whether `value` is an argument for `read_image`, and not an array."""
    return isinstance(value, str | os.PathLike | bytes | bytearray | Image.Image) or hasattr(value, "read")


def load_image(value: Source | ArrayLike, name: str = "the image", *, max_size: int | None = None) -> np.ndarray:
    """Reads a source as `read_image` does, or validates an array, which keeps its size and stays uint8 or float."""
    if is_source(value):
        return read_image(value, name=get_source_name(value, name), max_size=max_size)
    return as_image(value, name)


def load_mask(value: Source | ArrayLike, name: str = "the mask", *, max_size: int | None = None) -> np.ndarray:
    """Returns `(H, W, 1)` uint8, from an array or a source of `read_image`."""
    if not is_source(value):
        return as_mask(value, name)
    with open_image(value, source_name := get_source_name(value, name)) as image:
        if image.mode[0] == "I" and (values := np.asarray(image)).max() <= 255:  # labels, which scaling would lose
            image = Image.fromarray(values.astype(np.uint8))
        pixels = decode_image(image, max_size, may_draft=image is not value)
    is_segmentation = image.mode == "P" and pixels.shape[-1] == 3 and np.ptp(pixels, axis=-1).max() > 100
    return as_mask(pixels.any(-1) if is_segmentation else pixels, source_name)


def check_writable(path: object, suffix: str, bit_depth: int = 8) -> None:
    if suffix.lower() not in SAVE_OPTIONS:
        raise InputError(f"{path}: an image's name must end in one of {', '.join(SAVE_OPTIONS)}")
    if bit_depth not in (8, 16):
        raise InputError(f"bit_depth must be 8 or 16, got {bit_depth}")
    if bit_depth == 16 and SAVE_OPTIONS[suffix.lower()]["format"] not in ("PNG", "TIFF"):
        raise InputError(f"{path}: only PNG and TIFF hold 16 bits per channel")


def check_size_limit(size: tuple[int, ...], suffix: str, name: object) -> None:
    kind = SAVE_OPTIONS[suffix.lower()]["format"]
    if max(size[:2]) > _MAX_SIZES.get(kind, 2**31):
        raise InputError(f"{name}: cannot write (a side of {kind} is at most {_MAX_SIZES[kind]} pixels: use .png)")


def _write_16_bit_png(file: BinaryIO, samples: np.ndarray, dpi: Dpi | None) -> None:
    import png

    class ProfileWriter(png.Writer):
        def write_preamble(self, file: BinaryIO) -> None:
            super().write_preamble(file)
            png.write_chunk(file, b"iCCP", b"sRGB\0\0" + zlib.compress(get_srgb_profile()))

    height, width, channel_count = samples.shape
    writer = ProfileWriter(width, height, greyscale=False, alpha=channel_count == 4, bitdepth=16, compression=1)
    if dpi:
        writer.x_pixels_per_unit, writer.y_pixels_per_unit = (round(value / 0.0254) for value in dpi)
        writer.unit_is_meter = True
    writer.write_packed(file, (row.astype(">u2").tobytes() for row in samples))


def _encode_image(file: BinaryIO, image: np.ndarray, suffix: str, dpi: Dpi | None = None, bit_depth: int = 8) -> None:
    options = SAVE_OPTIONS[suffix.lower()]
    if bit_depth == 8:
        image = flatten_alpha(to_uint8(image)) if options["format"] in ("JPEG", "BMP") else to_uint8(image)
        options = options | {"dpi": dpi} if dpi else options
        Image.fromarray(image).save(file, icc_profile=get_srgb_profile(), **options)
        return
    samples = (to_float(image).clip(0, 1) * 65535 + 0.5).astype(np.uint16)
    if options["format"] == "PNG":
        _write_16_bit_png(file, samples, dpi)
    else:
        import tifffile

        extra_samples = ["unassalpha"] * (samples.shape[-1] - 3)
        tags: dict[str, Any] = {"resolution": dpi, "iccprofile": get_srgb_profile(), "extrasamples": extra_samples}
        tifffile.imwrite(file, samples, photometric="rgb", planarconfig="contig", metadata=None, software=False, **tags)


def write_image(
    target: str | os.PathLike[str] | BinaryIO,
    picture: np.ndarray,
    *,
    format: str | None = None,
    dpi: Dpi | None = None,
    bit_depth: int = 8,
) -> None:
    """Writes an image. A path is written atomically.

    Args:
        target: a path or a binary file object.
        picture: `(H, W, 3 or 4)` or grey, uint8 or floats in [0, 1].
        format: such as "jpg". Defaults to the suffix of the target's name, or "png" for a file object without one.
        dpi: horizontal and vertical. No metadata but this and an sRGB profile is written.
        bit_depth: 8, or 16 for PNG and TIFF, which keeps the precision of floats.
    """
    image, name = as_image(picture), get_source_name(target, "the file")
    suffix = f".{format.lstrip('.')}" if format else Path(str(name)).suffix
    if not isinstance(target, str | os.PathLike):
        suffix = suffix if format or suffix.lower() in SAVE_OPTIONS else ".png"
    check_writable(name, suffix, bit_depth)
    check_size_limit(image.shape, suffix, name)
    with contextlib.ExitStack() as stack:
        if isinstance(target, str | os.PathLike):
            target = stack.enter_context(stack.enter_context(write_atomically(target)).open("w+b"))
        try:
            _encode_image(target, image, suffix, dpi, bit_depth)
        except (ValueError, RuntimeError, struct.error) as error:
            raise InputError(f"{name}: cannot write ({describe_error(error)})") from error
