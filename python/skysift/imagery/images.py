"""Finding images by their names."""

from __future__ import annotations

import re
from pathlib import Path

from skysift.imagery.signatures import RAW_PHOTO_SUFFIXES

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo"}
    | {".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".cog", ".btf", ".tf8"}
    | {".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".ntf", ".nitf", ".nsf", ".nsif"}
    | {".png", ".vrt", ".bmp", ".dib", ".webp", ".gif", ".ppm", ".pgm", ".pnm", ".img"}
)
UNREADABLE_SUFFIXES = (
    RAW_PHOTO_SUFFIXES
    | {".heic", ".heif", ".hif", ".avif", ".jxl", ".jxr", ".psd", ".tga", ".exr"}
    | {".ecw", ".sid", ".bil", ".bip", ".bsq", ".pix", ".mrf", ".mbtiles", ".nc", ".hdf", ".he5"}
)
"""Images in formats that skysift does not read. Opening one gives an error that says so."""


def list_images(folder: Path) -> list[Path]:
    """The images directly in `folder`, sorted. Hidden files, such as macOS's `._*`, are not images."""
    return _with_suffixes(folder, IMAGE_SUFFIXES)


def unreadable_images(folder: Path) -> list[Path]:
    """The files that `list_images` leaves out although their names say that they are images."""
    return _with_suffixes(folder, UNREADABLE_SUFFIXES)


def is_url(source: object) -> bool:
    """Whether it is text that begins with http://, https://, s3:// or gs://. A `Path` never is."""
    return isinstance(source, str) and re.match(r"(https?|s3|gs)://", source, re.IGNORECASE) is not None


def _with_suffixes(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    paths = (path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    return sorted(path for path in paths if not path.name.startswith(".") and not path.is_dir())
