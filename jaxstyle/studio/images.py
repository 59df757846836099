"""The page's images: each file's bytes, and the downscaled copies that previews use. Nothing is written to disk."""

import base64
import dataclasses
import io

import numpy as np

from jaxstyle.inference.faces import detect_faces, draw_face_mask
from jaxstyle.io.arrays import Size, flatten_alpha, limit_size, resize, scale_size, to_uint8
from jaxstyle.io.formats import is_animation, open_image
from jaxstyle.io.images import read_image, write_image
from jaxstyle.refinement.schedule import get_base_size

_MEDIUM_SIZE = 1500  # the long side of the copy for the style's finer levels, and for strokes below the preview's
_FACE_MASK_SCALE = 0.2  # of the preview


def encode_preview(image: np.ndarray) -> bytes:
    """Returns a JPEG file, or a PNG file if `image` has an alpha channel."""
    buffer = io.BytesIO()
    write_image(buffer, image, format="png" if image.shape[-1] == 4 else "jpg")
    return buffer.getvalue()


def encode_data_url(image: np.ndarray) -> str:
    subtype = "png" if image.shape[-1] == 4 else "jpeg"
    return f"data:image/{subtype};base64,{base64.b64encode(encode_preview(image)).decode()}"


@dataclasses.dataclass(frozen=True, eq=False)
class StudioImage:
    name: str
    data: bytes
    size: Size
    animated: bool
    preview: np.ndarray
    medium: np.ndarray

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> StudioImage:
        pixels = read_image(data, name=name)
        size = pixels.shape[:2]
        preview = resize(pixels, get_base_size(size))  # at which refinement fixes the composition
        with open_image(data) as image:
            return cls(name, data, size, is_animation(image), preview, limit_size(pixels, _MEDIUM_SIZE))

    @property
    def byte_count(self) -> int:
        return len(self.data) + self.preview.nbytes + self.medium.nbytes

    def _encode_face_mask(self) -> dict[str, object] | None:
        """Returns the automatic detail mask as 8-bit pixels, to which the page adds strokes; None if it is empty."""
        boxes, size = detect_faces(flatten_alpha(self.preview)), self.preview.shape[:2]
        mask = to_uint8(draw_face_mask(boxes * _FACE_MASK_SCALE, scale_size(size, _FACE_MASK_SCALE)))
        return {"size": mask.shape[:2], "pixels": base64.b64encode(mask.tobytes()).decode()} if mask.any() else None

    def to_json(self) -> dict[str, object]:
        """The browser stores these keys with each upload, so they do not change between releases."""
        return {
            "name": self.name,
            "size": self.size,
            "previewSize": self.preview.shape[:2],
            "finestStroke": min(max(self.preview.shape[:2]) / max(self.medium.shape[:2]), 1),
            "moving": self.animated,
            "faces": self._encode_face_mask(),
            "source": encode_data_url(self.preview),
        }
