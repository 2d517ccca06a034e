"""What a detector found in one image."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from skysift.core.boxes import Floats, Integers, to_corners
from skysift.core.origin import Origin
from skysift.errors import OptionError


@dataclass(frozen=True, eq=False)
class Detections:
    """N oriented boxes. Index it as an array, with a mask, a slice or indices, to get a subset."""

    boxes: Floats
    """(N, 5) cx, cy, w, h, angle, as `skysift.core.boxes` defines them."""
    scores: Floats
    class_ids: Integers
    """(N,) indexes `class_names`."""
    class_names: tuple[str, ...]
    origin: Origin | None = None

    def __post_init__(self) -> None:
        count = len(self.scores)
        if (self.boxes.shape, self.scores.shape, self.class_ids.shape) != ((count, 5), (count,), (count,)):
            raise OptionError("detections need boxes of shape (N, 5), and N scores and class ids")
        if count and not 0 <= self.class_ids.min() <= self.class_ids.max() < len(self.class_names):
            raise OptionError(f"class ids must index the {len(self.class_names)} class names")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        rows: Any = [index] if isinstance(index, int | np.integer) else index
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], class_ids=self.class_ids[rows])

    @property
    def corners(self) -> Floats:
        """(N, 4, 2) x, y."""
        return to_corners(self.boxes)

    @property
    def names(self) -> list[str]:
        """Each box's class."""
        return [self.class_names[class_id] for class_id in self.class_ids.tolist()]

    @property
    def image_name(self) -> str:
        """The name of the image's file, or nothing for an array."""
        return self.origin.image.name if self.origin and isinstance(self.origin.image, Path) else ""

    def counts(self) -> dict[str, int]:
        """How many there are of each class that was found, most first."""
        return dict(Counter(self.names).most_common())

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write geojson, gpkg, csv, dota, yolo-obb, coco, png or jpg: by default, as the extension says."""
        from skysift.io.results import writing  # the one import that points down the layers

        with writing(path, format) as add:
            add(self)
