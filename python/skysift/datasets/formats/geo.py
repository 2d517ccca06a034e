"""GeoJSON or GeoPackage labels over georeferenced images, each in any coordinate system."""

from __future__ import annotations

from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.georeference import AffineGeoreference, Georeference
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label, LabelledImage
from skysift.datasets.formats import layout
from skysift.datasets.formats.vectors import Layer, read_layers
from skysift.errors import InputError
from skysift.imagery.images import open_raster
from skysift.imagery.resolution import ground_resolution, pixel_sides
from skysift.imagery.scene import image_size

SUFFIXES = (".geojson", ".gpkg")
_LONGITUDE_LATITUDE = "EPSG:4326"


def find(path: Path) -> layout.Splits:
    if path.is_file():
        root = path.parent.parent if path.parent.name == "labels" else path.parent
        return {layout.ALL: partial(_read, root, [path])} if path.suffix.lower() in SUFFIXES else {}
    files = layout.files_in(path, *SUFFIXES) or layout.files_in(path / "labels", *SUFFIXES)
    if len(named := layout.by_split(file for file in files if file.stem.lower() in ("train", "val", "test"))) > 1:
        return {name: partial(_read, path, [file]) for name, file in named.items()}
    return {layout.ALL: partial(_read, path, files)} if files else {}


def _read(root: Path, files: list[Path]) -> Dataset:
    """A file named as an image is that image's. Any other file labels each image that it lies over."""
    images = layout.by_stem(layout.images_in(root / "images", root))
    if not images:
        raise InputError(f"{root} has no image for {files[0].name} to lie over")
    layout.by_stem(files)  # one set of labels in both formats would count twice
    labels: dict[Path, list[Label]] = defaultdict(list)
    notes = []
    for file in files:
        own = images.get(file.stem)
        if own:
            labels.setdefault(own, [])  # an empty file marks an image without objects
        for layer in read_layers(file):
            if outside := _place(layer, [own] if own else list(images.values()), labels):
                notes.append(f"left out, on no image: {outside} of the {len(layer.names)} labels in {file}")
    scenes = [LabelledImage.of(image, labels[image], _gsd(image)) for image in images.values() if image in labels]
    unused = [image for image in images.values() if image not in labels]
    return Dataset(root, scenes, notes=(*notes, *layout.note_on(unused, "left out, with no label on it")))


def _place(layer: Layer, images: list[Path], labels: dict[Path, list[Label]]) -> int:
    """Add the layer's objects to the labels of each image that they touch. Returns how many touch none."""
    from skysift.imagery.gdal import read_georeference  # GDAL is slow to load

    if not layer.outlines:
        return 0
    starts = np.cumsum([0, *map(len, layer.outlines)])
    placed = np.zeros(len(layer.outlines), bool)
    on_map: dict[str, tuple[Floats, Floats]] = {}  # for each CRS: the points, and the extent of each outline
    for image in images:
        georeference = read_georeference(image) or _pixels_as_map(layer, image, len(images))
        if georeference.crs not in on_map:
            points = _project(layer, georeference.crs)
            extents = np.hstack([np.minimum.reduceat(points, starts[:-1]), np.maximum.reduceat(points, starts[:-1])])
            on_map[georeference.crs] = points, extents
        points, extents = on_map[georeference.crs]
        frame = quads.upright([0, 0, *image_size(image)])
        for index in np.flatnonzero(_touching(extents, georeference.to_map(frame))):
            corners = quads.around(_to_pixels(points[starts[index] : starts[index + 1]], georeference))
            if _touching(quads.extents(corners[None]), frame).all():
                labels[image].append(Label(corners, layer.names[index], layer.difficult[index]))
                placed[index] = True
    if not placed.any():
        raise InputError(
            f"no label in {layer.path} lies on {images[0]}{' or the others' * (len(images) > 1)}: check its CRS"
        )
    return int((~placed).sum())


def _touching(extents: Floats, frame: Floats) -> np.ndarray:
    """Which of (N, 4) extents overlap the extent of a (1, 4, 2) frame."""
    (limits,) = quads.extents(frame)
    return (extents[:, :2] < limits[2:]).all(1) & (extents[:, 2:] > limits[:2]).all(1)


def _pixels_as_map(layer: Layer, image: Path, image_count: int) -> Georeference:
    """Over an image that is on no map, labels are in pixels, as `skysift detect` writes them."""
    if layer.crs or image_count > 1:
        raise InputError(f"{image} has no georeference, so {layer.path} cannot be placed on it")
    return AffineGeoreference("", (1, 0, 0, 0, 1, 0))


def _project(layer: Layer, crs: str) -> Floats:
    """All the layer's points in that coordinate system."""
    import rasterio.warp
    from rasterio._err import CPLE_BaseError  # what a failed transform raises; rasterio has no public name for it
    from rasterio.errors import CRSError

    points = np.concatenate(layer.outlines)
    if not crs:
        return points
    if layer.crs is None and (np.abs(points) > (360, 90)).any():
        raise InputError(f"{layer.path} names no CRS, and its coordinates are not longitude and latitude")
    try:
        with rasterio.Env():  # else GDAL prints its errors too
            return np.column_stack(rasterio.warp.transform(layer.crs or _LONGITUDE_LATITUDE, crs, *points.T))
    except (CRSError, CPLE_BaseError) as error:
        raise InputError(f"cannot bring {layer.path} into its image's CRS: {error}") from error


def _to_pixels(points: Floats, georeference: Georeference) -> Floats:
    matrix = np.reshape(georeference.transform, (2, 3))
    return np.linalg.solve(matrix[:, :2], (points - matrix[:, 2]).T).T


def _gsd(image: Path) -> float | None:
    with closing(open_raster(image)) as raster:
        gsd = ground_resolution(pixel_sides(raster.origin))
    return gsd and round(gsd, 4)
