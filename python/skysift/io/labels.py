"""The text of DOTA, YOLO and COCO label files, for detections and for labelled sets alike."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from skysift.core.boxes import Floats, Integers
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.errors import OutputError

CLASS_LIST = "classes.txt"


def format_numbers(values: Iterable[float], decimals: int) -> str:
    return " ".join(f"{value:z.{decimals}f}".rstrip("0").rstrip(".") for value in values)


def class_list(classes: Iterable[str]) -> str:
    return "".join(f"{' '.join(name.split())}\n" for name in classes)


def one_word_names(classes: Sequence[str]) -> dict[str, str]:
    """Each class as the DOTA devkit can read it, in a label line or a file name."""
    words = {name: "-".join(name.replace("/", " ").replace("\\", " ").split()) or "-" for name in classes}
    if len(set(words.values())) < len(words):
        raise OutputError(f"two classes would share a name in DOTA files, which have no spaces: {', '.join(classes)}")
    return words


def dota_text(corners: Floats, words: Iterable[str], difficult: Iterable[bool], gsd: float | None) -> str:
    rows = zip(corners.reshape(-1, 8), words, difficult, strict=True)
    lines = (f"{format_numbers(outline.tolist(), 3)} {word} {int(hard)}\n" for outline, word, hard in rows)
    return (f"gsd:{gsd:.12g}\n" if gsd else "") + "".join(lines)


def yolo_text(class_ids: Iterable[int], fractions: Floats) -> str:
    """`fractions` is (N, 4) or (N, 8), of the image's width and height."""
    rows = zip(class_ids, fractions, strict=True)
    return "".join(f"{class_id} {format_numbers(row.tolist(), 8)}\n" for class_id, row in rows)


def coco_image(file_name: str, width: int, height: int, gsd: float | None) -> dict[str, Any]:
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
    words = one_word_names(found.class_names)
    gsd = found.origin.gsd if found.origin else None
    return dota_text(found.corners, (words[name] for name in found.names), [False] * len(found), gsd).encode()


def to_yolo_obb(found: Detections) -> bytes:
    origin = _origin(found)
    fractions = (found.corners / (origin.width, origin.height)).clip(0, 1)  # or Ultralytics drops the whole image
    return yolo_text(found.class_ids.tolist(), fractions.reshape(-1, 8)).encode()


def to_coco(found: Detections) -> bytes:
    origin, zeros = _origin(found), np.zeros(len(found), int)
    image = coco_image(found.image_name, origin.width, origin.height, origin.gsd)
    scores = found.scores.astype(np.float64).round(4)
    objects = found.corners, zeros, found.class_ids
    return coco_text([image], found.class_names, *objects, iscrowd=zeros, score=scores).encode()


def _origin(found: Detections) -> Origin:
    if found.origin is None:
        raise OutputError("these detections belong to no image, and the format needs the image's size")
    return found.origin
