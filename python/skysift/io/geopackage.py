"""Detections as a GeoPackage, in their image's own coordinate system."""

from __future__ import annotations

import io
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pyogrio.raw

from skysift.core.detections import Detections
from skysift.core.quiet import ignoring
from skysift.errors import OutputError
from skysift.io.features import columns_of, degrees_of, rings_of

LAYER = "detections"
_POLYGON = struct.pack("<BIII", 1, 3, 1, 5)  # WKB: little-endian, a polygon, of one ring, of five points


def to_geopackage(found: Detections) -> bytes:
    georeference = found.origin.georeference if found.origin else None
    rings = rings_of(georeference.to_map(found.corners) if georeference else found.corners)
    shapes = np.array([_POLYGON + ring.tobytes() for ring in rings.astype("<f8")], object)
    columns, content = columns_of(found, degrees_of(found)), io.BytesIO()
    with ignoring(UserWarning, "'crs' was not provided"):
        pyogrio.raw.write(
            content,
            shapes,
            list(columns.values()),
            list(columns),
            layer=LAYER,
            driver="GPKG",
            geometry_type="Polygon",
            crs=georeference.crs if georeference else None,
            dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns of version 1.4
        )
    return content.getvalue()


def check_replaceable(path: Path) -> None:
    """A GeoPackage is a database: it may hold a whole project, and SQLite would apply its journal to a new file."""
    if not path.is_file():
        return
    if any(Path(f"{path}-{kind}").exists() for kind in ("wal", "journal")):
        raise OutputError(f"{path} is open in another program: close it there, or give another name")
    address = f"{path.absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        layers = {name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
        if others := sorted(layers - {LAYER}):
            raise OutputError(f"{path} holds other layers ({', '.join(others)}), and will not be overwritten")
