"""The formats that GDAL writes for us, GeoPackage and Shapefile. Both keep the layer's own coordinate system."""

from __future__ import annotations

import io
import sqlite3
import tempfile
import zipfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from skysift.core.files import atomic_path
from skysift.errors import OutputError
from skysift.io.layers import Layer

_NO_CRS = 'LOCAL_CS["Undefined SRS",UNIT["unknown",1]]'  # GDAL's own name for none; pyogrio warns of None
_SHAPEFILE_INDEXES = (".qix", ".sbn", ".sbx")


def to_geopackage(layer: Layer) -> bytes:
    content = io.BytesIO()
    _write(content, layer, "GPKG", dataset_options={"VERSION": "1.2"})  # GDAL before 3.7 warns of version 1.4
    return content.getvalue()


def to_shapefile(layer: Layer, path: Path | None) -> bytes:
    """A zip of a Shapefile's parts. If `path` ends in .shp: the .shp part, after all are put in place there."""
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder, "layer.shp"), layer, "ESRI Shapefile", encoding="UTF-8")
        parts = {part.suffix: part.read_bytes() for part in sorted(Path(folder).iterdir())}
    if layer.crs is None:
        parts.pop(".prj", None)
    if path and path.suffix.lower() == ".shp":
        with ExitStack() as placing:  # every part is written before any is replaced
            for suffix, content in parts.items():
                placing.enter_context(atomic_path(_part(path, suffix))).write_bytes(content)
        for stale in {".prj", *_SHAPEFILE_INDEXES} - parts.keys():
            _part(path, stale).unlink(missing_ok=True)
        return parts[".shp"]
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for suffix, content in parts.items():
            archive.writestr(zipfile.ZipInfo(layer.name + suffix), content, zipfile.ZIP_DEFLATED)
    return zipped.getvalue()


def check_geopackage(path: Path, layer_name: str) -> None:
    """A GeoPackage is a database: it may hold a whole project, and SQLite would apply its journal to a new file."""
    if not path.is_file():
        return
    if any(Path(f"{path}-{kind}").exists() for kind in ("wal", "journal")):
        raise OutputError(f"{path} is open in another program: close it there, or give another name")
    address = f"{path.absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        layers = {name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
        if others := sorted(layers - {layer_name}):
            raise OutputError(f"{path} holds other layers ({', '.join(others)}), and will not be overwritten")


def check_shapefile(path: Path) -> None:
    """A .prj or .dbf with no .shp beside it is another file's, such as the .prj of an image with a world file."""
    if path.suffix.lower() == ".shp" and not path.exists():
        for part in filter(Path.exists, (_part(path, ".prj"), _part(path, ".dbf"))):
            raise OutputError(f"{path} would overwrite {part}, which is no Shapefile's: give another name")


def _part(path: Path, suffix: str) -> Path:
    return path if suffix == ".shp" else path.with_suffix(suffix)


def _write(target: Path | io.BytesIO, layer: Layer, driver: str, **options: Any) -> None:
    import pyogrio.raw  # slow to load
    import shapely

    shapes = layer.geometries()
    kinds = {shape.geom_type for shape in shapes if shape is not None} or {"Polygon"}
    try:
        pyogrio.raw.write(
            target,
            shapely.to_wkb(shapes),
            list(layer.columns.values()),
            list(layer.columns),
            layer=layer.name,
            driver=driver,
            geometry_type=max(kinds, key=len),  # MultiPolygon, if there are Polygons too
            promote_to_multi=len(kinds) > 1,
            crs=layer.crs or _NO_CRS,
            **options,
        )
    except RuntimeError as error:  # all of pyogrio's errors
        raise OutputError(f"cannot write the layer as {driver}: {error}") from error
