"""labelme and X-AnyLabeling: a JSON file of shapes for each image."""

from __future__ import annotations

import base64
import io
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label
from skysift.datasets.formats import text, unpacking
from skysift.datasets.formats.collector import NOT_AREAS, Collector
from skysift.datasets.formats.documents import DocumentFormat
from skysift.datasets.formats.locate import portable
from skysift.imagery.scene import image_size
from skysift.io.labels import labelme_text


def read(file: Path, collector: Collector) -> None:
    """Adds a file's image to `collector`. Raises `InputError` for what is damaged."""
    document = text.read_json(file)
    with text.blaming(f"{file} is not a labelme file"):
        shapes, image = list(document["shapes"]), _image(file, document, collector)
    parts: dict[object, list[Label]] = defaultdict(list)
    for number, shape in enumerate(shapes, 1):
        with text.blaming(place := f"{file}, shape {number}"):
            name, kind = text.class_name(shape["label"]), (shape.get("shape_type") or "polygon").strip().lower()
            if name in ("__ignore__", "_background_"):
                collector.note("labels left out, as their class is __ignore__ or _background_", place)
            elif (outline := _outline(shape, kind)) is None:
                collector.note(NOT_AREAS, place)
            else:
                difficult = text.flag(shape.get("difficult")) or text.flag((shape.get("flags") or {}).get("difficult"))
                # Polygons of one class and group are the visible parts of one object.
                grouped = kind == "polygon" and shape.get("group_id") is not None
                parts[(name, shape["group_id"]) if grouped else number].append(Label(outline, name, difficult))
    labels = [
        first._replace(corners=quads.around(np.vstack([p.corners for p in [first, *rest]])))
        for first, *rest in parts.values()
    ]
    collector.note(
        "polygons joined to another of their class and group", file, sum(map(len, parts.values())) - len(parts)
    )
    collector.add(image, labels, file, (document.get("imageWidth"), document.get("imageHeight")))


FORMAT = DocumentFormat(".json", rb'"(shapes|imagePath|imageData)"\s*:', read, per_image=True)


def _image(file: Path, document: dict[str, Any], collector: Collector) -> Path:
    """`imagePath` goes stale when files are renamed, so an image with the file's own name comes first."""
    stated = portable(document.get("imagePath") or "")
    own = file.stem + stated.suffix
    image = file.with_name(own)
    if not image.is_file():
        image = collector.images.locate(str(stated) if stated.name else own, [file.parent])
    if not image.is_file():
        image = collector.images.search(portable(own)) or image
    if not image.is_file() and document.get("imageData"):
        collector.note("images taken from inside their label files", file)
        return unpacking.stored(base64.b64decode(document["imageData"]), file.stem + (stated.suffix or ".png"))
    return image


def _outline(shape: dict[str, Any], kind: str) -> Floats | None:
    """(points, 2), or None for a shape that has no area."""
    points = np.array([text.numbers((x, y)) for x, y in shape["points"]]).reshape(-1, 2)
    if kind == "circle":  # its centre, and a point on it
        radius = np.linalg.norm(points[1] - points[0])
        return quads.upright([points[0] - radius, points[0] + radius])[0]
    if kind == "mask" and shape.get("mask"):  # a PNG of the box between the two points
        from PIL import Image

        try:
            rows, columns = np.nonzero(np.array(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")))
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError("its mask is damaged") from error
        pixels = np.column_stack([columns, rows]) + points[0].astype(int)
        corners = (pixels[:, None] + quads.upright([0, 0, 1, 1])).reshape(-1, 2)
        return quads.rectangle_around(corners) if len(corners) else None
    if kind in ("rectangle", "mask") and len(points) == 2:
        return quads.upright([points.min(0), points.max(0)])[0]
    areas = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral")
    return points if kind in areas and len(points) > 2 else None


def write_labels(dataset: Dataset, folder: Path) -> None:
    """Writes a file for each image, to lie beside it in `folder`."""
    for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
        image = stem + scene.image.suffix, image_size(scene.image)
        content = labelme_text(scene.corners, scene.names.tolist(), *image, difficult=scene.difficult)
        (folder / f"{stem}.json").write_text(content)
