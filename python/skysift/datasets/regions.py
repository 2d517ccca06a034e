"""Sets of which only some ground is labelled."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING

import shapely

from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.errors import InputError

if TYPE_CHECKING:
    from skysift.analysis.zones import Zones


def within_zones(dataset: Dataset, zones: Zones | str | os.PathLike[str]) -> Dataset:
    """Marks the ground in some zones as the only ground that is labelled.

    Args:
        dataset: A set whose images exist.
        zones: A vector file of polygons, in any CRS; or in pixels, over images that are on no map.

    Returns:
        The images that a zone touches, each with its `region`. An object belongs to the region that holds its centre.
        One that only reaches into it is difficult, and the others are left out.

    Raises:
        InputError: The file cannot be read, or its zones lie on none of the images.
    """
    from skysift.analysis.zones import Zones  # pyproj is slow to load

    polygons, scenes = zones if isinstance(zones, Zones) else Zones.read(zones), []
    for labelled in dataset.scenes:
        with labelled.open() as scene:
            region = polygons.on(scene.origin).region.intersection(shapely.box(0, 0, scene.width, scene.height))
        if region.area > 0:
            scenes.append(_within(labelled, region))
    if not scenes:
        raise InputError(f"no zone of {polygons.path} lies on an image of {dataset}")
    images = len(dataset.scenes) - len(scenes)
    objects = len(dataset.objects.corners) - sum(int(scene.covers(scene.corners).sum()) for scene in scenes)
    notes = [f"left out, outside the zones: {images} images and {objects} objects"] if images or objects else []
    return replace(dataset, scenes=scenes, declared=dataset.classes, notes=(*dataset.notes, *notes))


def _within(labelled: LabelledImage, region: shapely.Geometry) -> LabelledImage:
    shapely.prepare(region)
    touching = labelled.take(shapely.intersects(region, shapely.polygons(labelled.corners)))
    limited = replace(touching, region=region)
    return replace(limited, difficult=limited.difficult | ~limited.covers(limited.corners))
