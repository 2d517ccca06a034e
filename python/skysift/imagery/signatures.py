"""Telling an image's format from its first bytes."""

from __future__ import annotations

import re
from pathlib import Path

from skysift.errors import InputError

PROJECTION_SUFFIXES = (".prj", ".PRJ")
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "BMP": rb"BM",
    "WEBP": rb"RIFF....WEBP",
    "VRT": rb".*<VRTDataset",
}


def identify(path: Path) -> str:
    """The name of GDAL's driver for it. Of GDAL's many others, some fetch their pixels from the network."""
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not start:
        raise InputError(f"{path} is empty")
    for driver, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return driver
    raise InputError(
        f"{path} is not an image in a format that skysift reads: TIFF, JPEG, PNG, JPEG 2000, VRT, BMP, WebP"
    )


def may_have_georeference(jpeg: Path) -> bool:
    """Whether a JPEG has one of the sidecars that could name its coordinate system."""
    return any(map(Path.exists, [Path(f"{jpeg}.aux.xml"), *map(jpeg.with_suffix, PROJECTION_SUFFIXES)]))
