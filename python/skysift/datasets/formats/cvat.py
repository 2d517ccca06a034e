"""CVAT's own formats: its XML for images and for video, and Datumaro's JSON."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label
from skysift.datasets.formats import layout, markup, masks, text
from skysift.datasets.formats.collector import NOT_AREAS, Collector
from skysift.datasets.formats.documents import DocumentFormat, starts_with


def find_xml(path: Path) -> layout.Splits:
    """The splits of a task's or a project's export. One file holds all of a project's subsets."""
    splits = _XML.find(path)
    file = path if path.is_file() else path / "annotations.xml"
    if len(splits) != 1 or not file.is_file() or not starts_with(file, rb"<subsets>"):
        return splits
    document, subsets = markup.read_xml(file), defaultdict(set)
    for subset in dict.fromkeys(element.get("subset", "") for element in document.iterfind("*[@subset]")):
        subsets[layout.split_named(subset) or subset].add(subset)

    def read(split: str) -> Dataset:
        collector = Collector(file.parent, split)
        for subset in sorted(subsets[split]):
            _read_document(document, file, collector, subset)
        return collector.dataset()

    return {split: partial(read, split) for split in subsets} or splits


def _read_document(document: Element, file: Path, collector: Collector, subset: str | None = None) -> None:
    with text.blaming(f"{file}, labels"):
        labels = [label for label in document.iterfind("meta/*/labels/label") if label.find("parent") is None]
        kinds = ("any", "rectangle", "polygon", "ellipse", "mask")
        collector.declare(text.class_name(e.findtext("name")) for e in labels if e.findtext("type", "any") in kinds)
    folders = collector.images.folders_for(subset or file.stem)
    elements = [element for element in document if subset in (None, element.get("subset"))]
    for element in (element for element in elements if element.tag == "image"):
        with markup.blaming(element, file):
            image = collector.images.locate(element.attrib["name"], folders)
        shapes = [(shape, shape) for shape in element if shape.tag != "tag"]
        collector.add(image, _labels(shapes, file, collector), file, (element.get("width"), element.get("height")))
    if tracks := [element for element in elements if element.tag == "track"]:
        _read_tracks(tracks, file, collector, (folders or [collector.root])[0])


def _read_tracks(tracks: list[Element], file: Path, collector: Collector, folder: Path) -> None:
    """A video's export has a shape in every frame of a track, and names its images by frame."""
    matches = ((re.fullmatch(r"frame_(\d+)", image.stem), image) for image in layout.images_under(folder))
    images = {int(match[1]): image for match, image in matches if match}
    shapes = defaultdict(list)
    for track in tracks:
        for shape in track.iterfind("*[@frame]"):  # a skeleton's points are tracks within its track
            with markup.blaming(shape, file):
                if not text.flag(shape.get("outside")):
                    shapes[text.whole_number(shape.attrib["frame"])].append((shape, track))
    for frame in sorted({*images, *shapes}):
        image = images.get(frame, folder / "images" / f"frame_{frame:06}.png")
        collector.add(image, _labels(shapes[frame], file, collector), file)


def _labels(shapes: list[tuple[Element, Element]], file: Path, collector: Collector) -> list[Label]:
    """From each shape, and the element that names its class."""
    labels = []
    for shape, owner in shapes:
        with markup.blaming(shape, file):
            if (corners := _corners(shape)) is None:
                collector.note(NOT_AREAS, markup.place_of(shape, file))
            else:
                difficult = text.flag(shape.findtext("attribute[@name='difficult']"))
                labels.append(Label(corners, text.class_name(owner.get("label")), difficult))
    return labels


def _corners(shape: Element) -> Floats | None:
    def values(*names: str) -> list[float]:
        return text.numbers(({"rotation": 0} | shape.attrib)[name] for name in names)

    match shape.tag:
        case "box":
            return quads.turned(*values("xtl", "ytl", "xbr", "ybr", "rotation"))
        case "ellipse":
            x, y, radius_x, radius_y, degrees = values("cx", "cy", "rx", "ry", "rotation")
            return quads.turned(x - radius_x, y - radius_y, x + radius_x, y + radius_y, degrees)
        case "polygon":
            return quads.around(text.numbers(re.split("[,;]", shape.attrib["points"])))
        case "mask":
            return masks.around_runs(shape.attrib["rle"].split(","), shape.attrib["width"]) + values("left", "top")
    return None


def _read_datumaro(file: Path, collector: Collector) -> None:
    document = text.read_json(file)
    with text.blaming(f"{file} is not a Datumaro file"):
        names = [text.class_name(label["name"]) for label in document["categories"]["label"]["labels"]]
        parts = [label["name"] for label in document["categories"]["label"]["labels"] if label.get("parent")]
        items = list(document["items"])
    collector.declare(name for name in names if name not in parts)  # those are a skeleton's points
    folders = collector.images.folders_for(file.stem)
    for number, item in enumerate(items, 1):
        with text.blaming(place := f"{file}, item {number}"):
            labels, media = [], item.get("image") or {}
            for annotation in (annotation for annotation in item["annotations"] if annotation["type"] != "label"):
                attributes = annotation.get("attributes") or {}
                if (corners := _datumaro_corners(annotation, attributes.get("rotation", 0))) is None:
                    collector.note(NOT_AREAS, place)
                else:
                    labels.append(Label(corners, names[annotation["label_id"]], text.flag(attributes.get("difficult"))))
            image = collector.images.locate(media.get("path") or f"{item['id']}.jpg", folders)
            collector.add(image, labels, file, (media.get("size") or ())[::-1])


def _datumaro_corners(annotation: dict[str, Any], rotation: Any) -> Floats | None:
    match annotation["type"]:
        case "bbox":
            left, top, width, height, degrees = text.numbers([*annotation["bbox"], rotation])
            return quads.turned(left, top, left + width, top + height, degrees)
        case "polygon":
            return quads.around(text.numbers(np.ravel(annotation["points"]).tolist()))
        case "mask":
            return masks.around_coco_mask(annotation["rle"])
    return None


_XML = DocumentFormat(".xml", rb"<annotations[\s>]", lambda file, to: _read_document(markup.read_xml(file), file, to))
DATUMARO = DocumentFormat(".json", rb'"categories"\s*:\s*\{', _read_datumaro)
