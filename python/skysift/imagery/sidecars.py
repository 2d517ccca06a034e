"""The files beside an image that say where it lies, or which of its pixels count."""

from __future__ import annotations

import os
from pathlib import Path


def sidecars(image: Path) -> list[Path]:
    """Those that exist: world files, coordinate systems, RPCs, GDAL's own notes and masks."""
    endings = ".prj", ".tab", ".rpb", "_rpc.txt", f"{image.suffix}.aux.xml", f"{image.suffix}.msk"
    return [*world_files(image), *_beside(image, *endings)]


def world_files(image: Path) -> list[Path]:
    """Those of `a.tfw`, `a.tifw` and `a.wld` that exist, for `a.tif`."""
    return _beside(image, f".{image.suffix[1:2]}{image.suffix[-1:]}w", f"{image.suffix}w", ".wld")


def _beside(image: Path, *endings: str) -> list[Path]:
    stem = str(image).removesuffix(image.suffix)  # text is far quicker than paths, and there can be millions
    names = dict.fromkeys(stem + form for ending in endings for form in (ending, ending.lower(), ending.upper()))
    return [Path(name) for name in names if os.access(name, os.F_OK)]
