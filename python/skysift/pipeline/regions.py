"""Windows for only some of an image's ground."""

from __future__ import annotations

import numpy as np
import shapely

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.window import Window, round_up
from skysift.imagery.scene import View
from skysift.pipeline import tiling
from skysift.pipeline.request import Request

SMALLER_TILES = (1024, 512)
"""Tried beside the usual size, since they follow scattered or slanting shapes more closely."""


def windows_over(shapes: np.ndarray, margin: float, view: View, request: Request) -> list[Window]:
    """The cheapest windows of a view that cover some shapes.

    Args:
        shapes: Shapely geometries, in the image's own pixels.
        margin: How far around them to look as well, in the view's pixels.
    """
    grids = [request.grid(view.width, view.height)]
    for side in SMALLER_TILES:
        if not request.options.tile and 4 * request.overlap <= side < request.tile:
            grids.append(tiling.plan(view.width, view.height, side, request.overlap))
    tree = shapely.STRtree(shapely.get_parts(shapely.transform(shapes, lambda points: points * view.scale)))
    choices = [_trimmed(grid, tree, margin, view, request.tile_step) for grid in grids]
    return min(choices, key=lambda windows: sum(window.area for window in windows))


def _trimmed(grid: tiling.Grid, tree: shapely.STRtree, margin: float, view: View, step: int) -> list[Window]:
    """The windows that come near a shape, each cut down to what lies near one."""
    windows, outward = list(grid), np.array([-margin, -margin, margin, margin])
    surroundings = shapely.box(*(np.array(windows) + outward).T)
    rows, parts = tree.query(surroundings, predicate="intersects")
    extents = shapely.bounds(shapely.intersection(surroundings[rows], tree.geometries[parts])) + outward
    trimmed = []
    for row, start, count in zip(*np.unique(rows, return_index=True, return_counts=True), strict=True):
        near = extents[start : start + count]
        left, top = (near[:, :2].min(0) // SIZE_MULTIPLE * SIZE_MULTIPLE).astype(int).tolist()
        right, bottom = np.ceil(near[:, 2:].max(0)).astype(int).tolist()
        wanted = (Window(left, top, right, bottom) & windows[row]).within(view.width, view.height)
        if min(wanted.shape) > 0:
            trimmed.append(_of_usual_size(wanted, windows[row], step))
    return trimmed


def _of_usual_size(wanted: Window, whole: Window, step: int) -> Window:
    """A window that holds `wanted` and lies in `whole`, with sides that recur."""
    height, width = (
        min(round_up(tiling.usual_side(side), step), most) for side, most in zip(wanted.shape, whole.shape, strict=True)
    )
    left, top = min(wanted.left, whole.right - width), min(wanted.top, whole.bottom - height)
    return Window(left, top, left + width, top + height)
