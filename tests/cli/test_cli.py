import json

import numpy as np
import pytest
from PIL import Image

from skysift.zoo import catalog

VHR10 = ("--model", "vhr10", "--backend", "cpu")


@pytest.fixture
def folder(tmp_path, scene, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scene).save("scene.jpg", quality=95)
    return tmp_path


def names_in(folder):
    return sorted(
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and path.suffix != ".record"
    )


def test_results_go_to_stdout_and_messages_to_stderr(command, folder, detector):
    status, out, err = command("detect", "scene.jpg", *VHR10)
    found, features = detector.detect("scene.jpg"), json.loads(out)["features"]
    assert status == 0 and "5 plane" in err[0] and "cpu back end" in err[-1]
    assert [f["properties"]["class"] for f in features] == [found.class_names[i] for i in found.class_ids]
    np.testing.assert_allclose([f["geometry"]["coordinates"][0][:4] for f in features], found.corners, atol=0.01)


def test_each_outputs_extension_picks_its_format(command, folder):
    assert command("detect", "scene.jpg", "-o", "out/a.geojson", "-o", "a.png", "--classes", "plane", *VHR10)[:2] == (
        0,
        "",
    )
    assert len(json.loads((folder / "out/a.geojson").read_text())["features"]) == 5
    changed = (np.array(Image.open("a.png"))[:768].astype(int) - Image.open("scene.jpg")).any(2)
    assert changed[:330, :700].sum() > 1000 and not changed[330:].any()  # outlines on the apron, and nowhere else


def test_inputs_that_share_a_name_do_not_share_a_result(command, folder, scene):
    for name in ("a/1.png", "a/1.jpg", "a/2.png", "b/1.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(scene[:64, :64]).save(name)
    assert command("detect", "a", "b", "-o", "out")[0] == 0
    assert names_in(folder / "out") == ["2.geojson", "a/1.jpg.geojson", "a/1.png.geojson", "b/1.png.geojson"]


def test_format_settles_an_extension_that_formats_share(command, folder):
    assert command("detect", "scene.jpg", "-o", "a.txt", "-o", "a.json", "--format", "yolo-obb", *VHR10)[0] == 0
    assert np.loadtxt("a.txt").shape[1] == 9 and "annotations" in json.loads((folder / "a.json").read_text())


def test_the_resolution_is_said_once(command, folder, scene):
    Image.fromarray(scene[:64, :64]).save("small.png")
    status, _, err = command("detect", ".", "-o", "out", *VHR10)
    assert status == 0 and sum("searched at zoom 1" in line for line in err) == 1
    (folder / "scene.jgw").write_text("0.5\n0\n0\n-0.5\n500000\n4000000\n")
    status, out, err = command("detect", "scene.jpg", "--gsd", "0.5", *VHR10)
    assert any("0.5 m a pixel" in line for line in err) and any("add a .prj" in line for line in err)
    assert all(feature["properties"]["length_m"] > 0 for feature in json.loads(out)["features"])


def test_demo_says_that_its_scene_is_synthetic(command, folder):
    status, _, err = command("demo", *VHR10)
    assert status == 0 and any("synthetic" in line and "5 plane" in line for line in err)
    assert Image.open("skysift-demo.png").width == 1024


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("detect missing.jpg -o a.geojson", "missing.jpg"),
        ("detect empty.onnx -o a.geojson", "empty.onnx"),
        ("detect cut.onnx -o a.geojson", "cut.onnx"),
        ("detect scene.jpg -o scene.jpg", "scene.jpg"),
        ("detect scene.jpg -o a.dxf", "a.dxf"),
        ("detect scene.jpg -o scene.jpg/a.geojson", "a.geojson"),
        ("detect scene.jpg cut.onnx", "-o"),
        ("detect scene.jpg --model nothing", "nothing"),
        ("detect scene.jpg --model empty.onnx", "empty.onnx"),
        ("detect scene.jpg --model cut.onnx", "cut.onnx"),
        ("detect scene.jpg --model .", "not a run folder"),
        ("detect scene.jpg --backend abacus", "abacus"),
        ("detect scene.jpg --precision int4", "int4"),
        ("detect scene.jpg --format xls", "xls"),
        ("detect scene.jpg --score 25", "score"),
        ("detect scene.jpg --score nan", "score"),
        ("detect scene.jpg --score high", "--score"),
        ("detect scene.jpg --tile 8", "tile"),
        ("detect scene.jpg --tile 256 --overlap 256", "overlap"),
        ("detect scene.jpg --nms 0", "NMS"),
        ("detect scene.jpg --classes plane,zebra", "zebra"),
        ("detect scene.jpg --bands r,g,b", "--bands"),
        ("detect scene.jpg --bands 4,3,2", "bands"),
        ("detect scene.jpg --threads 0", "--threads"),
        ("detect scene.jpg --gsd 0", "gsd"),
        ("detect scene.jpg --zoom nan", "zoom"),
        ("detect . -o out --gsd -1", "gsd"),
        ("detect . -o out.txt", "several"),
        ("detect . -o . --format jpg", "scene.jpg"),
        ("detect . -o out --format dota,yolo-obb", "dota"),
        ("detect scene.jpg -o a.mp4", "not a video"),
        ("detect scene.jpg -o a.csv --format coco", "coco"),
        ("detect scene.jpg -o a.csv -o out/", "out/"),
        ("detect scene.jpg -o cut.onnx --format csv --model cut.onnx", "overwritten"),
        ("detect scene.jpg --colour", "--colour"),
        ("export cut.onnx -o a.onnx", "cut.onnx"),
        ("export vhr10 -o a.bin", "a.bin"),
        ("train missing -o run", "missing"),
    ],
)
def test_a_users_error_is_one_line_and_writes_nothing(command, folder, line, named):
    (folder / "empty.onnx").touch()
    (folder / "cut.onnx").write_bytes((catalog.locate("vhr10") / catalog.INT8_FILE).read_bytes()[:100_000])
    before = (folder / "scene.jpg").read_bytes()
    status, out, err = command(*line.split())
    assert status in (1, 2) and out == ""
    assert len(err) == 1 and named in err[0], err
    assert names_in(folder) == ["cut.onnx", "empty.onnx", "scene.jpg"]
    assert (folder / "scene.jpg").read_bytes() == before
