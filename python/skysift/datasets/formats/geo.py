"""Labels on a map, such as GeoJSON, GeoPackages and Shapefiles, over images in any coordinate system."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from skysift.core.georeference import WGS84
from skysift.core.origin import Origin
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label
from skysift.datasets.formats import layout
from skysift.datasets.formats.collector import Collector
from skysift.datasets.formats.documents import starts_with
from skysift.datasets.formats.footprints import OWN_CRS, PIXELS, Footprints, to_pixels
from skysift.errors import InputError
from skysift.imagery.scene import open_scene

if TYPE_CHECKING:
    from skysift.datasets.formats.vectors import MapObjects

SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".fgb")
_LARGE_PIXELS = 25_000_000


def find(path: Path, zones: Path | None = None) -> layout.Splits:
    """The splits of a vector file, or of those in a folder or its `labels`. The file of `zones` holds no labels."""
    if path.is_file():
        root, files = layout.root_of(path), [path] if path.suffix.lower() in SUFFIXES else []
    else:
        folders = (path, *layout.folders_in(path, *layout.LABEL_FOLDERS))
        root, files = path, [file for folder in folders for file in layout.files_in(folder, *SUFFIXES)]
    files = [file for file in files if file.suffix.lower() != ".json" or starts_with(file, rb'"Feature(Collection)?"')]
    files = [file for file in files if not (zones and zones.exists() and file.samefile(zones))]
    groups = layout.by_split([file for file in files if file.parent == files[0].parent])
    if len(groups.keys() & layout.USUAL_SPLITS) < 2 and files:
        return {layout.ALL: partial(_read, root, [file for group in groups.values() for file in group], True, zones)}
    return {name: partial(_read, root, group, False, zones) for name, group in groups.items()}


def _read(root: Path, files: list[Path], is_whole: bool, zones: Path | None) -> Dataset:
    """A file named as an image is that image's. Any other file labels each image that it lies over."""
    from skysift.analysis.vectors import read_layers  # pyproj is slow to load
    from skysift.datasets.formats.vectors import ImageNames, objects_of

    collector, origins = Collector(root), {}
    for image in layout.images_of(root) or layout.images_beside(root):
        with open_scene(image) as scene:
            origins[image] = scene.origin
    if not origins:
        raise InputError(f"{root} has no image for {files[0].name} to lie over")
    named = {key: image for image in origins for key in (image.stem, image.name)}
    layout.by_stem(files)  # one set of labels in two formats would count twice
    per_image = any(file.stem in named for file in files)
    labels: dict[Path, list[Label]] = defaultdict(list)
    ground, image_names = Footprints(list(origins.values())), ImageNames(named)
    for file in files:
        own = named.get(file.stem)
        if own:
            labels.setdefault(own, [])  # an empty file marks an image without objects
        for layer in read_layers(file):
            if not len((objects := objects_of(layer, file, image_names, collector)).shapes):
                continue
            placed = _place(objects, Footprints([origins[own]]) if own else ground, labels, collector)
            if not placed and (own or not per_image):
                raise InputError(f"no label in {file} lies on {own or f'an image of {root}'}: check its CRS")
            collector.note("labels left out, on no image", file, len(objects.shapes) - placed)
    for image in origins:
        # In a set with splits, an image without this split's labels may hold another's.
        if image not in labels and is_whole and (zones or image in ground.covered):
            collector.note("images taken as empty, with no object on them", image)
        elif image not in labels:
            continue
        collector.add(image, labels[image], files[0])
        if not zones and _is_labelled_in_part(origins[image], labels[image]):
            collector.note("large images with labels in only one part, all taken as labelled (see --zones)", image)
    dataset = collector.dataset()
    if not dataset.scenes:
        raise InputError(f"{files[0]} holds no polygons, and only polygons can be labels")
    return dataset


def _is_labelled_in_part(origin: Origin, labels: list[Label]) -> bool:
    pixels = origin.width * origin.height
    spread = np.ptp(np.array([label.corners for label in labels]), axis=(0, 1)).prod() if labels else pixels
    return pixels > _LARGE_PIXELS and spread < pixels / 4


def _place(objects: MapObjects, ground: Footprints, labels: dict[Path, list[Label]], collector: Collector) -> int:
    """Adds objects to the labels of each image that they touch, and returns how many touch any.

    An image whose middle lies among the objects joins `ground.covered`.
    """
    spread = shapely.geometrycollections(objects.shapes).convex_hull
    for system in _possible_systems(objects, ground.origins):
        outlines, placed = ground.outlines(system), set()
        for index, image_index in outlines.query(objects.shapes, "intersects").T.tolist():
            origin = ground.origins[image_index]
            points = to_pixels(shapely.get_coordinates(objects.shapes[index]), origin, system)
            size = origin.width, origin.height
            if np.isfinite(points).all() and (points.max(0) > 0).all() and (points.min(0) < size).all():
                labels[origin.image].append(Label(quads.around(points), objects.names[index], objects.difficult[index]))
                placed.add(index)
        if placed:
            if system in (PIXELS, OWN_CRS) and ground.origins[0].georeference:
                collector.note(f"files that name no CRS, taken to be in {system}", objects.path)
            for index in outlines.query(spread):
                if shapely.intersects(spread, shapely.centroid(shapely.get_parts(outlines.geometries[index]))).any():
                    ground.covered.add(ground.origins[index].image)
            return len(placed)
    return 0


def _possible_systems(objects: MapObjects, origins: list[Origin]) -> list[str]:
    """What the coordinates may be in. The first in which a label lies on an image is taken."""
    georeference, is_local = origins[0].georeference, objects.crs is None or objects.crs.is_engineering
    if georeference is None:
        if not is_local or len(origins) > 1:
            raise InputError(f"{origins[0].image} has no georeference, so {objects.path} cannot be placed on it")
        return [PIXELS]
    if objects.crs and not is_local:
        return [objects.crs.to_wkt()]
    could_be_degrees = (np.abs(shapely.total_bounds(objects.shapes)) <= (360, 90, 360, 90)).all()
    if objects.crs is None and georeference.on_earth and could_be_degrees:
        return [WGS84]
    return [OWN_CRS, PIXELS] if len(origins) == 1 else [OWN_CRS]
