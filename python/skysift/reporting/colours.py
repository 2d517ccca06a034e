"""The colour of each class, the same in pictures, videos, pages and KML."""

import colorsys

Colour = tuple[int, ...]
"""Red, green and blue, from 0 to 255."""

_GOLDEN_TURN = 0.382


def class_colour(class_id: int) -> Colour:
    """Bright hues a golden angle apart, so that any number of classes stay distinct."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.05 + _GOLDEN_TURN * class_id) % 1, 0.85, 1))
