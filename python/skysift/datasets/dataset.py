"""Labelled images in memory, whatever format they came from."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from skysift.core.boxes import Floats, Integers, from_corners
from skysift.datasets import quads
from skysift.datasets.classes import class_key, rename_classes
from skysift.imagery.scene import Scene, open_scene

MIN_UPRIGHT_SHARE = 0.9
"""A set is upright from this share of upright labels. Sets that were labelled with angles have up to about 0.6."""


class Label(NamedTuple):
    """One object, as a reader found it."""

    corners: ArrayLike
    """Eight numbers, or (4, 2)."""
    name: str
    difficult: bool = False


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image and its N labelled objects."""

    image: Path
    corners: Floats
    """(N, 4, 2) pixels, as labelled: not always rectangles."""
    names: NDArray[np.str_]
    """(N,) class names."""
    difficult: NDArray[np.bool_]
    """(N,) objects that count neither as found nor as missed, and that are not taught."""
    gsd: float | None = None
    """Metres a pixel."""
    region: shapely.Geometry | None = None
    """The part of the image that is labelled, in pixels. None means all of it."""
    bands: tuple[int, ...] | None = None
    """The red, green and blue bands, counted from 1. None leaves them to the file."""

    @classmethod
    def of(cls, image: Path, labels: Sequence[Label], gsd: float | None = None) -> LabelledImage:
        """Gathers single labels, whose corners may be in any order."""
        corners = quads.untangled([np.reshape(label.corners, (4, 2)) for label in labels])
        names = np.array([label.name for label in labels], np.str_)
        return cls(image, corners, names, np.array([label.difficult for label in labels], bool), gsd)

    @cached_property
    def boxes(self) -> Floats:
        """(N, 5) the smallest rectangle around each label."""
        return from_corners(self.corners)

    @cached_property
    def fallback_gsd(self) -> float | None:
        """The `gsd` to open the image with: None if the file has its own, which also knows the shape of its pixels."""
        if self.gsd is None:
            return None
        with open_scene(self.image, bands=self.bands) as scene:
            return None if scene.gsd else self.gsd

    def open(self) -> Scene:
        """The image as training and evaluation see it. The caller closes it. Raises what `open_scene` does."""
        return open_scene(self.image, bands=self.bands, gsd=self.fallback_gsd)

    def take(self, rows: np.ndarray) -> LabelledImage:
        """A copy with the objects that a mask or row numbers select."""
        return replace(self, corners=self.corners[rows], names=self.names[rows], difficult=self.difficult[rows])

    def covers(self, corners: Floats) -> NDArray[np.bool_]:
        """Which of (N, 4, 2) quadrilaterals have their centre in the labelled part."""
        if self.region is None:
            return np.ones(len(corners), bool)
        return shapely.intersects_xy(self.region, corners.mean(1))


class Objects(NamedTuple):
    """All N objects of a set, image after image."""

    corners: Floats
    scene_ids: Integers
    class_ids: Integers
    difficult: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A labelled set, or one of its splits."""

    root: Path
    scenes: list[LabelledImage]
    declared: tuple[str, ...] = ()
    """Classes that the set says it labels, whether or not any such object is in it."""
    split: str | None = None
    """Which split of `root` this is, if it is not the whole."""
    notes: tuple[str, ...] = ()
    """Lines for the user, which count what was left out or changed in reading."""

    def __str__(self) -> str:
        return f"{self.root}:{self.split}" if self.split else str(self.root)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes that this set labels: the declared ones in their order, then the others sorted."""
        seen = sorted({name for scene in self.scenes for name in scene.names.tolist()})
        return tuple(dict.fromkeys([*self.declared, *seen]))

    @cached_property
    def objects(self) -> Objects:
        """Every label as one table, whose ids index `scenes` and `classes`."""
        ids = {name: index for index, name in enumerate(self.classes)}
        return Objects(
            np.concatenate([scene.corners for scene in self.scenes]),
            np.repeat(np.arange(len(self.scenes)), [len(scene.names) for scene in self.scenes]),
            np.array([ids[name] for scene in self.scenes for name in scene.names.tolist()], np.int64),
            np.concatenate([scene.difficult for scene in self.scenes]),
        )

    @cached_property
    def upright(self) -> bool:
        """Whether the set was labelled with upright boxes, which enclose their objects and say nothing of angles."""
        upright = quads.are_upright(self.objects.corners)
        return bool(len(upright) and upright.mean() >= MIN_UPRIGHT_SHARE)

    @cached_property
    def scene_names(self) -> tuple[str, ...]:
        """Each image's file name without its extension; or, where that is not unique, its path within the set."""
        images = [scene.image.absolute() for scene in self.scenes]
        counts, top = Counter(image.stem for image in images), os.path.commonpath([image.parent for image in images])
        return tuple(
            image.stem if counts[image.stem] == 1 else re.sub(r"[./]", "_", image.relative_to(top).as_posix())
            for image in images
        )

    @cached_property
    def photo_names(self) -> tuple[str, ...]:
        """`scene_names`, but the same for the tiles of one scene and for Roboflow's altered copies of one photo.

        Those share their pixels, so they must not be divided between training and validation.
        """
        return tuple(re.sub(r"__[\d.]+__\d+___\d+$|\.rf\.[0-9A-Za-z]{20,}$", "", name) for name in self.scene_names)

    def with_bands(self, bands: Sequence[int] | None) -> Dataset:
        """A copy whose images are read from those red, green and blue bands, counted from 1."""
        return replace(self, scenes=[replace(scene, bands=tuple(bands) if bands else None) for scene in self.scenes])

    def renamed(self, class_map: Mapping[str, str]) -> Dataset:
        """A copy whose classes are renamed, or merged, as in `{"car": "vehicle", "bus": "vehicle"}`.

        Names that the set lacks are passed over, so that one mapping serves several sets: see `check_class_map`.
        """
        new = dict(zip(self.classes, rename_classes(self.classes, class_map), strict=True))
        scenes = [replace(s, names=np.array([new[name] for name in s.names.tolist()], np.str_)) for s in self.scenes]
        return replace(self, scenes=scenes, declared=tuple(dict.fromkeys(new.values())))

    def with_one_spelling(self) -> Dataset:
        """The set with classes such as `Car` and `car` merged, under the spelling that comes first."""
        first = {class_key(name): name for name in reversed(self.classes)}
        if len(first) == len(self.classes):
            return self
        return self.renamed({name: first[class_key(name)] for name in self.classes})
