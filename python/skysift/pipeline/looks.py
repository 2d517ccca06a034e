"""Where to look again, when a seam cuts a large object."""

from __future__ import annotations

import numpy as np

from skysift.core.boxes import Floats, bounds
from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.window import Window, round_up
from skysift.pipeline.seams import EDGE_MARGIN, MIN_PART_SCORE, OUTWARD, Sightings, fits_no_window, gaps
from skysift.pipeline.tiling import Grid


class SecondLooks:
    """Extra windows, each centred on an object that is much longer than the overlap and that a seam cuts."""

    def __init__(self, grid: Grid, side: int) -> None:
        """They are no smaller than `side`, the model's own tile, however small the grid's tiles are."""
        self._grid = grid
        self._limits = np.array([round_up(grid.width), round_up(grid.height)])
        self._size = np.maximum(np.minimum(side, self._limits), (grid.tile_width, grid.tile_height))
        self._recent: list[Window] = []
        self.height = int(self._size[1])

    def needed_by(self, found: Sightings) -> list[Window]:
        """For the boxes of one tile. Tiles come in the grid's order."""
        grid, extents = self._grid, bounds(found.boxes)
        cut = gaps(grid, found.windows, extents) < EDGE_MARGIN
        # The object may go on unseen beyond each seam that cuts it. Unless it also reaches well back from the
        # overlap, the next tile sees most of it, and joining their boxes does as well as a look.
        onward = np.where(cut, found.windows + OUTWARD * max(grid.overlap, EDGE_MARGIN), extents)
        large = (found.scores >= MIN_PART_SCORE) & fits_no_window(grid, onward, -grid.overlap / 2)
        beyond = found.windows + OUTWARD * np.tile(self._size, 2) / 4
        looks = []
        for wanted in np.where(cut, beyond, extents + OUTWARD * 2 * EDGE_MARGIN)[large]:
            self._recent = [look for look in self._recent if look.bottom > found.windows[0, 1] - self.height]
            look = self._around(wanted)
            wanted = np.clip(wanted, look[:2] * 2, look[2:] * 2)
            if not any((wanted[:2] >= old[:2]).all() and (wanted[2:] <= old[2:]).all() for old in self._recent):
                self._recent.append(look)
                looks.append(look)
        return looks

    def _around(self, extent: Floats) -> Window:
        corner = np.rint((extent[:2] + extent[2:] - self._size) / 2 / SIZE_MULTIPLE) * SIZE_MULTIPLE
        corner = np.clip(corner, 0, np.maximum(self._limits - self._size, 0)).astype(int)
        return Window(*corner.tolist(), *(corner + self._size).tolist())
