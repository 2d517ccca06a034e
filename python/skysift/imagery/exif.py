"""A photo's header, and turning it upright as its EXIF orientation says."""

from __future__ import annotations

import struct
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.window import Window
from skysift.imagery import jpeg
from skysift.imagery.raster import Raster, check_whole_size

_MODEL, _ORIENTATION, _XMP, _EXIF_DIRECTORY, _GPS_DIRECTORY = 272, 274, 700, 0x8769, 0x8825
_UPRIGHT = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False), 7: (3, True), 8: (1, False)}
"""For each orientation: quarter turns anticlockwise, after a left-right flip or not."""
_USUAL_HEADER_BYTES = 1 << 18
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_BLOCKS = {"exif": b"Exif\0\0", "xmp": b"http://ns.adobe.com/xap/1.0/\0"}
_PILLOWS_ERRORS = (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, ArithmeticError, struct.error)
_WARNING_FILTERS = threading.RLock()


@dataclass(frozen=True)
class Header:
    """Whatever of it could be read. A damaged tag is no reason to refuse sound pixels, and viewers ignore it too."""

    size: tuple[int, int] | None = None
    """Width and height as stored, of a JPEG of 8 bits."""
    is_progressive: bool = False
    exif: dict[int, Any] = field(default_factory=dict)
    gps: dict[int, Any] = field(default_factory=dict)
    xmp: bytes = b""

    @property
    def orientation(self) -> int:
        orientation = self.exif.get(_ORIENTATION)
        return orientation if isinstance(orientation, int) and orientation in _UPRIGHT else 1


def read_header(file: BinaryIO, driver: str) -> Header:
    """Pillow reads the tags, but they are found here in a JPEG or WebP: it refuses to open one as large as a mosaic."""
    with suppress(*_PILLOWS_ERRORS):
        if driver == "JPEG":
            return _jpeg_header(file)
        if driver == "WEBP":
            return header_of(_webp_chunks(file))
        with _without_warnings():
            if driver == "GTiff":
                return _tiff_header(file)
            if driver == "PNG":
                from PIL.PngImagePlugin import PngImageFile

                return header_of(PngImageFile(file).info)
    return Header()


def header_of(blocks: Mapping[Any, Any]) -> Header:
    """From the `exif` and `xmp` blocks, as the `info` of a PIL image has them."""
    header = Header(xmp=xmp if isinstance(xmp := blocks.get("xmp"), bytes) else b"")
    if blocks.get("exif"):
        from PIL.Image import Exif  # slow to load, and many images have no tags

        with suppress(*_PILLOWS_ERRORS), _without_warnings():
            (exif := Exif()).load(blocks["exif"])
            _add_tags(header, exif)
    return header


def _jpeg_header(file: BinaryIO) -> Header:
    start = file.read(_USUAL_HEADER_BYTES)
    blocks, frame = _jpeg_blocks(start) or _jpeg_blocks(start + file.read()) or ({}, b"")
    kind, bits, height, width = struct.unpack_from(">xB2xBHH", frame)
    size = (width, height) if width and height and bits == 8 else None
    return replace(header_of(blocks), size=size, is_progressive=kind % 4 == 2)


def _jpeg_blocks(content: bytes) -> tuple[dict[str, bytes], bytes] | None:
    """The blocks of tags, and the segment that gives the size; or None if `content` ends before the pixels begin."""
    blocks: dict[str, bytes] = {}
    frame = b""
    for marker, segment in jpeg.segments(content, header_only=True):
        if marker == jpeg.SCAN:
            return blocks, frame
        if marker[1] in _JPEG_FRAMES:
            frame = frame or segment
        for name, signature in _JPEG_BLOCKS.items():
            if segment.startswith(signature, 4):
                blocks.setdefault(name, segment[4 + len(signature) :])
    return None


def _webp_chunks(file: BinaryIO) -> dict[str, bytes]:
    blocks = {}
    file.seek(12)
    while len(head := file.read(8)) == 8:
        name, length = head[:4].decode("latin-1").strip().lower(), int.from_bytes(head[4:], "little")
        end = file.tell() + length + length % 2
        if name in _JPEG_BLOCKS:
            blocks[name] = file.read(min(length, _USUAL_HEADER_BYTES))
        file.seek(end)
    return blocks


def _tiff_header(file: BinaryIO) -> Header:
    """Pillow's TIFF reader refuses bands that it cannot decode, so only the tags are read."""
    from PIL.Image import Exif

    start, exif = file.read(16), Exif()
    exif.endian, exif.bigtiff = "<" if start[:2] == b"II" else ">", b"+" in start[2:4]
    (offset,) = struct.unpack_from(exif.endian + ("8xQ" if exif.bigtiff else "4xL"), start)
    exif.load_from_fp(file, offset)
    xmp = exif.get(_XMP)
    header = Header(xmp=xmp if isinstance(xmp, bytes) else b"")
    with suppress(*_PILLOWS_ERRORS):
        _add_tags(header, exif)
    return header


def _add_tags(header: Header, exif: Any) -> None:
    header.exif.update({tag: exif.get(tag) for tag in (_MODEL, _ORIENTATION)})
    header.exif.update(exif.get_ifd(_EXIF_DIRECTORY))
    header.gps.update(exif.get_ifd(_GPS_DIRECTORY))


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Pillow warns of damaged tags. The filters are the process's: two threads would restore each other's."""
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


def upright(raster: Raster, orientation: int, name: str) -> Raster:
    return raster if orientation == 1 else _TurnedRaster(raster, orientation, name)


def to_stored(orientation: int, width: int, height: int) -> Floats:
    """The 3 x 3 matrix that takes points of the upright picture to those of one stored with that size."""
    turns, flip = _UPRIGHT.get(orientation, (0, False))
    matrix = np.array([[-1, 0, width], [0, 1, 0], [0, 0, 1]], np.float64) if flip else np.eye(3)
    for _ in range(turns):
        matrix = matrix @ np.array([[0, -1, width], [1, 0, 0], [0, 0, 1]])
        width, height = height, width
    return matrix


class _TurnedRaster(Raster):
    def __init__(self, stored: Raster, orientation: int, name: str) -> None:
        self._stored, (self._turns, self._flip) = stored, _UPRIGHT[orientation]
        self._pixels: np.ndarray | None = None
        width, height = stored.origin.width, stored.origin.height
        check_whole_size(width, height, name, "has an EXIF rotation")
        self._whole, self.dtype = Window(0, 0, width, height), stored.dtype
        width, height = (height, width) if self._turns % 2 else (width, height)
        self.origin = replace(stored.origin, width=width, height=height, orientation=orientation)

    def read(self, window: Window) -> np.ndarray:
        if self._pixels is None:
            with closing(self._stored) as stored:
                pixels = stored.read(self._whole)
            self._pixels = np.ascontiguousarray(np.rot90(pixels[:, ::-1] if self._flip else pixels, self._turns))
        return self._pixels[window.slices]

    def close(self) -> None:
        self._pixels = None
        self._stored.close()
