"""Finding the formats that keep labels in JSON, XML or CSV files, which only their content tells apart."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from skysift.datasets.dataset import Dataset
from skysift.datasets.formats import layout
from skysift.datasets.formats.collector import Collector

_START_BYTES = 1 << 16


def starts_with(file: Path, pattern: bytes) -> bool:
    """Whether a regular expression matches in the start of a file. Only its ASCII counts, whatever its encoding."""
    with file.open("rb") as stream:
        start = stream.read(_START_BYTES).lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16).replace(b"\0", b"")
    return re.search(pattern, start, re.DOTALL) is not None


@dataclass(frozen=True)
class DocumentFormat:
    """A format whose files name their images."""

    suffix: str
    pattern: bytes
    """Matches in the start of such a file."""
    read: Callable[[Path, Collector], None]
    per_image: bool = False
    """Each file is one image's, so its name is no split's, and more may lie in folders below."""

    def find(self, path: Path) -> layout.Splits:
        """The splits in a file, or in the files of a folder or of its `annotations` or `labels`."""
        if path.is_file():
            root, files = layout.root_of(path), self._select([path] if path.suffix.lower() == self.suffix else [])
        else:
            folders = (path, *layout.folders_in(path, *layout.LABEL_FOLDERS))
            root = path.parent if path.name.lower() in layout.LABEL_FOLDERS else path
            files = next(filter(None, map(self._files_in, folders)), [])
            if files and self.per_image:
                files = [file for folder in layout.walk(files[0].parent) for file in self._files_in(folder)]
        if not files:
            return {}
        groups = {layout.ALL: files} if self.per_image else layout.by_split(files)
        return {name: partial(self._read, root, name, group) for name, group in groups.items()}

    def _files_in(self, folder: Path) -> list[Path]:
        files = self._select(layout.files_in(folder, self.suffix))
        # COCO keeps captions and keypoints for the same images beside them.
        return [file for file in files if file.stem.startswith("instances") and not self.per_image] or files

    def _select(self, files: list[Path]) -> list[Path]:
        return [file for file in files if starts_with(file, self.pattern)]

    def _read(self, root: Path, split: str, files: list[Path]) -> Dataset:
        collector = Collector(root, split)
        for file in files:
            self.read(file, collector)
        return collector.dataset()
