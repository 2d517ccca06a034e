"""What every reader hands its labels to: the checks against each image, and the count of what is left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label, LabelledImage
from skysift.datasets.formats import layout, text
from skysift.datasets.formats.locate import ImageFinder
from skysift.errors import InputError
from skysift.imagery.scene import open_scene

NOT_AREAS = "labels left out, as they are not boxes or polygons"
NO_IMAGE = "label files left out, with no image"
_MIRRORED_X, _MIRRORED_Y, _TRANSPOSED = (2, 3, 7, 8), (3, 4, 6, 7), (5, 6, 7, 8)
"""The EXIF orientations that mirror the stored x, that mirror the stored y, and that then swap the two."""


class Header(NamedTuple):
    """What an image's file says of itself."""

    size: tuple[int, int]
    """Width and height once it is upright."""
    orientation: int
    gsd: float | None

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation in _TRANSPOSED else self.size

    def turned_upright(self, corners: Floats) -> Floats:
        """Corners in stored pixels, in those of the upright image."""
        mirrored = self.orientation in _MIRRORED_X, self.orientation in _MIRRORED_Y
        corners = np.where(mirrored, np.subtract(self.stored_size, corners), corners)
        return corners[..., ::-1].copy() if self.orientation in _TRANSPOSED else corners


@dataclass
class _Entry:
    scene: LabelledImage
    source: Path
    stated_size: tuple[int, int] | None


class Collector:
    """Gathers one split of a set."""

    def __init__(self, root: Path, split: str | None = None) -> None:
        self.root, self.split = root, None if split == layout.ALL else split
        self._entries: dict[Path, _Entry] = {}
        self._headers: dict[Path, Header] = {}
        self._declared: list[str] = []
        self._problems: dict[str, list[object]] = defaultdict(list)

    @cached_property
    def images(self) -> ImageFinder:
        return ImageFinder(self.root, self.split)

    def header(self, image: Path) -> Header:
        """Raises `InputError` if the image cannot be opened."""
        if image not in self._headers:
            with open_scene(image) as scene:
                self._headers[image] = Header((scene.width, scene.height), scene.origin.orientation, scene.gsd)
        return self._headers[image]

    def declare(self, classes: Iterable[str]) -> None:
        """Records classes that the set labels, whether or not any such object is in it."""
        self._declared += classes

    def note(self, problem: str, place: object, count: int = 1) -> None:
        """Counts something that was left out or changed. The user gets one line for each `problem`."""
        self._problems[problem] += [place] * count

    def add(
        self, image: Path, labels: Sequence[Label], source: Path, size: Sequence[Any] = (), gsd: float | None = None
    ) -> None:
        """Records an image's labels, which come from the file `source`.

        `size` is the width and height that the file states for the image. Tools write 0 or nothing for unknown.
        """
        if (earlier := self._entries.get(image)) is not None:
            both = source if source == earlier.source else f"{earlier.source} and {source}: name one of them"
            raise InputError(f"{image} is labelled twice, in {both}")
        with text.blaming(f"{source}, the size of {image.name}"):
            width, height = (round(side) for side in text.numbers(side or 0 for side in size or (0, 0)))
        stated = (width, height) if width and height else None
        self._entries[image] = _Entry(LabelledImage.of(image, labels, gsd), source, stated)

    def dataset(self) -> Dataset:
        """The labels in the pixels of the upright images, without those that mark nothing there.

        Raises:
            InputError: A file states another size than its image has.
        """
        headers = {}
        for image in self._entries:
            try:
                headers[image] = self.header(image)
            except InputError:  # labels alone can score results; whatever needs the pixels will say why it has none
                continue
        stored = {image: _in_stored_pixels(self._entries[image], header) for image, header in headers.items()}
        evidence = set(stored.values()) - {None}
        scenes = []
        for image, entry in self._entries.items():
            scene, header = entry.scene, headers.get(image)
            if header and header.orientation != 1 and len(scene.names):
                # Where an image's own shape cannot tell, the others can: one tool labelled them all.
                if stored[image] or (stored[image] is None and evidence == {True}):
                    scene = replace(scene, corners=header.turned_upright(scene.corners))
                    self.note("images labelled before their EXIF rotation, whose labels were turned with them", image)
                elif stored[image] is None and evidence != {False}:
                    self.note("images with an EXIF rotation, taken to be labelled as a viewer shows them", image)
            scenes.append(self._checked(scene, entry.source, header))
        notes = [line for problem, places in self._problems.items() for line in layout.note_on(places, problem)]
        return Dataset(self.root, scenes, tuple(dict.fromkeys(self._declared)), notes=tuple(notes))

    def _checked(self, scene: LabelledImage, source: Path, header: Header | None) -> LabelledImage:
        if header is None:
            return scene
        flat = quads.areas(scene.corners) == 0
        outside = ~flat & _outside(scene.corners, header.size)
        self.note("labels left out, with no area", source, int(flat.sum()))
        self.note("labels left out, outside their image", source, int(outside.sum()))
        return replace(scene.take(~flat & ~outside), gsd=scene.gsd or (header.gsd and round(header.gsd, 4)))


def _outside(corners: Floats, size: tuple[int, int]) -> NDArray[np.bool_]:
    return ((corners.max(1) <= 0) | (corners.min(1) >= size)).any(1)


def _in_stored_pixels(entry: _Entry, header: Header) -> bool | None:
    """Whether the labels were drawn on the image as it is stored, before its EXIF rotation. None if nothing tells."""
    if entry.stated_size not in (None, header.size, header.stored_size):
        stated, actual = (" x ".join(map(str, size or ())) for size in (entry.stated_size, header.size))
        raise InputError(
            f"{entry.source} is for an image of {stated} px, but {entry.scene.image} is {actual} px: "
            "was it resized after it was labelled?"
        )
    if header.size == header.stored_size:
        return None
    if entry.stated_size:
        return entry.stated_size == header.stored_size
    fits_stored, fits_upright = (
        not _outside(entry.scene.corners, size).any() for size in (header.stored_size, header.size)
    )
    return None if fits_stored == fits_upright else fits_stored
