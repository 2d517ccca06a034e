"""Telling fill, where an image has no data, from ground."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from skysift.core.window import Window

DATA_RANGE = (-9999, 1e30)
"""No image holds these values, or any beyond: they are fill, whether or not the file says so."""
SOLID_SIDE = 127
"""Pixels. No roof is exactly the nodata colour over a square this large."""


def in_all_bands(mask: np.ndarray) -> np.ndarray:
    return mask[..., 0] & mask[..., 1] & mask[..., 2]  # ten times as fast as `all` along so short an axis


def in_deep_values(values: np.ndarray, nodata: np.ndarray | None, zero_is_moved: bool) -> np.ndarray | None:
    """(H, W) fill among (H, W, 3) values deeper than bytes. All-zero pixels need marking only if they will be moved."""
    masks = [in_all_bands(values == 0)] if zero_is_moved else []
    if nodata is not None and nodata.any():
        with np.errstate(over="ignore"):
            masks.append(in_all_bands(values == (nodata.astype(values.dtype) if values.dtype.kind == "f" else nodata)))
    if values.dtype.kind != "u":
        masks.append(~in_all_bands((values > np.float32(DATA_RANGE[0])) & (values < np.float32(DATA_RANGE[1]))))
    return np.logical_or.reduce(masks) if masks else None


def in_bytes(
    values: np.ndarray, nodata: np.ndarray, window: Window, image: Window, read: Callable[[Window], np.ndarray]
) -> np.ndarray | None:
    """(H, W) fill among the (H, W, 3) bytes of a window.

    White roofs and cars share their value with white fill. So a patch of the nodata colour is fill only if it reaches
    the image's border or is larger than any of those. `read` gives the window's surroundings, to follow a patch.
    """
    import cv2  # slow to load

    colour = tuple(nodata.tolist())
    if not cv2.inRange(values, colour, colour).any():  # type: ignore[call-overload]
        return None
    reach = 2 * SOLID_SIDE
    wider = Window(window.left - reach, window.top - reach, window.right + reach, window.bottom + reach) & image
    matching = cv2.inRange(values if wider == window else read(wider), colour, colour)  # type: ignore[call-overload]
    seeds = cv2.erode(matching, np.ones((SOLID_SIDE, SOLID_SIDE), np.uint8), borderValue=(0,)) > 0
    seeds[:, 0] |= wider.left == image.left
    seeds[0] |= wider.top == image.top
    seeds[:, -1] |= wider.right == image.right
    seeds[-1] |= wider.bottom == image.bottom
    count, labels = cv2.connectedComponents(matching, connectivity=4)
    patches = np.asarray(labels, np.int32)
    is_fill = np.zeros(count, bool)
    is_fill[patches[seeds]] = True
    is_fill[0] = False  # the label of all other pixels
    return is_fill[patches[window.relative_to(wider).slices]]
