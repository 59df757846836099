"""Opening image files. What Pillow would misread or refuse is corrected, or refused with its true cause."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from jaxstyle.errors import InputError, describe_error
from jaxstyle.io.chunks import is_png_complete, read_at, read_heif_code_points, strip_png_text
from jaxstyle.io.files import MAX_PIXELS, RAW_SUFFIXES
from jaxstyle.io.profiles import HDR_TRANSFERS, SRGB_PRIMARIES, WIDE_PRIMARIES, build_profile

Source = str | os.PathLike[str] | bytes | BinaryIO | Image.Image

_PLUGINS = ("Jpeg", "Png", "WebP", "Gif", "Bmp", "Tiff", "Ppm", "Avif")
_HEIF_MAGIC = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1)", re.DOTALL)
_ICC_CODE_POINTS = re.compile(rb"cicp\0\0\0\0(..)", re.DOTALL)
_RAW_MESSAGE = "a camera raw file: export a JPEG or TIFF from it"
_REDUCED, _MASK = 1, 4  # bits of a TIFF page's NewSubfileType
_JPEG_END_MARKER = b"\xff\xd9"


class _UnsupportedImageError(Exception):
    """The message is the cause, to which `open_image` adds the file's name."""


def get_source_name(source: object, default: str = "the image") -> object:
    if isinstance(source, str | os.PathLike):
        return source
    name = getattr(source, "filename", None) or getattr(source, "name", None)
    return name if isinstance(name, str) else default


def find_decoder(file: BinaryIO) -> Callable[[BinaryIO, str], ImageFile.ImageFile] | None:
    """Replaces `Image.open`, which would need HEIF registered for the whole process, and loads every plugin."""
    prefix = read_at(file, 0, 32)
    file.seek(0)
    for plugin in _PLUGINS:
        import_module(f"PIL.{plugin}ImagePlugin")
        factory, accept = Image.OPEN[plugin.upper()]
        if accept and accept(prefix) is True and (plugin != "Avif" or b"avi" in prefix):
            return factory
    return import_module("pillow_heif").HeifImageFile if _HEIF_MAGIC.match(prefix) else None


def _identify_format(file: BinaryIO) -> ImageFile.ImageFile:
    if decoder := find_decoder(file):
        return decoder(file, "")
    raise _UnsupportedImageError("not an image in a known format")


def _apply_code_points(image: Image.Image, code_points: bytes) -> None:
    """Sets the ICC profile. PNG's code points take precedence over its profile; in AVIF and HEIF the profile does."""
    profile = image.info.get("icc_profile")
    embedded = _ICC_CODE_POINTS.findall(profile) if isinstance(profile, bytes) else []
    if image.format == "PNG" and code_points and code_points[0] in (*SRGB_PRIMARIES, *WIDE_PRIMARIES):
        profile, embedded = None, []
    if any(points[1] in HDR_TRANSFERS for points in (code_points, *embedded) if points):
        raise _UnsupportedImageError("an HDR image: export it as SDR")
    if code_points and not profile:
        image.info["icc_profile"] = build_profile(*code_points)


def _check_tiff(image: TiffImageFile) -> None:
    def get_page_flags() -> int:
        return image.tag_v2.get(ExifTags.Base.NewSubfileType, 0)

    has_subimages = ExifTags.Base.SubIFDs in image.tag_v2
    if ExifTags.Base.DNGVersion in image.tag_v2 or (get_page_flags() & _REDUCED and has_subimages):
        raise _UnsupportedImageError(_RAW_MESSAGE)
    for page in range(1, image.n_frames):
        image.seek(page)
        if not get_page_flags() & (_REDUCED | _MASK):
            raise _UnsupportedImageError("a TIFF of several pages: save each as a file of its own")
    image.seek(0)


def _open_header(file: BinaryIO) -> Image.Image:
    file, code_points = strip_png_text(file) if read_at(file, 0, 4) == b"\x89PNG" else (file, b"")
    image = _identify_format(file)
    if image.format in ("AVIF", "HEIF"):
        code_points = read_heif_code_points(file)
    if not code_points and (nclx := image.info.get("nclx_profile")):  # a HEIF grid may take it from its tiles
        code_points = bytes([nclx["color_primaries"], nclx["transfer_characteristics"]])
    _apply_code_points(image, code_points)
    if image.format == "AVIF":  # the plugin passes a limit of 45 megapixels, which only a global setting changes
        get_frame = vars(image)["_decoder"].get_frame
        vars(image)["_decoder"] = SimpleNamespace(get_frame=lambda index, limit: get_frame(index, MAX_PIXELS))
    if isinstance(image, TiffImageFile):
        _check_tiff(image)
    return image


@contextlib.contextmanager
def open_image(source: Source, name: object = None) -> Iterator[Image.Image]:
    """Opens an image's header. Any exception in the block becomes an InputError that names the file."""
    name = name or get_source_name(source)
    try:
        with contextlib.ExitStack() as stack:
            if os.path.splitext(str(name))[1].lower() in RAW_SUFFIXES:  # many parse as the TIFF of a thumbnail
                raise _UnsupportedImageError(_RAW_MESSAGE)
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(source, "rb"))
            if isinstance(source, Image.Image):
                image = source
            elif isinstance(source, bytes | bytearray):
                image = _open_header(io.BytesIO(source))
            else:
                image = _open_header(source if getattr(source, "seekable", bool)() else io.BytesIO(source.read()))
            if image.width * image.height > MAX_PIXELS:
                raise _UnsupportedImageError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
            yield image
    except InputError:
        raise
    except _UnsupportedImageError as error:
        raise InputError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        limit = min(2 * (Image.MAX_IMAGE_PIXELS or 0), MAX_PIXELS)
        limit_name = "Pillow's limit (Image.MAX_IMAGE_PIXELS)" if limit < MAX_PIXELS else "the limit"
        raise InputError(f"{name}: larger than {limit_name} of {limit // 10**6} megapixels") from error
    except Exception as error:  # a damaged file makes Pillow raise nearly any type
        raise InputError(f"{name}: cannot read the image ({describe_error(error)})") from error


def _load_jpeg(image: ImageFile.ImageFile, file: BinaryIO) -> Image.Image:
    """libjpeg decodes missing data as zeros. If any is missing, bytes inserted before the end marker change pixels."""

    def decode_with_padding(padding: bytes) -> Image.Image:
        _identify_format(file)  # stops at the first scan, after any thumbnail
        scan_offset, data = file.tell(), read_at(file, 0)
        scans = data[scan_offset:].partition(_JPEG_END_MARKER)[0]
        padded = _identify_format(io.BytesIO(data[:scan_offset] + scans + padding + _JPEG_END_MARKER))
        scale = image.decoderconfig[0] if image.decoderconfig else 1
        padded.draft(None, (padded.width // scale, padded.height // scale))
        return padded

    loaded: Image.Image = image
    try:
        # Missing blocks of a baseline file are mid-grey.
        if np.abs(np.array(image.getpixel((-1, -1))) - 127.5).max() > 1 and not image.info.get("progressive"):
            return image
    except OSError:  # perhaps only the end marker is missing
        loaded = decode_with_padding(b"")
    if loaded.tobytes() != decode_with_padding(b"\x5a" * 256).tobytes():
        raise OSError("the pixel data is truncated")
    return loaded


def load_pixels(image: Image.Image) -> Image.Image:
    """Returns `image` decoded, and raises OSError if its file lacks pixel data."""
    file = getattr(image, "fp", None)
    if file and getattr(image, "filename", None):  # a caller's image closes its file when it is loaded
        file = io.BytesIO(read_at(file, 0))
    if file and isinstance(image, ImageFile.ImageFile) and image.format in ("JPEG", "MPO") and not image.tell():
        return _load_jpeg(image, file)
    image.load()
    if file and image.format == "PNG" and not image.tell():
        # Missing rows are zero. With interlacing, that may hold for only one of the last two.
        last_rows = np.asarray(image.crop((0, max(image.height - 2, 0), image.width, image.height)))
        if not all(map(np.any, last_rows)) and not is_png_complete(file):
            raise OSError("the pixel data is truncated")
    return image


def is_animation(image: Image.Image) -> bool:
    """Further images in a JPEG, HEIF or TIFF file are not frames, but previews, depth maps and the like."""
    return image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)
