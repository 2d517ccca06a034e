"""The figures that no official tool has, on a case small enough to work out by hand; and the command."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

from skysift import Detector
from skysift.backends import open_backend
from skysift.backends.protocol import Settings
from skysift.core.boxes import half_axes, to_corners
from skysift.datasets import Dataset, Label, LabelledImage, load_dataset, quads
from skysift.evaluation import Evaluation, Results, Rules, detect_all, read_submission, write_submission
from skysift.evaluation.summary import format_summary
from skysift.zoo import catalog


def square(x):
    return f"{x} 0 {x + 10} 0 {x + 10} 10 {x} 10"


@pytest.fixture
def case(tmp_path):
    labels = {"a": [(0, "car 0"), (20, "car 0"), (40, "bus 0"), (60, "car 1")], "b c": [(0, "car 0"), (20, "bus 0")]}
    found = {
        "Car": [("a", 0.9, 0), ("a", 0.8, 40), ("a", 0.7, 60), ("a", 0.6, 20), ("b c", 0.4, 0), ("b c", 0.3, 80)],
        "bus": [("a", 0.1, 40)],
        "tree": [("a", 0.99, 0)],
    }
    (tmp_path / "labelTxt").mkdir()
    for name, rows in labels.items():
        (tmp_path / f"labelTxt/{name}.txt").write_text("".join(f"{square(x)} {rest}\n" for x, rest in rows))
    for name, rows in found.items():
        (tmp_path / f"Task1_{name}.txt").write_text("".join(f"{i} {score} {square(x)}\n" for i, score, x in rows))
    return tmp_path


def score(folder, **rules):
    dataset = load_dataset(folder, need_images=False)
    return Evaluation(read_submission(folder, dataset), dataset, Rules(**rules))


def test_figures_at_a_threshold(case):
    summary = score(case).summary()
    car, bus = summary["classes"]["car"], summary["classes"]["bus"]
    assert (car["precision"], car["recall"], car["f1"], car["amc"]) == pytest.approx((0.6, 1, 0.75, 0.5))
    assert car["best"] == pytest.approx({"score": 0.4, "precision": 0.75, "recall": 1, "f1": 6 / 7})
    assert (bus["miss_rate"], bus["amc"]) == (1, None)
    assert (summary["precision"], summary["recall"], summary["miss_rate"]) == pytest.approx((0.6, 0.6, 0.4))
    assert summary["ap50"] == pytest.approx({"bus": 6 / 11, "car": (4 + 7 * 0.75) / 11})
    assert summary["ap50_std"] == pytest.approx((9.25 - 6) / 22)
    assert (summary["top1_error"], summary["top5_error"]) == (0.25, 0)


def test_confusion_matrix(case):
    assert score(case).confusion_matrix.tolist() == [[0, 1, 1], [0, 3, 0], [0, 1, 0]]  # bus, car, nothing


def test_rules_choose_the_objects(case):
    assert score(case, classes=["car"], count_difficult=True).counts == {"car": 4}


def test_an_iou_of_exactly_half_is_a_match_only_for_coco(case):
    (case / "Task1_bus.txt").write_text("a 0.9 40 0 50 0 50 5 40 5\n")
    assert (score(case).ap50["bus"], score(case).coco_ap["bus"][0]) == pytest.approx((0, 51 / 101))


def test_no_detections_score_zero(case, command):
    for file in case.glob("Task1_*"):
        file.write_text("")
    status, out, _ = command("eval", case, "--results", case)
    assert status == 0 and "mAP50 0.0000" in out


@pytest.mark.parametrize(
    ("line", "cause"),
    [("a 0.5 1 2 3", "not 5 fields"), (f"z 0.5 {square(0)}", "no image 'z'"), (f"a nan {square(0)}", "out of range")],
)
def test_a_bad_result_line_is_named(case, command, line, cause):
    (case / "Task1_bus.txt").write_text(f"\n{line}\n")
    status, _, (message,) = command("eval", case, "--results", case)
    assert status == 1 and "Task1_bus.txt, line 2" in message and cause in message


@pytest.mark.parametrize("options", [("--model", "vhr10"), ("--task", 3), ("--score", 2), ("--classes", "boat")])
def test_wrong_options_leave_nothing(case, command, options):
    status, out, messages = command("eval", case, "--results", case, "--save-results", case / "out", *options)
    assert (status, out, len(messages)) == (2, "", 1)
    assert not (case / "out").exists()


def test_report_keeps_names_as_text_and_overwrites_nothing(toy_set, command, tmp_path):
    root = toy_set(count=2)
    for file in (root / "labelTxt").iterdir():
        file.write_text(file.read_text().replace("bar", "$^^$"))
    (root / "Task1_slab.txt").write_text(f"1 0.9 {square(0)}\n")
    arguments = "eval", root, "--results", root, "--report", tmp_path
    assert command(*arguments)[0] == 0
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert written == {"metrics.json", "confusion.png", "pr-curves.png", "worst/01-1.jpg", "worst/02-0.jpg"}
    assert json.loads((tmp_path / "metrics.json").read_text())["worst"][0] == {"image": "1", "missed": 4, "false": 1}
    assert "already exists" in command(*arguments)[2][0]


def test_report_without_matplotlib_says_so(case, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for module in ("skysift.reporting.charts", "skysift.evaluation.report"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    status, _, (message,) = command("eval", case, "--results", case, "--report", case / "report")
    assert status == 1 and "[train]" in message
    assert command("eval", case, "--results", case)[0] == 0


def test_saved_results_score_as_the_model_did(shared, command, tmp_path):
    data = f"{shared}/data/vhr10/val:val5"
    direct = json.loads(command("eval", data, "--model", "vhr10", "--save-results", tmp_path, "--json")[1])
    again = json.loads(command("eval", data, "--results", tmp_path, "--json")[1])
    assert direct["map50"] > 0
    assert again["ap50"] == pytest.approx(direct["ap50"], abs=1e-6)


def test_unlabelled_images_give_a_submission(toy_set, command, tmp_path, detector):
    status, out, _ = command("eval", toy_set(count=1) / "images", "--model", "vhr10", "--save-results", tmp_path)
    assert (status, out) == (0, "")
    assert {path.stem for path in tmp_path.iterdir()} == {f"Task{n}_{c}" for n in "12" for c in detector.class_names}


def test_a_lower_iou_accepts_a_looser_box(case, command):
    (case / "Task1_bus.txt").write_text(f"a 0.9 {square(45)}\n")  # an IoU of a third
    assert score(case).ap50["bus"] == 0
    assert score(case, iou=0.3).ap50["bus"] == pytest.approx(6 / 11)
    assert "mAP30" in command("eval", case, "--results", case, "--iou", 0.3)[1]


def test_each_class_is_counted_from_the_models_own_score(case):
    dataset = load_dataset(case, need_images=False)
    results = read_submission(case, dataset)
    assert results.class_names == ("Car", "bus", "tree")
    scored = Evaluation(replace(results, default_scores=(0.5, 0.05, 0.9)), dataset)
    assert scored.f1 == pytest.approx({"car": 2 / 3, "bus": 2 / 3})
    assert scored.best_scores == pytest.approx({"car": 0.35, "bus": 0.05})
    summary = scored.summary()
    assert (summary["score"], summary["classes"]["car"]["score"], summary["precision"]) == (None, 0.5, 0.75)
    assert Evaluation(replace(results, default_scores=(0.5, 0.05, 0.9)), dataset, Rules(score=0.85)).f1["car"] == 0.5


def test_a_class_mapping_merges_labels_and_detections(case, command):
    (case / "Task1_bus.txt").unlink()
    merged = json.loads(command("eval", case, "--results", case, "--json", "--map", "Bus, car=vehicle")[1])
    assert list(merged["classes"]) == ["vehicle"]
    assert (merged["objects"], merged["precision"], merged["recall"]) == (5, 0.8, 0.8)
    (case / "Task1_Car.txt").rename(case / "Task1_vehicle.txt")
    assert json.loads(command("eval", case, "--results", case, "--json", "--map", "car,bus=vehicle")[1]) == merged
    assert "--map" in command("eval", case, "--results", case)[2][0]


@pytest.mark.parametrize("mapping", ["car", "car=", "cra=vehicle", "car=a,bus=b"])
def test_a_mistyped_mapping_is_refused(case, command, mapping):
    assert command("eval", case, "--results", case, "--map", mapping)[0] == 2


def test_a_class_with_a_slash_scores_the_same_once_it_is_saved(tmp_path):
    names = ("car/van", "bus\\coach /")
    labels = [Label(quads.upright([x, 0, x + 10, 10]), name) for x, name in zip((0, 20), names, strict=True)]
    dataset = Dataset(tmp_path, [LabelledImage.of(Path("a.png"), labels)])
    write_submission(
        Results(dataset.objects.corners, np.ones(2), np.zeros(2, int), np.arange(2), names), dataset, tmp_path
    )
    assert Evaluation(read_submission(tmp_path, dataset), dataset).ap50 == dict.fromkeys(names, 1)


SHAPES = {  # outlines that touch every side of the square from -1 to 1
    "bus": np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]),
    "tank": np.column_stack([np.cos(np.arange(64) * np.pi / 32), np.sin(np.arange(64) * np.pi / 32)]),
    "plane": np.array([[1, 0], [-0.1, 1], [-0.1, -1], [-1, 0.3], [-1, -0.3]]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_upright_labels_do_not_punish_a_correct_oriented_box(shape):
    angles = np.linspace(0, 2 * np.pi, 25)
    sides = (90, 20) if shape == "bus" else (60, 60)
    boxes = np.column_stack([np.arange(25) * 200, np.zeros(25), np.tile(sides, (25, 1)), angles])
    outlines = boxes[:, None, :2] + SHAPES[shape] @ half_axes(boxes)
    scene = LabelledImage.of(Path("a.png"), [Label(box, shape) for box in quads.upright(quads.extents(outlines))])

    def scored(boxes, **rules):
        results = Results(to_corners(boxes), np.ones(25), np.zeros(25, int), np.zeros(25, int), (shape,))
        return Evaluation(results, Dataset(Path(), [scene]), Rules(**rules)).summary()

    right = scored(boxes)
    assert (right["map50"], right["map75"], right["upright_labels"]) == (1, 1, True)
    assert "the labels are upright" in format_summary(right)
    assert scored(boxes, task=1)["map75"] < 0.8
    assert scored(boxes + np.array([70, 0, 0, 0, 0]))["map50"] == scored(boxes * (1, 1, 1 / 3, 1 / 3, 1))["map50"] == 0


def test_only_the_ground_in_the_zones_is_scored(toy_set, command):
    root = toy_set(count=1)
    (root / "labelTxt/0.txt").write_text("".join(f"{square(x)} car 0\n" for x in (0, 44, 150)))
    (root / "Task1_car.txt").write_text("".join(f"0 0.9 {square(x)}\n" for x in (0, 20, 46, 100)))
    (root / "zones.geojson").write_text(shapely.to_geojson(shapely.box(0, 0, 50, 50)))
    _, out, lines = command("eval", root, "--results", root, "--zones", root / "zones.geojson", "--json")
    figures = json.loads(out)  # the box at 46 is centred outside, on an object that is centred inside
    assert (figures["objects"], figures["recall"], figures["precision"]) == (2, 1, pytest.approx(2 / 3))
    assert "left out, outside the zones: 0 images and 1 objects" in lines


def test_the_reports_colours_are_those_in_the_manual(toy_set, command, tmp_path):
    root, corners = (
        toy_set(count=1),
        [" ".join(map(str, quads.upright([x, 50, x + 40, 150]).ravel())) for x in range(4, 192, 48)],
    )
    Image.new("RGB", (192, 192)).save(root / "images/0.png")
    (root / "labelTxt/0.txt").write_text(f"{corners[0]} car 0\n{corners[2]} car 0\n{corners[3]} car 1\n")
    (root / "Task1_car.txt").write_text(f"0 0.9 {corners[0]}\n0 0.9 {corners[1]}\n")
    assert command("eval", root, "--results", root, "--report", tmp_path)[0] == 0
    picture = Image.open(tmp_path / "worst/01-0.jpg").convert("HSV")
    hues = [picture.getpixel((x, 50))[0] * 360 / 255 for x in range(24, 192, 48)]
    assert hues == pytest.approx(
        [130, 320, 55, 215], abs=15
    )  # correct green, false pink, missed yellow, difficult blue


class Recorder:
    """A back end that keeps the pixels that it is given."""

    def __init__(self, backend):
        self._backend, self.tiles = backend, []
        self.manifest = replace(backend.manifest, gsd=(0.5, 2), profiles=())

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def run(self, tiles, *arguments, **named):
        return self._backend.run((self.tiles.append(tile.pixels.copy()) or tile for tile in tiles), *arguments, **named)


@pytest.fixture(scope="module")
def recorder():
    with closing(open_backend("cpu", catalog.locate("vhr10"), Settings("fp32", 1))) as backend:
        yield Recorder(backend)


@pytest.mark.parametrize("on_map", [False, True])
def test_the_network_sees_the_pixels_that_detection_gives_it(tmp_path, recorder, on_map):
    """The labels' gsd counts for an image on no map. A georeference comes first, since it knows of oblong pixels."""
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 60)} if on_map else {}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 96, 64, 4, dtype="uint16", **place) as raster:
        raster.write(np.random.default_rng(0).integers(200, 2000, (4, 64, 96), np.uint16))
    (tmp_path / "labelTxt").mkdir()
    (tmp_path / "labelTxt/a.txt").write_text(f"gsd:4\n{square(0)} ship 0\n")
    detector, recorder.tiles = Detector(backend=recorder), []
    detector.detect(tmp_path / "a.tif", bands=(3, 2, 1), gsd=None if on_map else 4)
    expected, recorder.tiles = recorder.tiles, []
    detect_all(detector, load_dataset(tmp_path), bands=(3, 2, 1))
    assert expected[0].shape[:2] != (64, 96)
    for seen, wanted in zip(recorder.tiles, expected, strict=True):
        np.testing.assert_array_equal(seen, wanted)


def test_only_the_labelled_region_is_searched(tmp_path, recorder):
    Image.fromarray(np.random.default_rng(0).integers(1, 255, (128, 4096, 3), np.uint8)).save(tmp_path / "a.bmp")
    scene, recorder.tiles = replace(LabelledImage.of(tmp_path / "a.bmp", []), region=shapely.box(0, 0, 64, 64)), []
    detect_all(Detector(backend=recorder), Dataset(tmp_path, [scene]), zoom=1, tile=512)
    assert 0 < sum(tile.shape[1] for tile in recorder.tiles) < 1024


def test_a_class_that_the_labels_spell_in_two_ways_is_one(case):
    expected = list(score(case).ap50.values())
    (case / "labelTxt/b c.txt").write_text((case / "labelTxt/b c.txt").read_text().replace("car", "CAR"))
    assert sorted(score(case).ap50.values()) == sorted(expected)
