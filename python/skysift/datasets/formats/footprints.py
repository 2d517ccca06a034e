"""The ground that a set's images show, in the coordinates of its labels."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import shapely
import shapely.affinity

from skysift.core.boxes import Floats
from skysift.core.georeference import reproject
from skysift.core.origin import Origin

PIXELS, OWN_CRS = "pixels", "the image's own CRS"
"""A coordinate system is one of these, or a CRS that pyproj reads."""
_GRID_POINTS = 9  # along each side of an image, whose outline a change of projection bends


class Footprints:
    """Of the images that are on a map, or of all if none is."""

    def __init__(self, origins: list[Origin]) -> None:
        self.origins = [origin for origin in origins if origin.georeference] or origins
        self.covered: set[Path] = set()
        """The images that have been found to lie under a layer of labels."""
        self._trees: dict[str, shapely.STRtree] = {}

    def outlines(self, system: str) -> shapely.STRtree:
        """An index with the outline of each of `origins`."""
        import pyproj  # slow to load

        if system not in self._trees:
            in_degrees = system not in (PIXELS, OWN_CRS) and pyproj.CRS(system).is_geographic
            self._trees[system] = shapely.STRtree([_outline(origin, system, in_degrees) for origin in self.origins])
        return self._trees[system]


def to_pixels(points: Floats, origin: Origin, system: str) -> Floats:
    """(N, 2) points in an image's pixels, with NaN where there is no answer."""
    if system == PIXELS or (georeference := origin.georeference) is None:
        return points
    return georeference.to_pixels(points if system == OWN_CRS else reproject(points, system, georeference.crs))


def _outline(origin: Origin, system: str, in_degrees: bool) -> shapely.Geometry:
    if system == PIXELS or origin.georeference is None:
        return shapely.box(0, 0, origin.width, origin.height)
    grid = np.meshgrid(np.linspace(0, origin.width, _GRID_POINTS), np.linspace(0, origin.height, _GRID_POINTS))
    points = origin.georeference.to_map(np.stack(grid, -1).reshape(-1, 2))
    if system != OWN_CRS:
        points = reproject(points, origin.georeference.crs, system)
    points = points[np.isfinite(points).all(1)]
    if not in_degrees or not len(points):
        return shapely.multipoints(points).convex_hull
    # In one piece across the antimeridian, and again a turn away if labels may count longitudes from there.
    points[:, 0] -= 360 * np.round((points[:, 0] - points[0, 0]) / 360)
    hull = shapely.multipoints(points).convex_hull
    return shapely.union_all([shapely.affinity.translate(hull, turn) for turn in (-360, 0, 360)])
