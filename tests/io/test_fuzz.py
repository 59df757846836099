"""Seeded fuzzing of the parsers that this project wrote. `python -m tests.io.test_fuzz 20000` is the long run."""

import collections
import json
import random
import signal
import struct
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import ExifTags, Image

from jaxstyle import InputError
from jaxstyle.io.clips import is_clip, open_clip
from jaxstyle.io.images import get_image_dpi, get_image_size, read_image
from jaxstyle.models.header import read_header
from tests.helpers import DATA, run_python
from tests.video_files import write_clip

MEMORY_LIMIT_BYTES = 2 * 2**30
CPU_LIMIT_SECONDS = 10  # for each case
BOUNDARY_VALUES = 0, 1, 7, 8, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1
JSON_VALUES = None, True, -1, 2, 10**400, 1e308, float("nan"), "", "a\nb", "\ud800", [], [[]], {}, {"kind": 1}


def create_seed_files(directory):
    pixels = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype="u1")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.XResolution] = 6, 72.0
    for suffix in ("jpg", "png", "webp", "tif", "avif"):
        Image.fromarray(pixels).save(directory / f"a.{suffix}", exif=exif, dpi=(300, 300), speed=10)
    (directory / "a.heic").write_bytes((DATA / "astronaut.heic").read_bytes())
    for suffix in ("mkv", "avi", "mp4", "ts"):
        write_clip(directory / f"a.{suffix}", [pixels] * 3)
    (directory / "a.safetensors").write_bytes(serialize_model({}))
    return {path.name: path.read_bytes() for path in sorted(directory.iterdir())}


def serialize_model(overrides):
    metadata = {"format_version": 1, "kind": "lite", "settings": {}} | overrides
    return safetensors.numpy.save({"bias": np.zeros(3, "f4")}, {"jaxstyle": json.dumps(metadata)})


def repair_png_checksums(data):
    offset = 8
    while offset + 12 <= len(data) and (end := offset + 8 + int.from_bytes(data[offset : offset + 4])) + 4 <= len(data):
        data[end : end + 4], offset = struct.pack(">I", zlib.crc32(data[offset + 4 : end])), end + 4


def mutate(name, original, rng):
    if name.endswith("safetensors") and rng.random() < 0.5:
        return serialize_model({rng.choice(["format_version", "kind", "settings"]): rng.choice(JSON_VALUES)})
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset = rng.randrange(min(len(data), rng.choice([64, 512, len(data)])) + 1)  # mostly in the headers
        match rng.randrange(8):
            case 0:
                del data[offset : offset + rng.choice([1, 4, len(data)])]
            case 1:
                data[offset:offset] = data[rng.randrange(offset + 1) : offset]
            case 2 | 3 | 4:
                data[offset : offset + 4] = rng.choice(BOUNDARY_VALUES).to_bytes(4, rng.choice(["big", "little"]))
            case _:
                data[offset : offset + 1] = rng.randbytes(1)
    if name.endswith("png"):
        repair_png_checksums(data)
    return data


def parse_file(path):
    if path.suffix == ".safetensors":
        read_header(path)
    elif is_clip(path):
        collections.deque(open_clip(path).iter_frames(), 0)
    else:
        get_image_size(path), get_image_dpi(path), read_image(path, max_size=64)


def run_fuzzer(case_count):
    """Any other outcome than success or a one-line InputError ends the process with a nonzero status."""
    import resource

    warnings.simplefilter("ignore")
    outcomes = collections.Counter()
    with tempfile.TemporaryDirectory() as directory:
        seed_files = create_seed_files(Path(directory))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES,) * 2)
        for seed in range(case_count):
            name, original = list(seed_files.items())[seed % len(seed_files)]
            (path := Path(directory, name)).write_bytes(mutate(name, original, random.Random(seed)))
            print(f"\r{seed} {name}", end="", file=sys.stderr)
            signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT_SECONDS)  # the default action kills the process
            try:
                parse_file(path)
                outcomes["accepted"] += 1
            except InputError as error:
                assert "\n" not in str(error) and name in str(error) and type(error.__cause__) is not MemoryError
                outcomes["refused"] += 1
    print(json.dumps(outcomes))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_mutated_files_raise_only_input_errors():
    result = run_python("-m", "tests.io.test_fuzz", 440)
    assert result.returncode == 0, result.stderr[-2000:]
    assert min(json.loads(result.stdout)[outcome] for outcome in ("accepted", "refused")) > 100


if __name__ == "__main__":
    run_fuzzer(int(sys.argv[1]))
