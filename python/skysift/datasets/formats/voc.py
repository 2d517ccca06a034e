"""Pascal VOC and LabelMe XML: a file for each image, whose objects are upright boxes, rotated boxes or polygons."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from skysift.core.boxes import Floats, to_corners
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label
from skysift.datasets.formats import layout, markup, text
from skysift.datasets.formats.collector import NOT_AREAS, Collector
from skysift.datasets.formats.documents import starts_with
from skysift.datasets.formats.locate import portable

_EDGES = "xmin", "ymin", "xmax", "ymax"
_NAMED_CORNERS = [
    f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
]
"""DIOR-R's."""


def find(path: Path) -> layout.Splits:
    """The splits of a folder of XML files, or of one with `Annotations`, as the lists in its `ImageSets` give them."""
    if not (files := _annotation_files(path)):
        return {}
    folders = [
        inner for sets in layout.folders_in(path, "imagesets") for inner in [*layout.folders_in(sets, "main"), sets]
    ]
    lists = next(filter(None, (layout.files_in(folder, ".txt") for folder in folders)), [])
    stems = {file.stem for file in lists}
    # `car_train.txt` beside `train.txt` says which of those images hold a car.
    groups = layout.by_split([file for file in lists if "_" not in file.stem or file.stem.split("_")[-1] not in stems])
    if "val" not in groups and (both := [file for file in lists if file.stem.lower() == "trainval"]):
        groups = {"train": both} | groups
    groups = {name: group for name, group in groups.items() if name != layout.ALL}
    return {name: partial(_read, path, name, files, group) for name, group in (groups or {layout.ALL: []}).items()}


def _annotation_files(root: Path) -> dict[str, Path]:
    """By their path from the folder of annotations, without the extension."""
    for folder in (*layout.folders_in(root, *layout.LABEL_FOLDERS), root):
        inner = [root] if folder == root else list(layout.walk(folder))
        found = (file for place in inner for file in layout.files_in(place, ".xml"))
        # GIS tools leave other XML files beside images. An empty file is kept, so that it is reported.
        if files := [file for file in found if starts_with(file, rb"<annotation[\s/>]|^\s*$")]:
            return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}
    return {}


def _read(root: Path, split: str, files: dict[str, Path], lists: list[Path]) -> Dataset:
    collector = Collector(root, split)
    listed = {line: f"{file}, line {number}" for file in lists for number, line in text.numbered_lines(file)}
    for line, place in listed.items() if lists else dict.fromkeys(files, "").items():
        name = portable(line)
        key = next((key for key in (str(name), str(name.parent / name.stem), name.stem) if key in files), None)
        if key is not None:
            _add(files[key], key, collector)
            continue
        with text.blaming(place):  # CVAT writes no file for an image without objects
            if (image := collector.images.search(name)) is None:
                raise ValueError(f"there is no {line}.xml")
        collector.add(image, [], lists[0])
        collector.note("images taken as empty, with no XML file", image)
    return collector.dataset()


def _add(file: Path, key: str, collector: Collector) -> None:
    annotation, labels = markup.read_xml(file), []
    for element in annotation.iter("object"):
        with markup.blaming(element, file):
            name = text.class_name(element.findtext("name"))
            if text.flag(element.findtext("deleted")):  # LabelMe keeps what was deleted
                continue
            if (corners := _corners(element)) is None:
                collector.note(NOT_AREAS, markup.place_of(element, file))
            else:
                labels.append(Label(corners, name, text.flag(element.findtext("difficult"))))
    stated = portable(annotation.findtext("filename", "").strip())  # often stale, so the second choice
    own = portable(key + (stated.suffix or ".jpg"))
    image = collector.images.locate(str(own), [file.parent])
    if stated.name and not image.is_file():
        image = collector.images.search(stated) or image
    width = annotation.findtext("size/width") or annotation.findtext("imagesize/ncols") or ""
    height = annotation.findtext("size/height") or annotation.findtext("imagesize/nrows") or ""
    collector.add(image, labels, file, (width.strip(), height.strip()))


def _corners(element: Element) -> Floats | None:
    """None for LabelMe's points and lines."""
    if (box := element.find("robndbox")) is not None:
        if box.find(_NAMED_CORNERS[0]) is not None:
            return quads.around(_values(box, *_NAMED_CORNERS))
        fields = _values(box, "cx", "cy", "w", "h", "angle")  # roLabelImg's angle is ours
        if abs(fields[4]) > 2 * np.pi + 0.01:
            raise ValueError(f"the angle must be in radians, not {fields[4]:g}")
        return to_corners(fields)[0]
    if (polygon := element.find("polygon")) is not None and polygon.find("x1") is not None:
        count = sum(bool(re.fullmatch(r"x\d+", child.tag)) for child in polygon)
        return quads.around(_values(polygon, *(f"{axis}{n + 1}" for n in range(count) for axis in "xy")))
    if points := [_values(point, "x", "y") for point in element.iterfind("polygon/pt")]:
        if element.findtext("type") == "bounding_box":
            return quads.turned(*np.min(points, 0), *np.max(points, 0), degrees=_rotation(element))  # type: ignore[misc]
        return quads.around(points) if len(points) > 2 else None
    if (box := next(iter(element.findall("bndbox") + element.findall("segm/box")), None)) is None:
        raise ValueError("the object has no <bndbox>, <robndbox> or <polygon>")
    left, top, right, bottom = _values(box, *_EDGES)
    return quads.turned(left, top, right, bottom, _rotation(element))


def _rotation(element: Element) -> float:
    """CVAT's, in degrees: an attribute in its VOC files, and part of a text in its LabelMe files."""
    in_text = re.search(r"\brotation=([^,\s]+)", element.findtext("attributes", ""))
    in_element = element.findtext("attributes/attribute[name='rotation']/value")
    return text.numbers([in_text[1] if in_text else in_element or 0])[0]


def _values(element: Element, *tags: str) -> list[float]:
    children = {child.tag: (child.text or "").strip() for child in element}
    return text.numbers(children[tag] for tag in tags)
