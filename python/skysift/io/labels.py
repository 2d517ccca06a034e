"""The text of DOTA, YOLO, COCO and labelme files, for detections and for labelled sets alike."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from skysift.core.boxes import Floats, Integers
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.errors import OutputError

CLASS_LIST = "classes.txt"
LABELME_VERSION = "5.0.0"


def format_numbers(values: Iterable[float], decimals: int) -> str:
    """The values, with spaces between them and no trailing zeros. Adding 0 turns -0 into 0."""
    return " ".join(f"{round(value, decimals) + 0:.{decimals}f}".rstrip("0").rstrip(".") for value in values)


def class_list(classes: Iterable[str]) -> str:
    """The text of `classes.txt`."""
    return "".join(f"{' '.join(name.split())}\n" for name in classes)


def one_word_names(classes: Sequence[str]) -> dict[str, str]:
    """Each class as the DOTA devkit can read it, in a label line or a file name."""
    words = {name: re.sub(r"[\s/\\]+", "-", name) or "-" for name in classes}
    if len(set(words.values())) < len(words):
        raise OutputError(f"two classes would share a name in DOTA files, which have no spaces: {', '.join(classes)}")
    return words


def dota_text(corners: Floats, words: Iterable[str], difficult: Iterable[bool], gsd: float | None) -> str:
    """A line for each of (N, 4, 2) corners. `words` are their classes, from `one_word_names`."""
    rows = zip(corners.reshape(-1, 8), words, difficult, strict=True)
    lines = (f"{format_numbers(outline.tolist(), 3)} {word} {int(hard)}\n" for outline, word, hard in rows)
    return (f"gsd:{gsd:.12g}\n" if gsd else "") + "".join(lines)


def yolo_text(corners: Floats, class_ids: Integers, size: tuple[int, int], oriented: bool = True) -> str:
    """A line for each of (N, 4, 2) corners that reach into an image of that width and height.

    Coordinates stay from 0 to 1, since Ultralytics drops a whole image for one label that does not.
    """
    from skysift.io.clipping import bring_inside  # shapely is slow to load

    low, high = (corners.min(1) / size).clip(0, 1), (corners.max(1) / size).clip(0, 1)
    if oriented:
        fractions = (bring_inside(corners, size) / size).reshape(-1, 8)
    else:
        fractions = np.hstack([(low + high) / 2, high - low])
    visible = (high > low).all(1)
    rows = zip(class_ids[visible].tolist(), fractions[visible].tolist(), strict=True)
    return "".join(f"{class_id} {format_numbers(row, 8)}\n" for class_id, row in rows)


def labelme_text(
    corners: Floats, names: Iterable[str], image_path: str, size: tuple[int, int], **columns: np.ndarray
) -> str:
    """Polygons, the one shape that every version of labelme and X-AnyLabeling edits. `columns` are more fields."""
    fields = {"label": list(names), "points": corners.round(3).tolist()}
    fields |= {name: column.tolist() for name, column in columns.items()}
    common: dict[str, Any] = {"shape_type": "polygon", "group_id": None, "description": "", "flags": {}}
    document: dict[str, Any] = {
        "version": LABELME_VERSION,
        "flags": {},
        "shapes": [dict(zip(fields, row, strict=True)) | common for row in zip(*fields.values(), strict=True)],
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": size[1],
        "imageWidth": size[0],
    }
    return json.dumps(document)


def coco_image(file_name: str, width: int, height: int, gsd: float | None) -> dict[str, Any]:
    """An entry of a COCO file's `images`."""
    return {"file_name": file_name, "width": width, "height": height} | ({"gsd": gsd} if gsd else {})


def coco_text(
    images: Sequence[dict[str, Any]],
    classes: Sequence[str],
    corners: Floats,
    image_ids: Integers,
    class_ids: Integers,
    **columns: np.ndarray,
) -> str:
    """`image_ids` and `class_ids` count from 0, and the file's from 1. `columns` are more fields of each object."""
    low, high = corners.min(1), corners.max(1)
    (ux, uy), (vx, vy) = (corners[:, 2] - corners[:, 0]).T, (corners[:, 3] - corners[:, 1]).T
    columns = {
        "id": np.arange(len(corners)) + 1,
        "image_id": image_ids + 1,
        "category_id": class_ids + 1,
        "segmentation": corners.reshape(-1, 1, 8).round(3),
        "bbox": np.hstack([low, high - low]).round(3),
        "area": (np.abs(ux * vy - uy * vx) / 2).round(3),
        **columns,
    }
    document = {
        "info": {},
        "images": [{"id": number, **image} for number, image in enumerate(images, 1)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        # Each row becomes a dictionary only as it is encoded.
        "annotations": list(np.arange(len(corners))),
    }
    return json.dumps(document, default=lambda row: {name: column[row].tolist() for name, column in columns.items()})


def to_dota(found: Detections) -> bytes:
    """One image's detections as a DOTA label file."""
    words = one_word_names(found.class_names)
    gsd = found.origin.gsd if found.origin else None
    return dota_text(found.corners, (words[name] for name in found.names), [False] * len(found), gsd).encode()


def to_yolo_obb(found: Detections) -> bytes:
    """One image's detections as a YOLO-OBB label file."""
    origin = _origin(found)
    return yolo_text(found.corners, found.class_ids, (origin.width, origin.height)).encode()


def to_coco(found: Detections) -> bytes:
    """One image's detections as a COCO file."""
    origin, zeros = _origin(found), np.zeros(len(found), int)
    image = coco_image(origin.name, origin.width, origin.height, origin.gsd)
    objects = found.corners, zeros, found.class_ids
    return coco_text([image], found.class_names, *objects, iscrowd=zeros, score=_scores(found)).encode()


def to_labelme(found: Detections, folder: Path | None = None) -> bytes:
    """One image's detections as a labelme file, which names its image as seen from `folder`, where it will lie."""
    origin = _origin(found)
    image_path = origin.name
    if folder is not None and isinstance(origin.image, Path):
        image = origin.image.parent.resolve() / origin.name
        image_path = image.as_posix()
        with suppress(ValueError):  # Windows has no relative path to another drive
            image_path = Path(os.path.relpath(image, folder.resolve())).as_posix()
    size = origin.width, origin.height
    return labelme_text(found.corners, found.names, image_path, size, score=_scores(found)).encode()


def _scores(found: Detections) -> Floats:
    return found.scores.astype(np.float64).round(4)


def _origin(found: Detections) -> Origin:
    if found.origin is None:
        raise OutputError("these detections belong to no image, and the format needs the image's size")
    return found.origin
