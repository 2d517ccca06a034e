"""DOTA submission files: `Task1_<class>.txt` holds oriented boxes, and `Task2_<class>.txt` upright ones."""

from __future__ import annotations

from array import array
from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset
from skysift.datasets.formats import layout, text
from skysift.errors import InputError
from skysift.evaluation.results import Results
from skysift.io.labels import format_numbers, one_word_names

_COLUMNS = {1: "image score x1 y1 x2 y2 x3 y3 x4 y4", 2: "image score xmin ymin xmax ymax"}


def read_submission(folder: Path, dataset: Dataset, task: int = 1) -> Results:
    """Task 2 falls back on Task 1 files, whose upright bounds are then what is scored."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    files = {number: _files_of(folder, number) for number in _COLUMNS}
    task = task if files[task] else 1
    if not files[task]:
        raise InputError(f"{folder} holds no Task1_<class>.txt files" + (": add --task 2" if files[2] else ""))
    scene_ids = {scene.image.name: index for index, scene in enumerate(dataset.scenes)}
    scene_ids |= {name: index for index, name in enumerate(dataset.scene_names)}
    tables = [_read_table(file, _COLUMNS[task], scene_ids, dataset) for file in files[task].values()]
    rows = np.concatenate(tables)
    corners = quads.untangled(rows[:, 2:]) if task == 1 else quads.upright(rows[:, 2:])
    class_ids = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return Results(corners, rows[:, 1], rows[:, 0].astype(np.int64), class_ids, tuple(files[task]))


def _files_of(folder: Path, task: int) -> dict[str, Path]:
    """By class."""
    prefix = f"task{task}_"
    files = layout.files_in(folder, ".txt")
    return {file.stem[len(prefix) :]: file for file in files if file.stem.lower().startswith(prefix)}


def _read_table(file: Path, columns: str, scene_ids: dict[str, int], dataset: Dataset) -> Floats:
    """The file's rows, with each image's name replaced by its index."""
    width, values = len(columns.split()), array("d")
    with text.Rows(file) as rows:
        for line in rows:
            name, *fields = line.rsplit(None, width - 1)  # from the right, since a name can hold spaces
            if name not in scene_ids or len(fields) != width - 1:
                count = len(line.split())
                wrong_form = f"expected {columns}, separated by spaces, not {count} fields"
                raise ValueError(f"{dataset} has no image {name!r}" if count == width else wrong_form)
            values.append(scene_ids[name])
            values.extend(text.numbers(fields))
    return np.array(values).reshape(-1, width)


def write_submission(results: Results, dataset: Dataset, folder: Path) -> None:
    """Both tasks' files, one for each class even if it has no detections, as the evaluation server asks."""
    names = dataset.scene_names
    for class_id, word in enumerate(one_word_names(results.class_names).values()):
        found = results.take(results.class_ids == class_id)
        for task, shapes in ((1, found.corners.reshape(-1, 8)), (2, quads.extents(found.corners))):
            with (folder / f"Task{task}_{word}.txt").open("w", encoding="utf-8", errors="surrogateescape") as file:
                for scene_id, score, shape in zip(found.scene_ids, found.scores, shapes, strict=True):
                    file.write(f"{names[scene_id]} {score:.8g} {format_numbers(shape.tolist(), 3)}\n")
