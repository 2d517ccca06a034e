"""Cutting labelled scenes into labelled tiles, in DOTA layout."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from skysift import ops
from skysift.core.folders import new_folder
from skysift.core.window import Window
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.datasets.formats import dota
from skysift.datasets.formats.layout import ALL
from skysift.errors import InputError, OptionError
from skysift.pipeline import tiling

WHOLE_ENOUGH = 0.7
"""An object with no more than this share of itself in a tile is difficult there: the DOTA devkit's rule."""


@dataclass(frozen=True)
class Cutting:
    """How to cut: the largest side of a tile and the least overlap in pixels, and which tiles to write, as what."""

    tile: int
    overlap: int
    image_format: str = "png"
    skip_empty: bool = False

    def __post_init__(self) -> None:
        tiling.check_tiling(self.tile, self.overlap)
        if self.image_format not in ("png", "jpg"):
            raise OptionError(f"tiles can be png or jpg, not {self.image_format!r}")


def write_tiles(
    splits: Mapping[str, Dataset], output: Path, cutting: Cutting, progress: Callable[[float], None] = lambda _: None
) -> int:
    """Writes the splits, as `load_splits` gives them, to a new folder, and returns how many tiles there are.

    Raises:
        InputError: An image cannot be read, or no tile of a split is kept.
        OutputError: The folder is not empty, or cannot be written.
    """
    total, done, count = sum(len(dataset.scenes) for dataset in splits.values()), itertools.count(1), 0
    with new_folder(output) as top:
        for name, dataset in splits.items():
            folder = top if name == ALL else top / name
            (folder / "images").mkdir(parents=True)
            tiles: list[LabelledImage] = []
            for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
                tiles += _cut(scene, folder / "images" / stem, cutting)
                progress(next(done) / total)
            if not tiles:
                raise InputError(f"no tile of {dataset} holds an object")
            dota.write_labels(Dataset(folder, tiles, dataset.classes), folder)
            count += len(tiles)
    return count


def _cut(labelled: LabelledImage, prefix: Path, cutting: Cutting) -> Iterator[LabelledImage]:
    """Writes each tile's image, under the name that the devkit's merging reads its place from."""
    with labelled.open() as scene:
        size = scene.width, scene.height
        grid = tiling.plan(*size, cutting.tile, cutting.overlap)
        windows = [Window(w.left, w.top, min(w.right, scene.width), min(w.bottom, scene.height)) for w in grid]
        for window, part in zip(windows, _labels_by_window(labelled, windows, size), strict=True):
            scene.raster.release(window.top)
            if len(part.names) or not cutting.skip_empty:
                path = Path(f"{prefix}__1__{window.left}___{window.top}.{cutting.image_format}")
                bgr = cv2.cvtColor(scene.raster.read(window), cv2.COLOR_RGB2BGR)
                path.write_bytes(cv2.imencode(path.suffix, bgr)[1].tobytes())
                yield replace(part, image=path, bands=None)


def _labels_by_window(labelled: LabelledImage, windows: list[Window], size: tuple[int, int]) -> Iterator[LabelledImage]:
    """The objects that reach into each window, whole, in that window's pixels."""
    in_image = _shared_areas([Window(0, 0, *size)], labelled)
    visible = np.bincount(in_image[1], in_image[2], len(labelled.corners))  # the image's own edge cuts nothing
    window_ids, rows, shared = _shared_areas(windows, labelled)
    order = np.lexsort((rows, window_ids))
    groups = np.split(order, np.searchsorted(window_ids[order], range(1, len(windows))))
    for window, pairs in zip(windows, groups, strict=True):
        part, is_cut = labelled.take(rows[pairs]), shared[pairs] <= WHOLE_ENOUGH * visible[rows[pairs]]
        yield replace(part, corners=part.corners - (window.left, window.top), difficult=part.difficult | is_cut)


def _shared_areas(windows: list[Window], labelled: LabelledImage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each window and object that overlap: their indexes, and the area that they share."""
    frames = quads.upright([(window.left, window.top, window.right, window.bottom) for window in windows])
    return ops.intersections(frames, [0] * len(frames), labelled.corners, [0] * len(labelled.corners))
