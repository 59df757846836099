"""The parts of PNG, ISO base media (AVIF, HEIF), Matroska and AVI files that Pillow and PyAV do not expose."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

_PNG_CHANNEL_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by color type


def read_at(file: BinaryIO, offset: int, count: int = -1) -> bytes:
    file.seek(offset)
    return file.read(count)


def _iter_png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yields each chunk's type, and the offset and length of its data."""
    offset = 8
    while len(header := read_at(file, offset, 8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        yield kind, offset + 8, length
        offset += length + 12


def strip_png_text(file: BinaryIO) -> tuple[BinaryIO, bytes]:
    """Returns `file` without compressed text, of which Pillow refuses over 1 MB, and the code points in its cICP."""
    texts, code_points = [], b""
    for kind, offset, length in _iter_png_chunks(file):
        if kind in (b"zTXt", b"iTXt") and read_at(file, offset, 21) != b"Raw profile type exif":
            texts.append(slice(offset - 8, offset + length + 4))
        elif kind == b"cICP":
            code_points = read_at(file, offset, 2)
    if texts:
        data = bytearray(read_at(file, 0))
        for text in reversed(texts):
            del data[text]
        file = io.BytesIO(data)
    return file, code_points


def is_png_complete(file: BinaryIO) -> bool:
    """Returns whether the compressed data holds all rows that the header declares."""
    width, height, bit_depth, color_type = struct.unpack(">IIBB", read_at(file, 16, 10))
    remaining = height * (1 + -(-width * bit_depth * _PNG_CHANNEL_COUNTS[color_type] // 8))
    decompressor = zlib.decompressobj()
    for kind, offset, length in _iter_png_chunks(file):
        data = read_at(file, offset, length) if kind == b"IDAT" else b""
        while remaining > 0 and (rows := decompressor.decompress(data, min(remaining, 2**22))):
            remaining, data = remaining - len(rows), decompressor.unconsumed_tail
    return remaining == 0


def _iter_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        size, kind = struct.unpack_from(">I4s", data)
        header_size, size = (16, int.from_bytes(data[8:16])) if size == 1 else (8, size or len(data))
        yield kind, data[header_size:size]
        data = data[max(size, header_size) :]


def read_heif_code_points(file: BinaryIO) -> bytes:
    """Returns the primaries and transfer function of the primary item, not those of a gain map or thumbnail."""
    empty = memoryview(b"")
    meta = dict(_iter_boxes(dict(_iter_boxes(memoryview(read_at(file, 0)))).get(b"meta", empty)[4:]))
    item_properties = dict(_iter_boxes(meta.get(b"iprp", empty)))
    if b"pitm" not in meta or b"ipma" not in item_properties:
        return b""
    properties, table = dict(enumerate(_iter_boxes(item_properties[b"ipco"]), 1)), io.BytesIO(item_properties[b"ipma"])
    version, flags = struct.unpack(">BxxB4x", table.read(8))
    id_size, index_size = 4 if version else 2, 1 + flags % 2
    while item_id := table.read(id_size):
        for _ in range(int.from_bytes(table.read(1))):
            index = int.from_bytes(table.read(index_size)) % 2 ** (8 * index_size - 1)  # without the "essential" bit
            kind, data = properties.get(index, (b"", empty))
            if int.from_bytes(item_id) == int.from_bytes(meta[b"pitm"][4:]) and (kind, data[:4]) == (b"colr", b"nclx"):
                return bytes(data[5:8:2])
    return b""


def read_declared_size(file: BinaryIO) -> int:
    """Returns the file size in a Matroska or AVI header, else 0. FFmpeg does not report their truncation."""
    header = read_at(file, 0, 256)
    if header.startswith(b"RIFF") and header[4:8] != b"\xff" * 4:
        return 8 + int.from_bytes(header[4:8], "little")
    if header.startswith(b"\x1a\x45\xdf\xa3") and 4 <= (start := header.find(b"\x18\x53\x80\x67") + 4) < len(header):
        width = 9 - header[start].bit_length()
        unknown = 2 ** (7 * width) - 1  # as a live recording leaves it
        length = int.from_bytes(header[start : start + width]) & unknown
        return 0 if length == unknown else start + width + length
    return 0
