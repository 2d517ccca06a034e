"""The figures that no official tool has, on a case small enough to work out by hand; and the command."""

import json
import sys

import pytest

from skysift.datasets import load_dataset
from skysift.evaluation import Evaluation, Rules, read_submission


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
