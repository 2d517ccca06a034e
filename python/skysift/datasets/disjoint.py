"""The check that no validation image is trained on."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from skysift.core.window import Window
from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.errors import InputError
from skysift.imagery.scene import image_size

BLOCK_BYTES = 1 << 14
THUMBNAIL_SIDE = 128
MAX_COPY_DIFFERENCE = 12
"""Grey levels by which the thumbnails of an image and of a re-encoded copy can differ anywhere."""
MAX_PAIRS = 100
"""Where more pairs than this share a name or their labels, that is no sign of a copy."""
_TILE_NAME = re.compile(r"(.+__[\d.]+)__(\d+)___(\d+)")  # the DOTA devkit's: scene and scale, left, top
_Group = tuple[list[LabelledImage], list[LabelledImage]]
"""Training images and validation images that may be the same."""


def require_disjoint(train: Sequence[Dataset], validation: Dataset) -> None:
    """Refuses sets that share an image, unless it is blank or its labelled regions do not overlap.

    That is the same file; a copy of it; a re-encoded or resized copy that kept its name or its labels; or an
    overlapping tile, named as `data tile` names them. Pixels are compared only where something cheap already agrees.

    Raises:
        InputError: The sets share an image, or one cannot be read.
    """
    everything = [scene for part in train for scene in part.scenes], validation.scenes
    try:
        for held_out, problem in itertools.chain(_copies(everything), _lookalikes(everything), _tiles(everything)):
            raise InputError(f"the training and validation sets share an image: {held_out.image} {problem}")
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error


def _copies(everything: _Group) -> Iterator[tuple[LabelledImage, str]]:
    groups = [everything]
    for key in (_size, _middle, _digest):
        groups = [part for group in groups for part in _divide(group, key)]
    for group in groups:
        for trained, held_out in itertools.islice(_pairs(group), 1):
            if trained.image.samefile(held_out.image):
                yield held_out, "is in both"
            elif np.ptp(_thumbnail(held_out)):  # scenes' blank margins give equal tiles
                yield held_out, f"is a copy of {trained.image}"


def _lookalikes(everything: _Group) -> Iterator[tuple[LabelledImage, str]]:
    groups = _divide(everything, lambda scene: scene.image.stem)
    groups += _divide(everything, lambda scene: np.sort(scene.corners.round(), None).tobytes() or scene.image)
    for group in (group for group in groups if len(group[0]) * len(group[1]) <= MAX_PAIRS):
        for trained, held_out in _pairs(group):
            if _look_alike(_thumbnail(trained), _thumbnail(held_out)):
                yield held_out, f"is a re-encoded copy of {trained.image}"


def _tiles(everything: _Group) -> Iterator[tuple[LabelledImage, str]]:
    def place(scene: LabelledImage) -> np.ndarray:
        left, top = map(int, _TILE_NAME.findall(scene.image.stem)[0][1:])
        return np.add((left, top, left, top), (0, 0, *image_size(scene.image)))

    for trained, validation in _divide(
        everything, lambda s: m[1] if (m := _TILE_NAME.match(s.image.stem)) else s.image
    ):
        if not _TILE_NAME.match(trained[0].image.stem):
            continue
        theirs = np.array([place(scene) for scene in trained])
        for held_out, own in ((scene, place(scene)) for scene in validation):
            shared = np.hstack([np.maximum(theirs, own)[:, :2], np.minimum(theirs, own)[:, 2:]])
            for index in np.flatnonzero((shared[:, 2:] > shared[:, :2]).all(1)):
                windows = [Window(*(shared[index] - np.tile(tile[:2], 2)).tolist()) for tile in (theirs[index], own)]
                if _look_alike(*map(_thumbnail, (trained[index], held_out), windows)):  # two scenes can share a name
                    yield held_out, f"overlaps {trained[index].image}"


def _pairs(group: _Group) -> Iterator[tuple[LabelledImage, LabelledImage]]:
    pairs = itertools.product(*group)
    return ((a, b) for a, b in pairs if not (a.region and b.region) or a.region.intersection(b.region).area)


def _divide(group: _Group, key: Callable[[LabelledImage], Hashable]) -> list[_Group]:
    """The parts with one value of `key` that have images on both sides."""
    parts: dict[Hashable, _Group] = defaultdict(lambda: ([], []))
    for side, scenes in enumerate(group):
        for scene in scenes:
            parts[key(scene)][side].append(scene)
    return [part for part in parts.values() if all(part)]


def _size(scene: LabelledImage) -> int:
    return scene.image.stat().st_size


def _middle(scene: LabelledImage) -> int:
    with scene.image.open("rb") as file:
        file.seek(_size(scene) // 2)
        return hash(file.read(BLOCK_BYTES))


def _digest(scene: LabelledImage) -> bytes:
    digest = hashlib.sha256()
    with scene.image.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    return digest.digest()


def _thumbnail(labelled: LabelledImage, window: Window | None = None) -> np.ndarray:
    """Grey levels of the image, or of a window of it. Each is the mean of at least 4 x 4 pixels."""
    import cv2  # slow to load

    with labelled.open() as scene:
        if window is None:
            view = scene.view(min(1, 8 * THUMBNAIL_SIDE / max(scene.width, scene.height)))
            pixels = view.rows(0, view.height)
        else:
            pixels = scene.raster.read(window)
    side = min(THUMBNAIL_SIDE, max(1, min(pixels.shape[:2]) // 4))
    return cv2.resize(pixels.mean(2, dtype=np.float32), (side, side), interpolation=cv2.INTER_AREA)


def _look_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Plain images, such as open water, look alike without being copies."""
    import cv2

    small, large = sorted((a, b), key=len)
    difference = np.abs(cv2.resize(large, small.shape, interpolation=cv2.INTER_AREA) - small).max()
    return bool(difference <= min(MAX_COPY_DIFFERENCE, np.ptp(small) / 4) and np.ptp(small) > MAX_COPY_DIFFERENCE)
