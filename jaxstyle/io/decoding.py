"""Converting a Pillow image of any mode, orientation and color space to an upright 8-bit sRGB array."""

import contextlib
import math
import struct

import numpy as np
from PIL import ExifTags, Image

from jaxstyle.io.arrays import Size, scale_size, to_uint8
from jaxstyle.io.formats import load_pixels
from jaxstyle.io.profiles import build_srgb_transform

_TRANSPOSITIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BAND_PIXELS = 2**21
_BICUBIC_RADIUS = 2


def get_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation, or 1 if the EXIF block is damaged. Pillow applies that of a TIFF itself."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, OverflowError, OSError, struct.error):
        if image.format != "TIFF":  # PNG's own getexif would decode the whole image
            return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def _get_level_range(image: Image.Image) -> tuple[float, float]:
    """Returns the values of black and white in a grey image of more than 8 bits."""
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):  # Pillow scales PGM to 16 bits
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, [16])[0] - 1
    else:  # the file declares no range: take the first usual one that holds all but the highlights
        sample_size = min(image.width, 1024), min(image.height, 1024)
        values = np.nan_to_num(np.asarray(image.resize(sample_size, Image.Resampling.NEAREST)))
        bright = np.percentile(values, 99) / 2 if image.mode == "F" else values.max()
        usual = (1, 255, 65535) if image.mode == "F" else (255, 65535, 2**31 - 1)
        white = next((white for white in usual if bright <= white), values.max())
    return (white, 0) if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else (0, white)


def _scale_to_8_bits(image: Image.Image, black: float, white: float) -> Image.Image:
    """Pillow's `convert` would clip the values instead."""
    values = np.nan_to_num(np.asarray(image))
    grey = Image.fromarray(to_uint8((values.astype(np.float32) - black) / (white - black)))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


def _convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = {"LA": "L", "RGBA": "RGB"}.get(image.mode, image.mode)
    transform = build_srgb_transform(profile, mode) if profile else None
    if transform is None:
        return image.convert("RGB" if image.mode == mode else "RGBA")
    converted = transform.apply(image.convert(mode))
    if image.mode != mode:
        converted.putalpha(image.getchannel("A"))
    return converted


def _convert_in_bands(
    image: Image.Image, level_range: tuple[float, float] | None, size: Size, extent: tuple[float, ...]
) -> np.ndarray:
    """Returns the top left `extent` of `image` in sRGB, resampled to `size`. Both are heights and widths.

    Each conversion makes a copy, so they run on bands of rows. A band is first reduced by a whole factor to twice its
    final size or more, which avoids aliasing.
    """
    mode = "CMYK" if image.mode == "CMYK" else "L" if level_range or image.mode in ("1", "L", "LA", "La") else "RGB"
    has_alpha = image.has_transparency_data
    pixels = np.empty((*size, 3 + has_alpha), np.uint8)
    reduction = max(max(image.size) // (2 * max(size)), 1)
    scale = extent[0] / reduction / size[0]  # reduced rows for each output row
    halo = 0 if size == extent else math.ceil(_BICUBIC_RADIUS * max(scale, 1))
    row_count = max(int(_BAND_PIXELS / (image.width * reduction * scale)), 4 * _BICUBIC_RADIUS)
    for row in range(0, size[0], row_count):
        rows = pixels[row : row + row_count]
        start, stop = row * scale, (row + len(rows)) * scale
        top = max(int(start) - halo, 0)
        band = image.crop((0, top * reduction, image.width, min((math.ceil(stop) + halo) * reduction, image.height)))
        band = (_scale_to_8_bits(band, *level_range) if level_range else band).convert(mode + "A" * has_alpha)
        band = _convert_to_srgb(band.reduce(reduction), image.info.get("icc_profile"))
        box = 0, start - top, extent[1] / reduction, stop - top
        rows[:] = np.asarray(band.resize((size[1], len(rows)), Image.Resampling.BICUBIC, box))
    return pixels[..., :3].copy() if has_alpha and pixels[..., 3].min() == 255 else pixels


def decode_image(image: Image.Image, max_size: int | None = None, *, may_draft: bool = False) -> np.ndarray:
    """Returns the current frame, with alpha only if any pixel needs it.

    A frame above `max_size` is reduced to it. `may_draft` allows the decoder's reduced mode, which modifies `image`.
    """
    extent: tuple[float, ...] = image.height, image.width
    scale = min((max_size or np.inf) / max(image.size), 1)
    size = scale_size(image.size[::-1], scale)
    if scale < 1 and may_draft and (draft := image.draft(None, (2 * size[1], 2 * size[0]))):
        extent = draft[1][:1:-1]
    if "transparency" in image.info and any(tile.args == "RGB;16B" for tile in getattr(image, "tile", ())):
        # Pillow scales a PNG's samples to 8 bits, but not its transparent color.
        image = load_pixels(image).copy()
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    image = load_pixels(image)
    transposition = _TRANSPOSITIONS.get(get_orientation(image))
    level_range = _get_level_range(image) if image.mode[0] in "IF" else None
    if scale < 1:
        image, level_range = Image.fromarray(_convert_in_bands(image, level_range, size, extent)), None
    image = image if transposition is None else image.transpose(transposition)
    return _convert_in_bands(image, level_range, size := (image.height, image.width), size)
