"""The check that no validation image is trained on."""

from __future__ import annotations

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.errors import InputError
from skysift.imagery.scene import read_image

BLOCK_BYTES = 1 << 14
MAX_BLANK_BYTES = 4 << 20
"""A larger file is not decoded to see whether it is blank."""
_Group = tuple[list[LabelledImage], list[LabelledImage]]
"""Training images and validation images that may be the same."""


def require_disjoint(train: Sequence[Dataset], validation: Dataset) -> None:
    """Refuses sets that share an image: the same file, or a copy of it under any name.

    An image may be in both if its labelled regions do not overlap. Files are read only where their sizes match, and
    read whole only where their middles match too.

    Raises:
        InputError: The sets share an image, or one cannot be read.
    """
    groups = [([scene for part in train for scene in part.scenes], validation.scenes)]
    try:
        for key in (_size, _middle, _digest):
            groups = [part for group in groups for part in _divide(group, key)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    for group in groups:
        for trained, held_out in itertools.product(*group):
            if trained.region and held_out.region and not trained.region.intersection(held_out.region).area:
                continue
            problem = f"the training and validation sets share an image: {held_out.image}"
            if trained.image.samefile(held_out.image):
                raise InputError(f"{problem} is in both")
            if not _is_blank(held_out.image):
                raise InputError(f"{problem} is a copy of {trained.image}")
            break


def _divide(group: _Group, key: Callable[[Path], Hashable]) -> list[_Group]:
    parts: dict[Hashable, _Group] = defaultdict(lambda: ([], []))
    for side, scenes in enumerate(group):
        for scene in scenes:
            parts[key(scene.image)][side].append(scene)
    return [part for part in parts.values() if all(part)]


def _size(image: Path) -> int:
    return image.stat().st_size


def _middle(image: Path) -> int:
    with image.open("rb") as file:
        file.seek(_size(image) // 2)
        return hash(file.read(BLOCK_BYTES))


def _digest(image: Path) -> bytes:
    digest = hashlib.sha256()
    with image.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    return digest.digest()


def _is_blank(image: Path) -> bool:
    """Tiles cut from the black margins of different scenes are the same file, and give nothing away."""
    return _size(image) < MAX_BLANK_BYTES and not read_image(image).any()
