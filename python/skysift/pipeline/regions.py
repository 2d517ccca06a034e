"""Windows for only some of an image's ground."""

from __future__ import annotations

import numpy as np
import shapely

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.window import Window, round_up
from skysift.imagery.scene import View
from skysift.pipeline import tiling
from skysift.pipeline.request import Request

EXACT_PIXELS, EXACT_FACTOR = 24_000_000, 2
"""A whole pass's own windows are used if they cover at most so many of the image's pixels, or so many times the shapes'
area. A score depends a little on all of its window, so only those give exactly the boxes of a whole pass."""
REACH_PIXELS, REACH_SHARE = 768, 1 / 8
"""Otherwise, the margin is at most so many of the image's pixels, or that share of the longest shape. The margin of a
coarse pass could take in the whole image."""
SMALLER_TILES = (1024, 512)
"""Tried beside the usual size, since they follow scattered or slanting shapes more closely."""


def windows_over(shapes: np.ndarray, margin: float, view: View, request: Request) -> list[Window]:
    """The windows of a view that cover some shapes: those of a whole pass, or cheaper ones.

    Args:
        shapes: Shapely geometries, in the image's own pixels.
        margin: How far around them to look as well, in the view's pixels.
    """
    grids, (across, down) = [request.grid(view.width, view.height)], view.scale
    parts = shapely.get_parts(shapely.transform(shapes[~shapely.is_empty(shapes)], lambda points: points * view.scale))
    tree, own = shapely.STRtree(parts), list(grids[0])
    own = [own[row] for row in np.unique(tree.query(shapely.box(*np.array(own).T), "dwithin", margin)[0])]
    if sum(window.within(view.width, view.height).area for window in own) <= max(
        EXACT_PIXELS * across * down, EXACT_FACTOR * shapely.area(parts).sum()
    ):
        return own
    longest = np.ptp(shapely.bounds(parts).reshape(-1, 2, 2), axis=1).max()
    margin = min(margin, max(REACH_PIXELS * across, REACH_SHARE * longest))
    for side in SMALLER_TILES:
        if not request.options.tile and 4 * request.overlap <= side < request.tile:
            grids.append(tiling.plan(view.width, view.height, side, request.overlap))
    choices = [_trimmed(grid, tree, margin, view, request.tile_step) for grid in grids]
    return min(choices, key=lambda windows: sum(window.area for window in windows))


def _trimmed(grid: tiling.Grid, tree: shapely.STRtree, margin: float, view: View, step: int) -> list[Window]:
    """The windows that come near a shape, each cut down to what lies near one."""
    windows, outward = list(grid), np.array([-margin, -margin, margin, margin])
    surroundings = shapely.box(*(np.array(windows) + outward).T)
    rows, parts = tree.query(surroundings, predicate="intersects")
    extents = shapely.bounds(shapely.intersection(surroundings[rows], tree.geometries[parts])) + outward
    # Corners on the network's cells give the boxes of a whole pass more nearly, unless a cell is itself much ground.
    cell = SIZE_MULTIPLE if SIZE_MULTIPLE / view.zoom <= REACH_PIXELS / 4 else 1
    trimmed = []
    for row, start, count in zip(*np.unique(rows, return_index=True, return_counts=True), strict=True):
        near = extents[start : start + count]
        left, top = (near[:, :2].min(0) // cell * cell).astype(int).tolist()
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
