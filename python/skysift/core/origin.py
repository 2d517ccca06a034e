"""The image that detections belong to."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skysift.core.boxes import Floats
from skysift.core.georeference import Georeference


@dataclass(frozen=True, eq=False)
class Origin:
    """The image that detections were made in."""

    image: Any = field(repr=False)
    """A `Path`, a URL, an array or another source. `open_scene(image, bands=bands)` opens it again."""
    width: int
    height: int
    bands: tuple[int, ...] | None = None
    georeference: Georeference | None = None
    gsd: float | None = None
    """Metres a pixel on the ground, where the file or the user gave it."""
    zoom: float = 1.0
    """How much the image was enlarged for the network. Boxes are in the image's own pixels whatever it is."""
    frame: int | None = None
    """Counted from 0, where the image is a frame of a video."""
    time: float | None = None
    """Seconds from that video's first frame."""
    to_first_frame: Floats | None = field(default=None, repr=False)
    """Set by tracking: the 3 x 3 homography from this frame's pixels to the same ground in the first frame's."""
    orientation: int = 1
    """The EXIF orientation, 1 to 8, by which the stored pixels were turned upright."""
    notes: tuple[str, ...] = ()
    """Lines for the user, such as why a drone photo is not on the map."""

    @property
    def name(self) -> str:
        """The last part of the image's path or URL. Empty for an image in memory."""
        if isinstance(self.image, str):
            return self.image.partition("?")[0].rpartition("/")[2]  # a URL's query may hold a secret
        return self.image.name if isinstance(self.image, Path) else ""
