"""Finding the image that a label file names, often by its path on another machine."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from skysift.datasets.formats import layout
from skysift.errors import InputError

_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")
_EXPORT_PREFIX = re.compile("^[0-9a-f]{8}__")
"""Label Studio adds one to a file's name when it is uploaded, and the other when it is exported."""


def spellings(name: str) -> list[str]:
    """A file's name in a form that is the same on every system; then as it was before Label Studio had it."""
    plain = _EXPORT_PREFIX.sub("", unicodedata.normalize("NFC", unquote(name)).casefold().replace(" ", "_"))
    return [plain, _UPLOAD_PREFIX.sub("", plain)]


def portable(path: str) -> PurePosixPath:
    """A path from Windows or elsewhere."""
    return PurePosixPath(path.replace("\\", "/"))


class ImageFinder:
    """Looks under a set's folder, but never in another split's."""

    def __init__(self, root: Path, split: str | None = None) -> None:
        self._root, self._split = root, split
        self._usual = [*layout.folders_in(root, "images", "jpegimages"), root]
        self._inner = [inner for folder in self._usual for inner in layout.folders_in(folder)]

    def folders_for(self, name: str) -> list[Path]:
        """The folders named as a label file or a subset is: `val2017` or `images/val2017` for `instances_val2017`."""
        named = [folder for folder in self._inner if name == folder.name or name.endswith(f"_{folder.name}")]
        return named + [folder for folder in self._inner if layout.split_named(folder.name) == (self._split or "")]

    def locate(self, name: str, first: Sequence[Path] = ()) -> Path:
        """The image at the path `name` from one of `first` or from the usual folders; or else the one so named.

        Returns:
            A path that does not exist, if there is no such image.

        Raises:
            InputError: Several images fit equally well.
            ValueError: No file can have that name.
        """
        if "\0" in name:
            raise ValueError(f"{name!r} is not a file name")
        stated, folders = portable(name), [*first, *self._usual]
        for place in (folder / stated for folder in folders):
            if os.path.isfile(place):  # noqa: PTH113 - Path.is_file raises for a name that is too long
                return place
        return self.search(stated, folders) or folders[0] / stated

    def search(self, stated: PurePosixPath, folders: Sequence[Path] = ()) -> Path | None:
        """The image with that file name, or else with that name and another extension, whose folders fit best."""
        keys = [*spellings(stated.name), *spellings(stated.stem)]
        candidates = next((self._index[key] for key in keys if key in self._index), [])

        def fit(image: Path) -> tuple[int, int]:
            pairs = zip(reversed(image.parent.parts), reversed(stated.parent.parts), strict=False)
            shared_folders = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            return shared_folders, -[*folders, image.parent].index(image.parent)

        ranked = sorted(candidates, key=fit, reverse=True)
        if len(ranked) > 1 and fit(ranked[0]) == fit(ranked[1]):
            raise InputError(f"the labels name {stated}, which could be {ranked[0]} or {ranked[1]}")
        return ranked[0] if ranked else None

    @cached_property
    def _index(self) -> dict[str, list[Path]]:
        images = layout.images_under(self._root) or ([] if self._split else layout.images_beside(self._root))
        images = [image for image in images if not layout.in_other_split(image, self._root, self._split)]
        index = defaultdict(list)
        for image in images:
            for key in (image.name, image.stem):
                index[spellings(key)[0]].append(image)
        return index
