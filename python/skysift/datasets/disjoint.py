"""The check that no validation image is trained on."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from skysift.datasets.dataset import Dataset
from skysift.errors import InputError
from skysift.imagery.images import read_image

SAMPLE_BYTES = 1 << 14
_Group = tuple[list[Path], list[Path]]
"""Training images and validation images that may be the same."""


def require_disjoint(train: Sequence[Dataset], validation: Dataset) -> None:
    """Refuse sets that share an image: the same file, or a copy of it under any name.

    Files are read only where their sizes match, and read whole only where their middles match too.
    """
    groups = [([scene.image for part in train for scene in part.scenes], [scene.image for scene in validation.scenes])]
    try:
        for key in (_size, _middle, _digest):
            groups = [part for group in groups for part in _divide(group, key)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    for (trained, *_), (held_out, *_) in groups:
        if trained.samefile(held_out):
            raise InputError(f"the training and validation sets share an image: {held_out} is in both")
        if not _is_blank(held_out):
            raise InputError(f"the training and validation sets share an image: {held_out} is a copy of {trained}")


def _divide(group: _Group, key: Callable[[Path], Hashable]) -> list[_Group]:
    parts: dict[Hashable, _Group] = defaultdict(lambda: ([], []))
    for side, images in enumerate(group):
        for image in images:
            parts[key(image)][side].append(image)
    return [part for part in parts.values() if all(part)]


def _size(image: Path) -> int:
    return image.stat().st_size


def _middle(image: Path) -> int:
    with image.open("rb") as file:
        file.seek(_size(image) // 2)
        return hash(file.read(SAMPLE_BYTES))


def _digest(image: Path) -> bytes:
    with image.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_blank(image: Path) -> bool:
    """Tiles cut from the black margins of different scenes are the same file, and give nothing away."""
    return _size(image) < 4 << 20 and not read_image(image).any()
