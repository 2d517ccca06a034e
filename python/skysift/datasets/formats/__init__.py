"""A reader for each format of labelled set, and the choice between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from skysift.datasets.dataset import Dataset
from skysift.datasets.formats import box_lists, coco, cvat, dota, geo, label_studio, labelme, layout, vedai, voc, yolo
from skysift.datasets.formats.collector import Collector
from skysift.datasets.formats.layout import ALL, AbsentSplitError, Splits
from skysift.datasets.formats.yolo_config import find_config

NAMES = "DOTA, VEDAI, YOLO, COCO, VOC, CVAT, Label Studio, labelme, CSV, GeoJSON, GeoPackage or Shapefile"
MAX_DEPTH = 3
"""How many folders down a set's parts are looked for."""
_Finder = Callable[[Path], Splits]
_DOCUMENTS = (
    *(labelme.FORMAT, cvat.DATUMARO, coco.FORMAT, box_lists.CREATE_ML, label_studio.JSON),
    *(label_studio.CSV, box_lists.CSV, box_lists.KERAS),
)


def find_splits(path: Path, zones: Path | None = None, depth: int = MAX_DEPTH) -> Splits:
    """How to read each split of the set at `path`, or nothing if it is in none of the formats."""
    finders: list[_Finder] = [
        dota.find,
        lambda path: _in_folders(dota.find, path) if find_config(path) else {},  # Roboflow's DOTA has a data.yaml
        vedai.find,
        yolo.find,
        voc.find,
        cvat.find_xml,
        *(document.find for document in _DOCUMENTS),
        yolo.find_beside,
        partial(geo.find, zones=zones),  # beside other labels, GeoJSON is more likely a detector's results
        _damaged_json,
    ]
    if depth:
        finders.append(partial(_in_folders, partial(find_splits, zones=zones, depth=depth - 1)))
    return next(filter(None, (find(path) for find in finders)), {})


def _damaged_json(path: Path) -> Splits:
    """A file that can only have been meant as labels is read as COCO, so that the error is about that file."""
    files = [file for file in layout.files_in(path, ".json") if "annotations" in file.stem]
    for file in [path] if path.suffix.lower() == ".json" and path.is_file() else files:
        coco.read(file, collector := Collector(layout.root_of(file)))
        return {ALL: collector.dataset}
    return {}


def _in_folders(find: _Finder, path: Path) -> Splits:
    """Folders that are each a set of their own: splits, or sites, which may have splits in turn."""
    found = {folder: splits for folder in layout.folders_in(path) if (splits := find(folder))}
    # Beside sets with images, labels without any are a detector's results.
    folders = [folder for folder in found if layout.split_named(folder.name) or layout.images_under(folder)]
    readers: dict[str, list[Callable[[], Dataset]]] = defaultdict(list)
    for name, group in layout.by_split(folders or list(found)).items():
        for folder in group:
            if name in layout.USUAL_SPLITS or ALL in found[folder]:
                readers[folder.name if name == ALL else name].append(partial(read_whole, found[folder]))
            else:
                for split, read in found[folder].items():
                    readers[split].append(read)
    if readers and not readers.keys() & layout.USUAL_SPLITS:
        readers[ALL] = [read for group in readers.values() for read in group]
    return {name: partial(_read_all, group) for name, group in readers.items()}


def read_whole(splits: Splits) -> Dataset:
    """All the splits as one set."""
    return splits[ALL]() if ALL in splits else _read_all(list(splits.values()))


def _read_all(readers: Sequence[Callable[[], Dataset]]) -> Dataset:
    """Parts that are absent are left out, unless all are."""
    parts, absent = [], []
    for read in readers:
        try:
            parts.append(read())
        except AbsentSplitError as error:
            absent.append(error)
    if not parts:
        raise absent[0]
    whole = joined(parts)
    return replace(whole, notes=(*whole.notes, *(f"split left out: {error}" for error in absent)))


def joined(parts: Sequence[Dataset]) -> Dataset:
    """One set with each image of `parts` once."""
    scenes = {scene.image: scene for part in parts for scene in part.scenes}
    declared = dict.fromkeys(name for part in parts for name in part.declared)
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return Dataset(parts[0].root, list(scenes.values()), tuple(declared), notes=tuple(notes))
