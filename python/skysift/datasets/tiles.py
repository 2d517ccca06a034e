"""Cutting labelled scenes into labelled tiles, in DOTA layout."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from skysift import ops
from skysift.core.folders import new_folder
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.datasets.formats import dota
from skysift.datasets.formats.layout import ALL
from skysift.errors import InputError, OptionError
from skysift.imagery.images import open_raster
from skysift.imagery.raster import cut_tiles
from skysift.pipeline import tiling

WHOLE_ENOUGH = 0.7
"""An object with no more than this share of itself in a tile is difficult there: the DOTA devkit's rule."""


@dataclass(frozen=True)
class Cutting:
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
    """Write the splits, as `load_splits` gives them, to a new folder. Returns how many tiles there are."""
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


def _cut(scene: LabelledImage, prefix: Path, cutting: Cutting) -> Iterator[LabelledImage]:
    """Write each tile's image, under the name that the devkit's merging reads its place from."""
    with closing(open_raster(scene.image)) as raster:
        size = raster.origin.width, raster.origin.height
        grid = tiling.plan(*size, cutting.tile, cutting.overlap)
        starts = np.array([(left, top) for top in grid.tops for left in grid.lefts])
        windows = np.hstack([starts, np.minimum(starts + np.array([grid.tile_width, grid.tile_height]), size)])
        parts = _labels_by_window(scene, windows, size)
        for (left, top, right, bottom), part, pixels in zip(windows, parts, cut_tiles(raster, grid), strict=True):
            if len(part.names) or not cutting.skip_empty:
                path = Path(f"{prefix}__1__{left}___{top}.{cutting.image_format}")
                bgr = cv2.cvtColor(pixels[: bottom - top, : right - left], cv2.COLOR_RGB2BGR)
                path.write_bytes(cv2.imencode(path.suffix, bgr)[1].tobytes())
                yield replace(part, image=path)


def _labels_by_window(scene: LabelledImage, windows: np.ndarray, size: tuple[int, int]) -> Iterator[LabelledImage]:
    """The objects that reach into each of (N, 4) windows, whole, in that window's pixels."""
    frames = quads.upright(np.vstack([windows, (0, 0, *size)]))
    frame_ids, rows, shared = ops.intersections(frames, [0] * len(frames), scene.corners, [0] * len(scene.corners))
    order = np.lexsort((rows, frame_ids))
    *in_window, in_image = np.split(order, np.searchsorted(frame_ids[order], range(1, len(frames))))
    visible = np.bincount(rows[in_image], shared[in_image], len(scene.corners))
    for window, pairs in zip(windows, in_window, strict=True):
        part, is_cut = scene.take(rows[pairs]), shared[pairs] <= WHOLE_ENOUGH * visible[rows[pairs]]
        yield replace(part, corners=part.corners - window[:2], difficult=part.difficult | is_cut)
