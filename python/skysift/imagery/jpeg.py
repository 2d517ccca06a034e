"""JPEG files, decoded by libjpeg-turbo: over twice as fast as through GDAL, and strict about lost pixels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
import simplejpeg

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError
from skysift.imagery.bands import choose_bands
from skysift.imagery.raster import Raster, check_whole_size

MAX_SCANS = 2000
"""Each is a pass over the whole picture. A progressive JPEG has about ten."""
_START, _END, SCAN, _ADOBE, _JFIF = b"\xff\xd8", b"\xff\xd9", b"\xff\xda", b"\xff\xee", b"\xff\xe0"
_SEQUENTIAL_FRAMES = (b"\xff\xc0", b"\xff\xc1")
_ALL_COEFFICIENTS = b"\x00\x3f\x00"  # how the header of a sequential scan ends
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # any marker but a restart, which belongs to the coded data
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0xd([0-79])")
_PADDING = re.compile(rb"\0+|(.)\1{2,}|[\0\t\n\r -~]{8,}", re.DOTALL)


class JpegRaster(Raster):
    """The whole image in memory. Nothing is decoded until the first read."""

    def __init__(self, read_content: Callable[[], bytes], name: str, origin: Origin, is_progressive: bool) -> None:
        check_whole_size(origin.width, origin.height, name, "is a progressive JPEG")
        self.origin, self._read_content, self._name = origin, read_content, name
        self._indices = [band - 1 for band in choose_bands(origin.bands, 3, name)]
        self._is_progressive = is_progressive
        self._pixels: Image | None = None

    def read(self, window: Window) -> Image:
        if self._pixels is None:
            try:
                content = self._read_content()
                if self._is_progressive and content.count(SCAN) > MAX_SCANS:
                    raise InputError(f"it has more than {MAX_SCANS:,} scans")
                pixels = decode(content)
            except (OSError, ValueError, InputError) as error:
                raise InputError(f"{self._name} is damaged: {error}") from error
            if pixels.shape[:2] != (self.origin.height, self.origin.width):
                raise InputError(f"{self._name} is damaged: it states two sizes")
            self._pixels = pixels if self._indices == [0, 1, 2] else pixels.take(self._indices, 2)
        return self._pixels[window.slices]

    def close(self) -> None:
        self._pixels = None


def decode(content: bytes) -> Image:
    """H x W x 3 RGB. Raises ValueError if any pixel is lost.

    libjpeg warns alike of lost data and of harmless untidiness. A file that it warns of must pass once tidied.
    """
    try:
        return simplejpeg.decode_jpeg(content, strict=True)
    except ValueError:
        tidy, ends_properly = _tidied(content)
    try:
        return simplejpeg.decode_jpeg(tidy, strict=True)
    except ValueError as error:
        if "subsampling" in str(error):
            return _decode_with_gdal(tidy)
        if not ends_properly or not _is_about_padding(str(error), tidy):
            raise
    return simplejpeg.decode_jpeg(tidy, strict=False)


def _decode_with_gdal(content: bytes) -> Image:
    """libjpeg-turbo's simple interface takes only the usual ratios of brightness to colour samples."""
    from skysift.imagery.gdal import File

    with ExitStack() as resources:
        file = File.holding(content, "its picture", resources)
        with file.open() as dataset:
            return np.dstack(file.call(dataset.read, [1, 2, 3] if dataset.count >= 3 else [1, 1, 1]))


def segments(content: bytes, header_only: bool = False) -> Iterator[tuple[bytes, bytes]]:
    """Each marker, to the picture's end, and its segment from the marker on. Stray bytes are passed over."""
    position = len(_START)
    while found := _SEGMENT.search(content, position):
        if found[0] == _END:
            yield _END, _END
            return
        position = found.end() + max(int.from_bytes(content[found.end() : found.end() + 2], "big"), 2)
        if found[0] == SCAN and not header_only:  # its coded data follows it
            following = _SEGMENT.search(content, position)
            position = following.start() if following else len(content)
        yield found[0], content[found.start() : position]


def _tidied(content: bytes) -> tuple[bytes, bool]:
    """Only the segments that pixels depend on, with an end marker; and whether it had one."""
    parts, is_sequential = [_START], False
    for marker, segment in segments(content):
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == SCAN and is_sequential:
            header_end = 2 + int.from_bytes(segment[2:4], "big")
            parts.append(segment[: header_end - 3] + _ALL_COEFFICIENTS + segment[header_end:])
        elif marker == _JFIF and segment[4:9] == b"JFIF\0":
            parts.append(segment[:9] + b"\x01" + segment[10:])  # the only major version
        elif marker < _JFIF or marker == _ADOBE:
            parts.append(segment)
    ends_properly = parts[-1] == _END
    return b"".join(parts if ends_properly else [*parts, _END]), ends_properly


def _is_about_padding(warning: str, content: bytes) -> bool:
    """Bytes left over before a marker are padding if they are all alike, or text. Else the decoder lost its place."""
    if not (stray := _STRAY_BYTES.search(warning)):
        return False
    count, marker = int(stray[1]), bytes([0xFF, 0xD0 + int(stray[2])])
    ends = [len(content) - len(_END)] if marker == _END else [found.start() for found in re.finditer(marker, content)]
    return any(_PADDING.fullmatch(content[end - count : end]) for end in ends)
