"""The Grain input pipeline. Example `i` depends only on the seed and `i`, so that runs resume exactly."""

import functools
import hashlib
import io
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import grain
import numpy as np

from jaxstyle.errors import InputError, build_missing_extra_error, describe_error
from jaxstyle.io.arrays import flatten_alpha, resize, to_float
from jaxstyle.io.files import find_files
from jaxstyle.io.images import read_image

Batch = dict[str, np.ndarray]
Augmentation = Callable[[np.ndarray, np.random.Generator], np.ndarray]
Record = Path | Mapping[str, bytes]

_CACHED_IMAGE_COUNT = 16
_MIN_SHUFFLE_LENGTH = 4096  # Grain takes milliseconds to shuffle an index of a much shorter sequence


def _open_tfds(name: str) -> Sequence[Record]:
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise build_missing_extra_error("tfds", f"tfds:{name}") from error
    try:
        # With a version, TFDS reads the prepared files, and skips the data set's own code, which may need TensorFlow.
        builder = tfds.builder(name if ":" in name else f"{name}:*.*.*", try_gcs=False)
        records = builder.as_data_source("train", decoders={"image": tfds.decode.SkipDecoding()})
        records[0]["image"]  # fails here rather than during training
        return records
    except Exception as error:  # TFDS raises a dozen unrelated types
        raise InputError(
            f"tfds:{name}: needs a data set with an image feature and a train split, prepared in the "
            f"array_record format under TFDS_DATA_DIR ({describe_error(error)[:200]})"
        ) from error


class ImageSource:
    """The images of a directory tree or of `tfds:NAME`. An unreadable image is replaced by the next one."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self.errors: dict[object, str] = {}  # by the name of the unreadable image
        self._lock = threading.Lock()
        is_tfds = self.location.startswith("tfds:")
        self._records = _open_tfds(self.location.removeprefix("tfds:")) if is_tfds else find_files(Path(location))
        self._read_cached = functools.lru_cache(_CACHED_IMAGE_COUNT)(self._read_image)
        self[0]

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._read_cached(index)

    def compute_fingerprint(self) -> str:
        """Hashes a directory's file names and sizes, which a copy preserves, or a data set's length."""
        listing: object = len(self)
        if isinstance(self._records, list):
            listing = [(path.name, path.is_file() and path.stat().st_size) for path in self._records]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()

    def _read_image(self, first_index: int) -> np.ndarray:
        for offset in range(len(self)):
            index = (first_index + offset) % len(self)
            with self._lock:  # TFDS opens its readers lazily
                record = self._records[index]
            name = record if isinstance(record, Path) else f"{self.location}[{index}]"
            if name not in self.errors:
                try:
                    source = record if isinstance(record, Path) else io.BytesIO(record["image"])
                    return flatten_alpha(read_image(source, name=name))
                except InputError as error:
                    self.errors[name] = str(error)
        raise InputError(f"{self.location}: holds no readable image")


def crop_randomly(image: np.ndarray, rng: np.random.Generator, *, size: int, short_side: float) -> np.ndarray:
    """Returns a square of `size` pixels, as if cropped after resizing `image` to `short_side`."""
    height, width = image.shape[:2]
    extent = max(round(min(height, width) * min(size / short_side, 1)), 1)
    top, left = rng.integers(height - extent + 1), rng.integers(width - extent + 1)
    return to_float(resize(image[top : top + extent, left : left + extent], (size, size)))


def _rotate_hue(image: np.ndarray, angle: float, saturation: float) -> np.ndarray:
    """Rotates the colors by `angle` radians about the grey axis."""
    grey = np.full((3, 3), 1 / 3)
    cross = np.cross(np.eye(3), np.full(3, 3**-0.5))
    matrix = grey + saturation * (math.cos(angle) * (np.eye(3) - grey) + math.sin(angle) * cross)
    return image @ matrix.astype(np.float32)


def augment_content(
    image: np.ndarray, rng: np.random.Generator, *, size: int, short_side: int, strong: bool
) -> np.ndarray:
    """Crops, flips and recolors. `strong` adds rotations, gamma and any hue, for a small data set."""
    scaled_side = rng.uniform(size, max(size, short_side * (1.5 if strong else 1)))
    crop = crop_randomly(image, rng, size=size, short_side=scaled_side)[:, :: rng.choice([1, -1])]
    if strong:
        crop = np.rot90(crop, int(rng.integers(4))) ** np.exp(rng.uniform(-0.5, 0.5, 3), dtype=np.float32)
    crop = _rotate_hue(crop, rng.uniform(-1, 1) * (math.pi if strong else 0.3), rng.uniform(0.6, 1.3))
    return np.clip(crop * rng.uniform(0.8, 1.15), 0, 1)


def augment_style(image: np.ndarray, rng: np.random.Generator, *, size: int) -> np.ndarray:
    """Crops near the image's own scale, flips and rotates. 40% of the crops change hue, and 6% become grey."""
    crop = crop_randomly(image, rng, size=size, short_side=min(*image.shape[:2], 512) * rng.uniform(0.75, 1))
    crop = np.rot90(crop[:, :: rng.choice([1, -1])], int(rng.integers(4)))
    angle = rng.uniform(-math.pi, math.pi) * (rng.random() < 0.4)
    return np.clip(_rotate_hue(crop, angle, rng.uniform(0.8, 1.3) * (rng.random() > 0.06)), 0, 1)


def create_stream(images: ImageSource | list[np.ndarray], augment: Augmentation, seed: int) -> grain.MapDataset:
    """Returns an infinite, shuffled sequence of augmented images."""
    repeated = grain.MapDataset.source(images).repeat(math.ceil(_MIN_SHUFFLE_LENGTH / len(images)))
    return repeated.seed(seed).shuffle().repeat().random_map(augment)


def get_batch(streams: Mapping[str, grain.MapDataset], indices: range) -> Batch:
    return {name: np.asarray([stream[index] for index in indices], np.float32) for name, stream in streams.items()}


def prefetch_batches(
    streams: Mapping[str, grain.MapDataset], batch_size: int, steps: range, host_index: int = 0, host_count: int = 1
) -> grain.IterDataset:
    """Returns this host's shard of the batch of each of `steps`."""
    shard_size = batch_size // host_count

    def get_shard(step: int) -> Batch:
        first = step * batch_size + host_index * shard_size
        return get_batch(streams, range(first, first + shard_size))

    thread_count = min(os.cpu_count() or 1, 16)
    options = grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=thread_count)
    return grain.MapDataset.range(steps.start, steps.stop).map(get_shard).to_iter_dataset(options)
