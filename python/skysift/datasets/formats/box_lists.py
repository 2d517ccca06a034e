"""One list of upright boxes for many images: Create ML's JSON, TensorFlow's and RetinaNet's CSV, and Keras' text."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from skysift.datasets import quads
from skysift.datasets.dataset import Label
from skysift.datasets.formats import text
from skysift.datasets.formats.collector import Collector
from skysift.datasets.formats.documents import DocumentFormat

_EDGES = "xmin", "ymin", "xmax", "ymax"
_RETINANET_COLUMNS = ["filename", *_EDGES, "class"]
_OTHER_TITLES = {"image": "filename", "image_path": "filename", "file_name": "filename", "label": "class"}


def _read_create_ml(file: Path, collector: Collector) -> None:
    for number, entry in enumerate(text.read_json(file), 1):
        with text.blaming(f"{file}, image {number}"):
            labels = []
            for annotation in entry["annotations"]:
                x, y, width, height = text.numbers(
                    annotation["coordinates"][key] for key in ("x", "y", "width", "height")
                )
                corners = quads.turned(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                labels.append(Label(corners, text.class_name(annotation["label"])))
            collector.add(collector.images.locate(entry.get("image") or entry["imagefilename"]), labels, file)


def _read_csv(file: Path, collector: Collector) -> None:
    """A row for each object. A row with no box marks an image without objects."""
    rows, titles = text.csv_rows(file), _RETINANET_COLUMNS
    for index, (_, cells) in enumerate(rows):
        if "xmin" in (lower := [cell.lower() for cell in cells]):
            rows, titles = rows[index + 1 :], [_OTHER_TITLES.get(title, title) for title in lower]
            break
    labels: dict[tuple[str, ...], list[Label]] = defaultdict(list)  # by image, width and height
    for number, cells in rows:
        with text.blaming(f"{file}, line {number}"):
            if any(cells[len(titles) :]):
                raise ValueError(f"expected {', '.join(titles)}, not {len(cells)} fields")
            row = dict(zip(titles, cells, strict=False))
            own = labels[row["filename"], row.get("width", ""), row.get("height", "")]
            if any(edges := [row[edge] for edge in _EDGES]):
                own.append(Label(quads.upright(text.numbers(edges)), text.class_name(row["class"])))
    for (name, *size), own in labels.items():
        collector.add(collector.images.locate(name), own, file, size)


def _read_keras(file: Path, collector: Collector) -> None:
    """A line for each image: its name, then `xmin,ymin,xmax,ymax,class` for each object."""
    listing = file.with_name("_classes.txt")
    names = text.read_class_list(listing) if listing.is_file() else ()
    collector.declare(names)
    for number, line in text.numbered_lines(file):
        with text.blaming(f"{file}, line {number}"):
            name, *boxes = re.split(r"\s+(?=-?[\d.]+,)", line)
            labels = []
            for *edges, class_id in (box.split(",") for box in boxes):
                left, top, right, bottom = text.numbers(edges)
                class_name = dict(enumerate(names))[text.whole_number(class_id)] if names else class_id
                labels.append(Label(quads.turned(left, top, right, bottom), text.class_name(class_name)))
            collector.add(collector.images.locate(name), labels, file)


CREATE_ML = DocumentFormat(".json", rb'^\s*\[\s*\{.*"annotations"\s*:\s*\[\s*\{[^]]*"coordinates"', _read_create_ml)
_TITLE_ROW = rb"^(?=[^\n]*\bxmin\b)(?=[^\n]*\b(class|label)\b)(?=[^\n]*\b(file_?name|image(_path)?)\b)"
_RETINANET_ROW = rb'\A\s*[^,;\t\n]+\.\w{3,4}"?([,;\t][-+\d.e" ]*){4}[,;\t][^,;\t\n]*[,;\t\r]*(\n|$)'
CSV = DocumentFormat(".csv", b"(?im)" + _TITLE_ROW + b"|" + _RETINANET_ROW, _read_csv)
KERAS = DocumentFormat(".txt", rb"\.\w{3,4}\s+(-?[\d.]+,){4}\d+(\s|$)", _read_keras)
