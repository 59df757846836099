"""ICC profiles and CICP code points (ITU-T H.273, used by PNG, AVIF, HEIF and video), and their conversion to sRGB."""

import functools
import io
import struct

import numpy as np
from PIL import Image, ImageCms

PQ, HLG = 16, 18
HDR_TRANSFERS = PQ, HLG
SRGB_PRIMARIES = 1, 5, 6  # BT.709, and both variants of BT.601, which are close to it
_P3 = [0.5151, 0.2412, -0.0011], [0.2920, 0.6922, 0.0419], [0.1571, 0.0666, 0.7841]
_BT2020 = [0.6735, 0.2790, -0.0019], [0.1657, 0.6753, 0.0300], [0.1250, 0.0457, 0.7968]
WIDE_PRIMARIES = {9: _BT2020, 11: _P3, 12: _P3}  # red, green and blue as XYZ, adapted to D50
_TRANSFER_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}  # viewers display the other SDR transfer functions as sRGB


@functools.cache
def get_srgb_profile() -> bytes:
    """Returns an sRGB profile with a constant creation date, so that equal images give equal files."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]


@functools.cache
def build_profile(primaries: int, transfer: int) -> bytes | None:
    """Returns the ICC profile of two SDR code points, or None if they are equivalent to sRGB."""
    profile = bytearray(get_srgb_profile())

    def set_tag_values(tag: bytes, header_size: int, values: list[float]) -> None:
        entry = profile.index(tag)
        start = int.from_bytes(profile[entry + 4 : entry + 8]) + header_size
        profile[start : start + 4 * len(values)] = np.round(np.multiply(values, 2**16)).astype(">i4").tobytes()

    for tag, colorant in zip((b"rXYZ", b"gXYZ", b"bXYZ"), WIDE_PRIMARIES.get(primaries, ()), strict=False):
        set_tag_values(tag, 8, colorant)
    if transfer in _TRANSFER_GAMMAS:  # the three channels share one parametric curve
        set_tag_values(b"rTRC", 12, [_TRANSFER_GAMMAS[transfer], 1, 0, 0, 0])
    return None if profile == get_srgb_profile() else bytes(profile)


@functools.lru_cache(maxsize=8)
def build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns None if `profile` is equivalent to sRGB, or is invalid, in which case viewers ignore it too."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), io.BytesIO(get_srgb_profile()), mode, "RGB")  # type: ignore[arg-type]
    except ImageCms.PyCMSError, OSError:
        return None
    if mode == "RGB":
        probe = (np.indices((16, 16, 16)).reshape(3, 64, 64).T * 17).astype(np.uint8)
        if np.abs(np.asarray(transform.apply(Image.fromarray(probe)), int) - probe).max() <= 1:
            return None
    return transform
