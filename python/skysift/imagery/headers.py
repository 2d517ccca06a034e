"""The parts of JPEG, PNG and WebP files that surround their pixels.

Pillow's readers refuse even the header of an image as large as an orthomosaic, under a limit that belongs to the
whole process.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from skysift.errors import InputError

_MAX_PARTS = 100_000
_JPEG_EXIF, _JPEG_SCAN = b"\xff\xe1", b"\xff\xda"
_JPEG_FRAMES = {bytes([0xFF, code]) for code in range(0xC0, 0xD0) if code not in (0xC4, 0xC8, 0xCC)}
_EXIF_BYTES = 1 << 20

Parts = Iterator[tuple[bytes, int]]
"""Each part's name and length in bytes, with the file at the start of its content."""


def jpeg_frame(path: Path) -> tuple[int, int, bool]:
    """Width and height as stored, and whether it is progressive."""
    try:
        with path.open("rb") as file:
            for marker, _ in islice(_jpeg_parts(file), _MAX_PARTS):
                if marker in _JPEG_FRAMES:
                    height, width = struct.unpack(">xHH", file.read(5).ljust(5, b"\0"))
                    if height and width:
                        return width, height, marker[1] % 4 == 2
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    raise InputError(f"{path} is damaged: its header gives no size")


def exif_block(file: BinaryIO, driver: str) -> bytes:
    """Empty where there is none."""
    for name, length in islice(_PARTS[driver](file), _MAX_PARTS) if driver in _PARTS else ():
        if name in (_JPEG_EXIF, b"eXIf", b"EXIF"):
            content = file.read(min(length, _EXIF_BYTES))
            if name != _JPEG_EXIF or content.startswith(b"Exif\0"):  # XMP has the same marker
                return content
    return b""


def _jpeg_parts(file: BinaryIO) -> Parts:
    file.seek(2)
    while len(head := file.read(4)) == 4 and head[0] == 0xFF and head[:2] != _JPEG_SCAN:
        if head[1] == 0xFF:  # a marker may be padded
            file.seek(-3, os.SEEK_CUR)
            yield b"", 0
        else:
            yield from _part(file, head[:2], max(int.from_bytes(head[2:]) - 2, 0), 0)


def _png_parts(file: BinaryIO) -> Parts:
    file.seek(8)
    while len(head := file.read(8)) == 8 and head[4:] != b"IDAT":
        yield from _part(file, head[4:], int.from_bytes(head[:4]), 4)


def _webp_parts(file: BinaryIO) -> Parts:
    file.seek(12)
    while len(head := file.read(8)) == 8:
        yield from _part(file, head[:4], length := int.from_bytes(head[4:], "little"), length % 2)


def _part(file: BinaryIO, name: bytes, length: int, trailer: int) -> Parts:
    start = file.tell()
    yield name, length
    file.seek(start + length + trailer)


_PARTS = {"JPEG": _jpeg_parts, "PNG": _png_parts, "WEBP": _webp_parts}
