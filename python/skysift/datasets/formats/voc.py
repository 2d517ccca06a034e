"""Pascal VOC: an XML file for each image, whose objects are upright boxes, rotated boxes or polygons."""

from __future__ import annotations

from functools import partial
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from skysift.core.boxes import Floats, to_corners
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label, LabelledImage
from skysift.datasets.formats import layout, text
from skysift.errors import InputError

_NAMED_CORNERS = [
    f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
]
"""DIOR-R's."""


def find(path: Path) -> layout.Splits:
    folders = (path / "Annotations", path / "annotations", path / "labels", path)
    files = next(filter(None, map(_annotation_files, folders)), None)
    if not files:
        return {}
    lists = {file.stem: file for file in layout.files_in(path / "ImageSets" / "Main", ".txt") if "_" not in file.stem}
    if "trainval" in lists and not lists.keys() & {"train", "val"}:
        lists["train"] = lists["trainval"]
    if lists.keys() & {"train", "val", "test"}:
        return {name: partial(_read, path, files, listing) for name, listing in lists.items()}
    return {layout.ALL: partial(_read, path, files, None)}


def _annotation_files(folder: Path) -> dict[str, Path]:
    """By name, without the files that GIS tools leave beside images, such as `a.tif.aux.xml`."""
    files = layout.files_in(folder, ".xml")
    return {file.stem: file for file in files if not file.stem.lower().endswith((".aux", ".tif", ".tiff", ".shp"))}


def _read(root: Path, files: dict[str, Path], listing: Path | None) -> Dataset:
    if listing:
        stems = {line: number for number, line in text.numbered_lines(listing)}
        if missing := next((stem for stem in stems if stem not in files), None):
            raise InputError(f"{listing}, line {stems[missing]}: there is no {missing}.xml")
        files = {stem: files[stem] for stem in stems}
    images = layout.by_stem(layout.images_in(root / "JPEGImages", root / "images", root))
    scenes = [_scene(file, images, root) for file in files.values()]
    unused = [] if listing else sorted(set(images.values()) - {scene.image for scene in scenes})
    return Dataset(root, scenes, notes=layout.note_on(unused, "left out, with no XML file"))


def _scene(file: Path, images: dict[str, Path], root: Path) -> LabelledImage:
    annotation = _parse(file)
    if annotation.tag != "annotation":
        raise InputError(f"{file} is not a VOC file: it starts with <{annotation.tag}>, not <annotation>")
    labels = []
    for element in annotation.iter("object"):
        with text.blaming(f"{file}, line {element.get('line')}"):
            name = text.class_name(element.findtext("name"))
            labels.append(Label(_corners(element), name, text.flag(element.findtext("difficult"))))
    stated = PureWindowsPath(annotation.findtext("filename", "").strip()).stem  # often stale, so the second choice
    return LabelledImage.of(
        images.get(file.stem) or images.get(stated) or root / "JPEGImages" / f"{file.stem}.jpg", labels
    )


def _parse(file: Path) -> Element:
    """The file's tree, with each element's line number as its only attribute. Entities are refused."""

    def refuse_entity(*declaration: object) -> None:
        raise ValueError("XML entities are not allowed")

    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler = lambda tag, _: builder.start(tag, {"line": str(parser.CurrentLineNumber)})
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(file.read_bytes(), True)
    except expat.ExpatError as error:
        raise InputError(f"{file}, line {error.lineno}: not valid XML: {expat.ErrorString(error.code)}") from error
    except (ValueError, LookupError) as error:  # an entity, or an encoding that expat lacks
        raise InputError(f"{file}, line {parser.CurrentLineNumber}: {error}") from error
    return builder.close()


def _corners(element: Element) -> Floats:
    if (box := element.find("robndbox")) is not None:
        if box.find(_NAMED_CORNERS[0]) is not None:
            return quads.around(_values(box, *_NAMED_CORNERS))
        fields = _values(box, "cx", "cy", "w", "h", "angle")  # roLabelImg's angle is ours
        if abs(fields[4]) > 2 * np.pi + 0.01:
            raise ValueError(f"the angle must be in radians, not {fields[4]:g}")
        return to_corners(fields)[0]
    if (polygon := element.find("polygon")) is not None and polygon.find("x1") is not None:
        return quads.around(_values(polygon, *(f"{axis}{n + 1}" for n in range(len(polygon) // 2) for axis in "xy")))
    if (box := element.find("bndbox")) is None:
        raise ValueError("the object has no <bndbox>, <robndbox> or <polygon>")
    left, top, right, bottom = _values(box, "xmin", "ymin", "xmax", "ymax")
    (degrees,) = text.numbers([element.findtext("attributes/attribute[name='rotation']/value") or 0])  # CVAT's
    return to_corners([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, np.radians(degrees)])[0]


def _values(element: Element, *tags: str) -> list[float]:
    children = {child.tag: (child.text or "").strip() for child in element}
    return text.numbers(children[tag] for tag in tags)
