"""The scales at which an image was searched."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    zooms: tuple[float, ...]
    """One for each pass over the image, finest first. At 0.25, the network saw it at a quarter of its width.
    There are none if no zone touches the image."""
    estimated_gsd: float | None = None
    """Metres a pixel, as the sizes of the objects imply, where the image states none. Too rough to measure with."""
    too_small: tuple[str, ...] = ()
    """The classes whose usual objects cannot be seen at the image's resolution."""
