"""Reading vector files of any format, without letting their content reach the network.

GDAL picks a driver by a file's content, and several drivers fetch what a file names: a VRT's sources, a GML schema, a
link in a GeoJSON `crs`. So GeoJSON is parsed here, GeoPackages and Shapefiles are given to GDAL once their signatures
are checked, and any other file is read in a child process whose GDAL cannot connect to anything.
"""

from __future__ import annotations

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pyproj
import shapely
import shapely.geometry

from skysift.errors import InputError

_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
_OFFLINE = {
    "GDAL_HTTP_PROXY": "offline://none",  # curl refuses a proxy of an unknown scheme before it opens a socket
    "GDAL_HTTPS_PROXY": "offline://none",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_SKIP": "OGR_VRT,GDALG,ADBC,GPSBabel,WFS",  # these open other data sources, or run programs
    "GML_DOWNLOAD_SCHEMA": "NO",
    "PROJ_NETWORK": "OFF",
}
_TIMEOUT_SECONDS = 120
_URL = re.compile(r"://(?!www\.opengis\.net/def/crs/)")  # OGC's names for CRSs look like URLs


class Layer(NamedTuple):
    """The features of one layer, with coordinates as they are stored: easting or longitude first."""

    name: str
    crs: pyproj.CRS | None
    """None if the file names none."""
    shapes: np.ndarray
    """(N,) shapely geometries, with None for a feature that has no geometry."""
    fields: dict[str, list[Any]]
    """N values for each attribute, with None where a feature has no value."""


def read_layers(path: Path) -> list[Layer]:
    """Read every layer that has geometries.

    Args:
        path: A local file in a vector format that GDAL reads, or a File Geodatabase folder.

    Raises:
        InputError: The file is missing, damaged or not a vector file.
    """
    suffix = path.suffix.lower()
    try:
        path.stat()
        if suffix in (".geojson", ".json") and (layer := _read_geojson(path)):
            return [layer]
        if suffix not in _SIGNATURES:
            return _read_in_child(path)
        with path.open("rb") as file:
            if not file.read(32).startswith(_SIGNATURES[suffix]):
                raise InputError(f"{path} is damaged, or is not a {suffix} file")
        return _read_with_gdal(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _read_geojson(path: Path) -> Layer | None:
    """Returns None for JSON of another kind, such as Esri's or TopoJSON."""
    try:
        document = json.loads(path.read_bytes())
        if document.get("type", "Topology") == "Topology":
            return None
        if document["type"] == "FeatureCollection":
            features = document["features"]
        else:
            features = [document if document["type"] == "Feature" else {"geometry": document}]
        shapes = np.empty(len(features), object)
        shapes[:] = [shapely.geometry.shape(f["geometry"]) if f.get("geometry") else None for f in features]
        rows = [feature.get("properties") or {} for feature in features]
        fields = {key: [row.get(key) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}
        return Layer(path.stem, _geojson_crs(document.get("crs")), shapely.force_2d(shapes), fields)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} is not valid GeoJSON: {error}") from error


def _geojson_crs(member: dict[str, Any] | None) -> pyproj.CRS | None:
    """The `crs` member of GeoJSON before RFC 7946, which QGIS and ogr2ogr still write."""
    if not member:
        return None
    try:
        return _parse_crs(str(member["properties"].get("name") or member["properties"]["code"]))
    except (KeyError, pyproj.exceptions.CRSError):
        raise ValueError(f"its crs must be a name such as EPSG:32633, not {str(member['properties'])[:80]}") from None


def _parse_crs(text: str) -> pyproj.CRS:
    if _URL.search(text):
        raise ValueError("its CRS names a file to download")
    return pyproj.CRS(text)


def _read_with_gdal(path: Path) -> list[Layer]:
    import pyogrio.raw  # slow to load

    name = str(path.absolute())
    if {"!", ";"} & set(name):  # pyogrio would split the path there, as a URL
        name = f"/vsicached?file={quote(name)}"
    layers = []
    try:
        for index, (title, geometry_type) in enumerate(pyogrio.list_layers(name)):
            if geometry_type is not None:
                meta, _, wkb, columns = pyogrio.raw.read(name, layer=index, force_2d=True, datetime_as_string=True)
                crs = _parse_crs(meta["crs"]) if meta["crs"] else None
                fields = {field: _values(column) for field, column in zip(meta["fields"], columns, strict=True)}
                shapes = shapely.from_wkb(wkb)
                layers.append(Layer(title, None if crs and "Undefined" in crs.name else crs, shapes, fields))
    except (RuntimeError, ValueError, shapely.errors.ShapelyError) as error:  # pyogrio's and pyproj's are RuntimeErrors
        cause = str(error).split("; It might help")[0]
        raise InputError(f"{path} is damaged, or is not a vector file: {cause}") from error
    return layers


def _values(column: np.ndarray) -> list[Any]:
    """pyogrio gives NaN for a missing number, and makes floats of the whole numbers beside it."""
    if column.dtype.kind != "f":
        return column.tolist()
    return [None if np.isnan(value) else int(value) if value.is_integer() else value for value in column.tolist()]


def _read_in_child(path: Path) -> list[Layer]:
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= _OFFLINE | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, __file__, str(path)]
    try:
        child = subprocess.run(command, env=environment, capture_output=True, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{path} took over {_TIMEOUT_SECONDS} s to read: save it as a GeoPackage") from None
    if child.returncode:
        raise InputError(f"{path} is damaged, or is not a vector file")
    if isinstance(result := pickle.loads(child.stdout), InputError):
        raise result
    return [Layer(*layer) for layer in result]


if __name__ == "__main__":
    try:
        pickle.dump([tuple(layer) for layer in _read_with_gdal(Path(sys.argv[1]))], sys.stdout.buffer)
    except InputError as failure:
        pickle.dump(failure, sys.stdout.buffer)
