"""`skysift bench`. Its claims are absurdly low or high, so that no test depends on the machine's speed."""

import json
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.zoo.yolo_graphs import save

from skysift import Detector, Options
from skysift.bench import claims, harness, machine, stages
from skysift.bench.setups import SetUp
from skysift.datasets import load_dataset
from skysift.errors import InputError, OptionError
from skysift.evaluation import Rules

EXAMPLE = Path(__file__).parents[2] / "benchmarks/claims/papers.toml"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    choices = {"classes": 1, "names": {0: "thing"}, "imgsz": [1024, 1024], "bins": 1, "attention": False}
    return save(tmp_path_factory.mktemp("model"), **choices)


@pytest.fixture(scope="module")
def data(tmp_path_factory, model):
    """Labelled with the model's best boxes, and with one that it cannot find."""
    root, rng = tmp_path_factory.mktemp("set"), np.random.default_rng(0)
    (root / "images").mkdir()
    (root / "labelTxt").mkdir()
    with Detector(model, "cpu", threads=1) as detector:
        for number, width in enumerate((64, 96, 160)):
            image = rng.integers(0, 256, (64, width, 3), np.uint8)
            cv2.imwrite(str(root / f"images/{number}.png"), image[..., ::-1])
            rows = [*detector.detect(image, 0.01).corners[:3].reshape(-1, 8), [1, 1, 3, 1, 3, 3, 1, 3]]
            (root / f"labelTxt/{number}.txt").write_text("".join(f"{' '.join(map(str, r))} thing 0\n" for r in rows))
    return root


@pytest.fixture
def bench(command, data, model):
    return lambda *more: command("bench", data, "--model", model, "--backend", "cpu", "--threads", 1, *more)


def test_the_figures_agree_with_eval_and_with_each_other(command, bench, data, model, tmp_path):
    more = "--bands", "1,2,3", "--nms", 0.2, "--score", 0.02
    status, out, _ = bench("--json", "--tile", 1024, "--tile", 1280, "--rounds", 2, "--plot", tmp_path / "a.png", *more)
    report = json.loads(out)
    assert status == 0 and [run["tile"] for run in report["runs"]] == [1024, 1280]
    assert (report["data"]["images"], report["data"]["objects"]) == (3, 12)
    assert report["machine"]["versions"]["numpy"] == np.__version__
    for run in report["runs"]:
        scored = json.loads(command("eval", data, "--model", model, "--tile", run["tile"], "--json", *more)[1])
        assert (run["map50"], run["f1"]) == pytest.approx((scored["map50"], scored["f1"])) and 0.1 < run["map50"] < 1
        assert (run["backend"], run["precision"]) == ("cpu", "fp32")
        assert run["megapixels_per_second"] == pytest.approx(run["fps"] * 64 * 320 / 3e6)
        assert run["fps_range"][0] <= run["fps"] <= run["fps_range"][1] and run["first_pass_fps"] > 0
        assert 0 < run["latency_ms"]["median"] <= run["latency_ms"]["p99"] and min(run["stage_ms"].values()) > 0
        assert run["cold_start_seconds"] > 0 and min(run["peak_mb"], run["cold_start_mb"]) > 20
    assert cv2.imread(str(tmp_path / "a.png")).std() > 5


@pytest.mark.parametrize(
    ("change", "expected", "words"),
    [
        ({}, 0, "met: ours"),
        ({"fps": 1e9}, 3, "is below 1e+09"),
        ({"map50": 1}, 3, "reaches 1e-06, mAP50"),
        ({"hardware": "an abacus", "fps": 1e9}, 4, "it is for an abacus"),
    ],
    ids=["pass", "FPS failure", "mAP failure", "not comparable"],
)
def test_claims_set_the_exit_status(bench, data, tmp_path, change, expected, words):
    ours = {"hardware": f"{machine.processor()}, 1 thread", "data_id": harness.describe_set(load_dataset(data))["id"]}
    claim = {"name": "ours", "fps": 1e-6, "map50": 0.01} | ours | change
    (tmp_path / "a.toml").write_text("[[claim]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in claim.items()))
    status, out, _ = bench("--rounds", 1, "--expect", tmp_path / "a.toml")
    assert status == expected and words in out and ours["data_id"] in out
    assert out.count("is below") == (expected == 3)


def report_of(*pairs, hardware="NVIDIA GeForce RTX 2080 Ti"):
    common = {"backend": "tensorrt", "precision": "fp16", "tile": 1024, "hardware": hardware, "f1": 0.9}
    runs = [{"model": f"m{index}", "fps": fps, "map50": map50} | common for index, (fps, map50) in enumerate(pairs)]
    return {"data": {"id": "abc"}, "runs": runs}


def test_one_run_must_meet_the_whole_claim():
    claim = claims.Claim("a", 40, 0.9, hardware="nvidia geforce rtx  2080 ti", data_id="abc")
    assert claims.judge(claim, report_of((99, 0.8), (9, 0.95))).outcome == claims.SHORT
    report = report_of((99, 0.8), (40, 0.9))
    assert claims.judge(claim, report).outcome == claims.MET
    for change, outcome in [
        ({"model": "m0"}, claims.SHORT),
        ({"f1": 0.95}, claims.SHORT),
        ({"tile": 512}, claims.NOT_COMPARABLE),
        ({"data_id": "abd"}, claims.NOT_COMPARABLE),
        ({"hardware": "NVIDIA GeForce RTX 2080"}, claims.NOT_COMPARABLE),
        ({"hardware": None}, claims.NOT_COMPARABLE),
    ]:
        assert claims.judge(replace(claim, **change), report).outcome == outcome


def test_the_papers_claims_are_not_comparable_with_another_set():
    papers = claims.load_claims(EXAMPLE)
    assert [(claim.fps, claim.map50 or claim.f1) for claim in papers] == [(40.76, 0.9075), (41, 0.861)]
    first, second = (claims.judge(claim, report_of((1e9, 1.0))) for claim in papers)
    assert first.outcome == second.outcome == claims.NOT_COMPARABLE
    assert "DOTA" in first.detail and "2080" not in first.detail and "names no hardware" in second.detail


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", r"\[\[claim\]\] tables"),
        ("[[claim]\n", "line 1"),
        ('[[claim]]\nname = "a"\nfps = 40', "needs map50 or f1"),
        ('[[claim]]\nname = "a"\nmap50 = 0.5', "needs name and fps"),
        ('[[claim]]\nname = "a"\nfps = 40\nmap50 = 90.75', "map50 must be a number from 0 to 1"),
        ('[[claim]]\nname = "a"\nfps = nan\nf1 = 0.5', "fps must be a number"),
        ('[[claim]]\nname = "a"\nfps = 4\nmap = 0.5', "no key 'map'"),
        ('[[claim]]\nname = "a"\nfps = 4\nf1 = 0.5\ndata_id = 12', "data_id must be text"),
    ],
)
def test_a_bad_file_of_claims_is_named(tmp_path, text, reason):
    (tmp_path / "a.toml").write_text(text, encoding="utf-8-sig")
    with pytest.raises(InputError, match=rf"a\.toml .*{reason}"):
        claims.load_claims(tmp_path / "a.toml")


def test_a_sets_id_follows_its_labels_and_not_its_place(data, tmp_path):
    dataset, moved = load_dataset(data), load_dataset(shutil.copytree(data, tmp_path / "other"))
    fewer = [dataset.scenes[0].take(np.arange(3)), *dataset.scenes[1:]]
    sets = dataset, replace(moved, scenes=moved.scenes[::-1]), replace(dataset, scenes=fewer)
    original, copy, other = (harness.describe_set(each)["id"] for each in sets)
    assert original == copy != other


def test_mistakes_are_refused_before_any_measuring(bench, data):
    for more, expected, reason in [
        (("--plot", "a.txt"), 2, "must end in"),
        (("--plot", data / "images/0.png"), 2, "would overwrite"),
        (("--precision", "fp32", "--precision", "fp23"), 2, "'fp23'"),
        (("--tile", 5), 2, "tile must be"),
        (("--classes", "cow"), 2, "no class 'cow'"),
        (("--model", "vhr10"), 1, "none of the classes"),
        (("--expect", data / "none.toml"), 1, "cannot read"),
    ]:
        status, out, err = bench(*more)
        assert (status, out, len(err)) == (expected, "", 1) and reason in err[0]


def test_an_impossible_combination_is_left_out(data, tmp_path):
    dataset, said = load_dataset(data), []
    dataset = replace(dataset, declared=("plane",))
    floating = str(save(tmp_path, classes=1, names={0: "thing"}))
    set_ups = [SetUp(name, "cpu", precision) for name in ("vhr10", floating) for precision in ("fp32", "int8")]
    assert harness.runnable(set_ups, Options(), dataset, Rules(), said.append) == set_ups[:3] and len(said) == 1
    with pytest.raises(OptionError, match="cannot run in int8"):
        harness.runnable(set_ups[2:], Options(), dataset, Rules(), said.append)


@given(st.integers(0, 5), st.integers(1, 3))
def test_each_moment_goes_to_one_stage(count, ahead):
    now = [0]

    def taking(seconds, values):
        for value in values:
            now[0] += seconds
            yield value

    def run(tiles, *_):
        while batch := list(islice(tiles, ahead)):
            yield from taking(10, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "time", SimpleNamespace(perf_counter=lambda: now[0]))
        clock = stages.StageClock(
            SimpleNamespace(name="", description="", manifest=None, max_tile=0, tile_step=0, run=run)
        )
        assert list(taking(100, clock.run(taking(1, range(count)), 0, 0))) == list(range(count))
        assert clock.lap() == {"read": count, "network": 10 * count, "merge": 100 * count}
