"""The lines of a YOLO label file: a class id, then a box or a polygon as fractions of the image's sides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.dataset import Label
from skysift.datasets.formats import text

_BOX_FIELDS, _TRIANGLE_FIELDS, _TRACKED_QUAD_FIELDS = 5, 7, 11
_MAX_OVERHANG = 0.5
"""Of a polygon beyond its image, in image sides. A number past this is no coordinate."""
EXTRA_NUMBERS = "this looks like a box with more numbers after it, such as a score and an id: remove them"


@dataclass(frozen=True)
class LineFormat:
    """What a set says of its lines."""

    names: Mapping[int, str] = field(default_factory=dict)
    """Classes by id. Without any, a class is named by its id."""
    after_box: int = 0
    """How many numbers may follow a box: its keypoints, or CVAT's track id."""

    def parse(self, fields: list[str], size: tuple[int, int]) -> Label:
        """One line's label in an image of that width and height. Raises `ValueError` for a bad line."""
        if len(fields) == _BOX_FIELDS + self.after_box and (self.after_box > 1 or fields[-1].isdigit()):
            fields = fields[:_BOX_FIELDS]
        if len(fields) < _BOX_FIELDS or len(fields) % 2 == 0:
            raise ValueError(
                f"expected class cx cy w h, or class x1 y1 ..., separated by spaces, not {len(fields)} fields"
            )
        class_id, points = text.whole_number(fields[0]), np.reshape(text.numbers(fields[1:]), (-1, 2))
        if class_id < 0 or (self.names and class_id not in self.names):
            raise ValueError(f"there is no class {class_id} among the set's names")
        if len(points) == 2:
            points = _box_corners(*points)
        if points.min(0).max() > 2:
            raise ValueError("coordinates must be fractions of the image's width and height, not pixels")
        if len(points) != 4 and (np.abs(points - 0.5).max() > 0.5 + _MAX_OVERHANG or _is_tracked_quad(fields, points)):
            raise ValueError(EXTRA_NUMBERS)
        return Label(quads.around(points * size), self.names.get(class_id, str(class_id)))

    def is_doubtful(self, fields: list[str]) -> bool:
        """A triangle that ends on the image's edge reads just as a box with a score and the id 0 or 1 does."""
        return len(fields) == _TRIANGLE_FIELDS != _BOX_FIELDS + self.after_box and fields[-1].isdigit()

    def is_polygon(self, fields: list[str]) -> bool:
        """Whether the line shows that the set holds polygons."""
        return len(fields) >= _TRIANGLE_FIELDS and not self.is_doubtful(fields)


def _box_corners(centre: Floats, sides: Floats) -> Floats:
    if (sides < 0).any():
        raise ValueError("the width or height is negative")
    # A box in pixels that touches the image's corner still shows by its centre.
    return quads.upright([centre - sides / 2, centre + sides / 2] if centre.max() <= 2 else [centre, centre])[0]


def _is_tracked_quad(fields: list[str], points: Floats) -> bool:
    """Four corners of a parallelogram, then a score and a whole number."""
    if len(fields) != _TRACKED_QUAD_FIELDS or not fields[-1].isdigit() or (points[0] == points[4]).all():
        return False
    return np.allclose(points[0] + points[2], points[1] + points[3], atol=1e-4)
