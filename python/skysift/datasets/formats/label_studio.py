"""Label Studio's own exports: JSON, JSON-MIN and CSV. Coordinates are percentages of the image's sides."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.dataset import Label
from skysift.datasets.formats import text
from skysift.datasets.formats.collector import NOT_AREAS, Collector
from skysift.datasets.formats.documents import DocumentFormat
from skysift.imagery.images import IMAGE_SUFFIXES

_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices")
_OLDER = "annotations left out, as their image has a newer one"
Region = dict[str, Any]


class _Annotation(NamedTuple):
    data: dict[str, Any]
    """The task's own fields, one of which is its image."""
    regions: list[Region]


def _read(file: Path, collector: Collector) -> None:
    records = _csv_records(file) if file.suffix.lower() == ".csv" else text.read_json(file)
    done = set()
    for number, record in enumerate(records, 1):
        with text.blaming(place := f"{file}, task {number}"):
            for data, regions in _annotations(record):
                if (address := _address(data)) in done:
                    collector.note(_OLDER, place)
                    continue
                done.add(address)
                image, labels = collector.images.locate(address), []
                sizes = ((r["original_width"], r["original_height"]) for r in regions if r.get("original_width"))
                size = next(sizes, ()) or (collector.header(image).size if regions else ())
                for region in regions:
                    if (corners := _corners(region, np.array(text.numbers(size)) / 100)) is None:
                        collector.note(NOT_AREAS, place)
                    else:
                        labels += [Label(corners, text.class_name(name)) for name in _classes(region)]
                collector.add(image, labels, file, size)


JSON = DocumentFormat(".json", rb'^\s*\[\s*\{.*"(result|original_width|annotation_id|predictions)"\s*:', _read)
CSV = DocumentFormat(".csv", rb"(?i)^[^\n]*annotation_id.*original_width", _read)


def _csv_records(file: Path) -> Iterator[dict[str, Any]]:
    """The rows are JSON-MIN's records, with each list of regions as JSON in a cell."""
    (_, titles), *rows = text.csv_rows(file)
    for number, cells in rows:
        with text.blaming(f"{file}, line {number}"):
            values = [json.loads(cell) if "original_width" in cell else cell for cell in cells]
        yield dict(zip(map(str.lower, titles), values, strict=False))


def _annotations(record: dict[str, Any]) -> Iterator[_Annotation]:
    """Those that were submitted: the one marked as ground truth, then the others from the newest."""
    if not isinstance(record.get("data"), dict):  # JSON-MIN, whose records are annotations, newest first
        if record.get("annotation_id", True) not in (None, ""):
            lists = (value for value in record.values() if isinstance(value, list))
            regions = [item for value in lists for item in value if isinstance(item, dict) and "original_width" in item]
            # A shape whose class is chosen apart from it is listed twice, once without the class.
            named = [r for r in regions if any(key in r for key in _CLASS_KEYS)]
            shapes = {(r.get("x"), r.get("y"), str(r.get("points"))) for r in named}
            others = [r for r in regions if (r.get("x"), r.get("y"), str(r.get("points"))) not in shapes]
            yield _Annotation(record, named + others)
        return
    annotations = record.get("annotations") or record.get("completions") or []
    submitted = [one for one in annotations if not one.get("was_cancelled") and not one.get("skipped")]
    submitted.sort(key=lambda one: (bool(one.get("ground_truth")), one.get("created_at") or ""), reverse=True)
    for annotation in submitted:
        merged: dict[object, Region] = {}  # a shape, its class and its choices are results that share an id
        for index, result in enumerate(annotation["result"]):
            merged.setdefault(result.get("id", index), {}).update(result | (result.get("value") or {}))
        yield _Annotation(
            record["data"], [region for region in merged.values() if region.keys() & {"x", "points", "rle"}]
        )


def _address(data: dict[str, Any]) -> str:
    """The image's path, out of `/data/upload/3/a.jpg`, `/data/local-files/?d=site/a.jpg` or a signed address."""
    texts = [value for value in data.values() if isinstance(value, str)]
    paths = (re.sub(r"^.*\?(d|filepath)=", "", value).partition("?")[0] for value in texts)
    if (
        path := next((path for path in paths if path.lower().endswith(tuple(IMAGE_SUFFIXES))), data.get("image"))
    ) is None:
        raise ValueError("none of its fields is the path of an image")
    return path


def _classes(region: Region) -> list[Any]:
    """A shape that was given no class is named after the tool that drew it."""
    return next((region[key] for key in _CLASS_KEYS if region.get(key)), [region.get("from_name", "object")])


def _corners(region: Region, pixels_per_percent: Floats) -> Floats | None:
    def pair(*names: str) -> Floats:
        return np.array(text.numbers(region[name] for name in names)) * pixels_per_percent

    if len(region.get("points") or ()) > 2:
        return quads.around(np.array([text.numbers(point) for point in region["points"]]) * pixels_per_percent)
    (degrees,) = text.numbers([region.get("rotation") or 0])
    if "radiusX" in region:
        centre, radii = pair("x", "y"), pair("radiusX", "radiusY")
        return quads.turned(*(centre - radii), *(centre + radii), degrees=degrees)  # type: ignore[misc]
    if "height" in region:  # a rectangle turns about its first corner, which is x, y
        width, height = pair("width", "height")
        corners = quads.turned(0, 0, width, height, degrees)
        return corners - corners[0] + pair("x", "y")
    return None
