"""Telling an image's format from its first bytes."""

from __future__ import annotations

import re
import stat
from pathlib import Path

from skysift.errors import InputError

HEADER_BYTES = 1024
FORMATS = "TIFF, JPEG, PNG, JPEG 2000, NITF, VRT, WebP, BMP, GIF, PNM, ERDAS Imagine"
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "NITF": rb"NITF0|NSIF0",
    "BMP": rb"BM",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "PNM": rb"P[56]\s",
    "HFA": rb"EHFA_HEADER_TAG",
    "VRT": rb".*<VRTDataset",
}
"""By the name of GDAL's driver. Of GDAL's many others, some fetch their pixels from the network."""
SELF_CONTAINED = tuple(driver for driver in _SIGNATURES if driver not in ("VRT", "HFA"))
"""The formats whose pixels cannot lie in another file that they name."""
RAW_PHOTO_SUFFIXES = frozenset({".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2", ".iiq"})
"""Most begin as a TIFF does, but the picture that a TIFF reader finds in them is a thumbnail."""


def identify(path: Path) -> str:
    """The name of GDAL's driver for a file.

    Raises:
        InputError: it is missing, or is not a plain file in a known format.
    """
    try:
        if stat.S_ISFIFO(path.stat().st_mode):  # which would wait for a writer
            raise InputError(f"{path} is a pipe, not an image file")
        with path.open("rb") as file:
            start = file.read(HEADER_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if path.suffix.lower() in RAW_PHOTO_SUFFIXES:
        raise InputError(f"{path} is a camera's raw file, which skysift does not read: export it as JPEG or TIFF")
    return identify_bytes(start, str(path))


def identify_bytes(content: bytes, name: str) -> str:
    """As `identify`, for a file's content. `name` is for the error."""
    if not content:
        raise InputError(f"{name} is empty")
    for driver, signature in _SIGNATURES.items():
        if re.match(signature, content[:HEADER_BYTES], re.DOTALL):
            return driver
    raise InputError(f"{name} is not an image in a format that skysift reads: {FORMATS}")
