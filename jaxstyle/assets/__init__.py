"""The bundled weights and images. LICENSES.md gives the source of each image."""

from pathlib import Path

WEIGHTS = Path(__file__).parent / "weights"
NARROW_VGG = Path(__file__).parent / "narrow-vgg.safetensors"
LOSS_NETWORK_WEIGHTS = Path(__file__).parent / "loss-network.safetensors"
PHOTOS = Path(__file__).parent / "photos"
PAINTINGS = Path(__file__).parent / "paintings"
EXAMPLE_PHOTO = PHOTOS / "astronaut.jpg"
EXAMPLE_PAINTING = PAINTINGS / "cafe_terrace.jpg"
FACE_DETECTOR_WEIGHTS = Path(__file__).parent / "blazeface.safetensors"


def find_bundled_models() -> dict[str, Path]:
    """Returns each bundled model's file by name, those for any style first."""
    paths = sorted(WEIGHTS.glob("*.safetensors"), key=lambda path: (path.stem.startswith("ctdp"), path.stem))
    return {path.stem: path for path in paths}
