"""The options of a detection, which Python's keyword arguments and the command line both fill in."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skysift.core.window import MAX_TILE, MIN_TILE
from skysift.errors import OptionError
from skysift.imagery.zoom import MAX_ZOOM, MIN_ZOOM
from skysift.ops.host import check_nms_rule

if TYPE_CHECKING:
    from skysift.analysis.zones import Zones


@dataclass(frozen=True)
class Options:
    """What is asked of a detection. None leaves the choice to the model and the image.

    Raises:
        OptionError: A value is out of its range.
    """

    score: float | None = None
    """The lowest score to keep, from 0 to 1. By default, each class has its own."""
    classes: Sequence[str] | None = None
    """The names of the classes to keep."""
    gsd: float | None = None
    """Metres a pixel on the ground. It overrides the file's own."""
    zoom: float | None = None
    """How much to enlarge what the network sees, or below 1 to shrink it. By default, the scale is chosen."""
    bands: Sequence[int] | None = None
    """The red, green and blue bands, counted from 1."""
    tile: int | None = None
    """The largest side of a window, in pixels."""
    overlap: int | None = None
    """The least overlap of neighbouring windows, in pixels."""
    nms: float | None = None
    """The overlap at which the weaker of two boxes of a class goes."""
    zones: Zones | None = None
    """Look only here, and name each object's zone. The path of a vector file is read as `Zones`."""
    transform: Sequence[float] | None = None
    """With `crs`, where the image lies, as rasterio gives it. It overrides the source's own."""
    crs: Any = None
    height: float | None = None
    """For a drone photo: metres above the ground, in place of the height above take-off in its tags."""
    elevation: str | os.PathLike[str] | None = None
    """For a drone photo: a raster of the ground's heights in metres."""

    def __post_init__(self) -> None:
        if self.score is not None and not 0 <= self.score <= 1:
            raise OptionError(f"score must be from 0 to 1, not {self.score}")
        if self.gsd is not None and not 0 < self.gsd < math.inf:
            raise OptionError(f"gsd must be a number of metres above 0, not {self.gsd}")
        if self.zoom is not None and not MIN_ZOOM <= self.zoom <= MAX_ZOOM:
            raise OptionError(f"zoom must be from 1/{1 / MIN_ZOOM:g} to {MAX_ZOOM}, not {self.zoom}")
        if self.tile is not None and not MIN_TILE <= self.tile <= MAX_TILE:
            raise OptionError(f"tile must be from {MIN_TILE} to {MAX_TILE} px, not {self.tile}")
        if self.nms is not None:
            check_nms_rule(self.nms)
        if isinstance(self.classes, str):
            object.__setattr__(self, "classes", (self.classes,))
        if isinstance(self.zones, str | os.PathLike):
            from skysift.analysis.zones import Zones  # slow to load

            object.__setattr__(self, "zones", Zones.read(self.zones))
        if self.zones is not None and not hasattr(self.zones, "on"):
            raise OptionError(f"zones must be the path of a vector file, not a {type(self.zones).__name__}")
