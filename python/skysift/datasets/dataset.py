"""Labelled scenes in memory, whatever format they came from."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skysift.core.boxes import Floats, Integers, from_corners
from skysift.datasets.quads import untangled


class Label(NamedTuple):
    """One object, as a reader found it."""

    corners: ArrayLike
    """Eight numbers, or (4, 2)."""
    name: str
    difficult: bool = False


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One whole image and its N labelled objects."""

    image: Path
    corners: Floats
    """(N, 4, 2) pixels, as labelled: not always rectangles."""
    names: NDArray[np.str_]
    """(N,) class names."""
    difficult: NDArray[np.bool_]
    """(N,) objects that count neither as found nor as missed, and that are not taught."""
    gsd: float | None = None
    """Metres a pixel."""

    @classmethod
    def of(cls, image: Path, labels: Sequence[Label], gsd: float | None = None) -> LabelledImage:
        corners = untangled(np.array([label.corners for label in labels]))
        names = np.array([label.name for label in labels], np.str_)
        return cls(image, corners, names, np.array([label.difficult for label in labels], bool), gsd)

    @cached_property
    def boxes(self) -> Floats:
        return from_corners(self.corners)

    def take(self, rows: np.ndarray) -> LabelledImage:
        return replace(self, corners=self.corners[rows], names=self.names[rows], difficult=self.difficult[rows])


class Objects(NamedTuple):
    """All N objects of a set, scene after scene."""

    corners: Floats
    scene_ids: Integers
    class_ids: Integers
    difficult: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Dataset:
    root: Path
    scenes: list[LabelledImage]
    declared: tuple[str, ...] = ()
    """Classes that the set says it labels, whether or not any such object is in it."""
    split: str | None = None
    """Which split of `root` this is, if it is not the whole."""
    notes: tuple[str, ...] = ()
    """What was left out in reading it, for people."""

    def __str__(self) -> str:
        return f"{self.root}:{self.split}" if self.split else str(self.root)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes that this set labels: the declared ones in their order, then the others sorted."""
        seen = sorted({name for scene in self.scenes for name in scene.names.tolist()})
        return tuple(dict.fromkeys([*self.declared, *seen]))

    @cached_property
    def objects(self) -> Objects:
        ids = {name: index for index, name in enumerate(self.classes)}
        return Objects(
            np.concatenate([scene.corners for scene in self.scenes]),
            np.repeat(np.arange(len(self.scenes)), [len(scene.names) for scene in self.scenes]),
            np.array([ids[name] for scene in self.scenes for name in scene.names.tolist()], np.int64),
            np.concatenate([scene.difficult for scene in self.scenes]),
        )

    @cached_property
    def scene_names(self) -> tuple[str, ...]:
        """Each image's file name without its extension; or, where that is not unique, its path within the set."""
        images = [scene.image.absolute() for scene in self.scenes]
        counts, top = Counter(image.stem for image in images), os.path.commonpath([image.parent for image in images])
        return tuple(
            image.stem if counts[image.stem] == 1 else re.sub(r"[./]", "_", image.relative_to(top).as_posix())
            for image in images
        )


def class_key(name: str) -> str:
    """The same for the ways that formats spell one class: `Storage tank`, `storage_tank` and `storage-tank`."""
    return re.sub(r"[\s_-]+", "-", unicodedata.normalize("NFKC", name).casefold())
