"""Agreement with the official tools."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from skysift.core.boxes import to_corners
from skysift.datasets import Dataset, LabelledImage, load_dataset, quads
from skysift.datasets.formats import dota
from skysift.evaluation import Evaluation, Results, Rules, read_submission, write_submission

CLASSES = ("plane", "ship", "harbor")
NO_DEVKIT = "install it with `pip install --no-deps dotadevkit`: its own requirements would replace OpenCV"


def random_case(seed, scenes=4, objects=40, detections=500):
    """Crowded quadrilaterals that are not quite rectangles, with duplicates and wrong classes among the detections."""
    rng = np.random.default_rng(seed)
    boxes = rng.uniform((60, 60, 20, 12, 0), (160, 160, 60, 30, np.pi), (scenes * objects, 5))
    class_ids, difficult = rng.integers(3, size=len(boxes)), rng.random(len(boxes)) < 0.15
    columns = (
        (to_corners(boxes) + rng.uniform(-2, 2, (len(boxes), 4, 2))).round(1),
        np.array(CLASSES)[class_ids],
        difficult,
    )
    labelled = [LabelledImage(Path(f"P{i}.png"), *(column[i::scenes] for column in columns)) for i in range(scenes)]
    targets = rng.integers(len(boxes), size=detections)
    found = to_corners(boxes[targets] + rng.normal(0, (2, 2, 2, 1, 0.1), (detections, 5))).round(1)
    guesses = np.where(rng.random(detections) < 0.8, class_ids[targets], rng.integers(3, size=detections))
    scores = (1 + rng.permutation(detections)) / detections
    return Dataset(Path("random"), labelled, CLASSES), Results(found, scores, targets % scenes, guesses, CLASSES)


def test_real_results_match_the_devkit(shared, command):
    root = shared / "data/dota-results"
    status, out, _ = command("eval", root, "--results", root / "results", "--json")
    figures, expected = json.loads(out), json.loads((root / "expected.json").read_text())
    assert status == 0
    assert figures["ap50"] == pytest.approx({name: ap["voc07"] for name, ap in expected.items()}, abs=1e-3)
    areas = {name: row["ap50_all_points"] for name, row in figures["classes"].items()}
    assert areas == pytest.approx({name: ap["area"] for name, ap in expected.items()}, abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("version", ["1.0", "1.5"])
@pytest.mark.parametrize("task", [1, 2])
def test_random_cases_match_the_devkit(tmp_path, monkeypatch, task, version, seed):
    devkit = pytest.importorskip(f"dotadevkit.evaluate.task{task}", reason=NO_DEVKIT)
    dataset, results = random_case(seed)
    dota.write_labels(dataset, tmp_path)
    write_submission(results, dataset, tmp_path)
    (tmp_path / "list").write_text("\n".join(dataset.scene_names))
    dataset = load_dataset(tmp_path, need_images=False)
    rules = Rules(task, count_difficult=version == "1.5")
    ours = Evaluation(read_submission(tmp_path, dataset, task), dataset, rules).summary()["classes"]

    if task == 2:  # the devkit reads separate, upright labels for this task
        for scene in dataset.scenes:
            scene.corners[:] = quads.upright(quads.extents(scene.corners))
    dota.write_labels(dataset, tmp_path / "theirs")
    if (task, version) == (2, "1.0"):
        monkeypatch.setattr(devkit, "parse_gt", keeping_difficult(devkit.parse_gt))
    paths = f"{tmp_path}/Task{task}_{{}}.txt", f"{tmp_path}/theirs/labelTxt/{{}}.txt", tmp_path / "list"
    for name in CLASSES:
        recall, precision, voc07 = devkit.voc_eval(*paths, name, 0.5, True, version)
        assert 0.05 < voc07 < 0.95
        assert ours[name]["ap50"] == pytest.approx(voc07, abs=1e-9)
        assert ours[name]["ap50_all_points"] == pytest.approx(devkit.voc_ap(recall, precision), abs=1e-9)


def keeping_difficult(parse):
    """dotadevkit clears the difficult flags in Task 2, which the DOTA authors' script keeps."""

    def parse_with_flags(path, version):
        lines = Path(path).read_text().splitlines()
        return [row | {"difficult": int(line[-1])} for row, line in zip(parse(path, version), lines, strict=True)]

    return parse_with_flags


class PolygonEval(COCOeval):
    """pycocotools' matching and averaging, on shapely's overlaps instead of those of pixel masks."""

    def computeIoU(self, image, category):
        found = sorted(self._dts[image, category], key=lambda row: -row["score"])
        labelled = self._gts[image, category]
        a, b = np.array([row["shape"] for row in found])[:, None], np.array([row["shape"] for row in labelled])
        shared = shapely.area(shapely.intersection(a, b))
        crowd = np.array([row["iscrowd"] for row in labelled], bool)
        return shared / np.where(crowd, shapely.area(a), shapely.area(a) + shapely.area(b) - shared)


def as_coco(found, extra, scenes):
    low, high = np.hsplit(quads.extents(found.corners), 2)
    columns = {"image_id": found.scene_ids, "category_id": found.class_ids, "bbox": np.hstack([low, high - low])}
    columns |= {"shape": shapely.polygons(found.corners), "area": quads.areas(found.corners), **extra}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(scenes)],
        "categories": [{"id": index} for index in range(len(CLASSES))],
        "annotations": [{"id": number, **dict(zip(columns, row, strict=True))} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("task", "reference"), [(1, PolygonEval), (2, COCOeval)])
def test_random_cases_match_pycocotools(task, reference, seed):
    dataset, results = random_case(seed)
    results = results.take(results.scene_ids.argsort())  # as a detector gives them, and as pycocotools breaks ties
    results.scores[:] = results.scores.round(2)
    objects, scenes = dataset.objects, len(dataset.scenes)
    labelled = as_coco(objects, {"iscrowd": objects.difficult.astype(int)}, scenes)
    theirs = reference(labelled, as_coco(results, {"score": results.scores}, scenes), "bbox")
    theirs.params.maxDets, theirs.params.areaRng = [1000], [[0, 1e10]]
    theirs.evaluate()
    theirs.accumulate()
    table = theirs.eval["precision"][..., 0, 0].mean(1)  # (threshold, class)
    ours = Evaluation(results, dataset, Rules(task))
    np.testing.assert_allclose(np.transpose(list(ours.coco_ap.values())), table, atol=1e-9)
    assert (ours.summary()["map50_95"], ours.summary()["map75"]) == pytest.approx((table.mean(), table[5].mean()))
