import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from rasterio.crs import CRS

from skysift import Detections, SkysiftError
from skysift.core.boxes import from_corners, to_corners
from skysift.core.folders import new_folder
from skysift.datasets import Dataset, LabelledImage, load_dataset, load_splits, quads
from skysift.datasets.anchors import anchor_curve
from skysift.datasets.convert import FORMATS
from skysift.imagery.scene import image_size, open_scene, read_image

REAL_SETS = {
    **{"vhr10": 3348, "hit-uav": 10036, "dota": 1547, "vedai": 152},
    **{"formats/coco": 24, "formats/yolo-obb": 133, "formats/voc-rotated": 15, "formats/vedai-per-image": 4},
}


def assert_comes_back(command, source, output, to, *options):
    assert command("data", "convert", source, "-o", output, "--to", to, *options)[0] == 0
    before, after = load_splits(source), load_splits(output)
    assert before.keys() == after.keys()
    for old, new in zip(before.values(), after.values(), strict=True):
        if to == "labelme":  # it has no list of classes
            old = replace(old, declared=())
        assert new.classes == tuple(name.replace(" ", "-") if to == "dota" else name for name in old.classes)
        assert new.scene_names == old.scene_names
        np.testing.assert_array_equal(new.objects.scene_ids, old.objects.scene_ids)
        np.testing.assert_array_equal(new.objects.class_ids, old.objects.class_ids)
        corners = old.objects.corners
        kept = np.ones(len(corners), bool)
        if "yolo" in to:
            sizes = np.array([image_size(scene.image) for scene in old.scenes])[old.objects.scene_ids, None]
            assert (np.abs(new.objects.corners / sizes - 0.5) < 0.5 + 1e-7).all()
            if to == "yolo":
                corners = quads.upright(quads.extents(corners.clip(0, sizes)))
            else:
                kept = (corners == corners.clip(0, sizes)).all((1, 2))
        np.testing.assert_allclose(new.objects.corners[kept], corners[kept], atol=1e-3)
        if "yolo" not in to:
            np.testing.assert_array_equal(new.objects.difficult, old.objects.difficult)
        if to in ("dota", "coco"):
            assert [scene.gsd for scene in new.scenes] == [scene.gsd for scene in old.scenes]


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("name", REAL_SETS)
def test_real_sets_convert_and_come_back(shared, command, tmp_path, name, to):
    assert_comes_back(command, shared / "data" / name, tmp_path, to, "--link")
    assert len(load_dataset(tmp_path).objects.corners) == REAL_SETS[name]


@pytest.mark.parametrize("to", FORMATS)
def test_a_set_converts_and_comes_back(toy_set, command, tmp_path, to):
    root = toy_set(count=2)
    (root / "labelTxt/0.txt").write_text("gsd:0.3\n-5 -5 30 -4 31 20 -4 19 véhicule lourd 1\n")
    assert_comes_back(command, root, tmp_path, to)


def test_yolo_obb_keeps_the_visible_part_of_a_box_that_the_edge_cuts(toy_set, command, tmp_path):
    root, rng = toy_set(count=1), np.random.default_rng(0)
    centres = np.column_stack([rng.choice([0, 192], 200) + rng.uniform(-3, 3, 200), rng.uniform(0, 192, 200)])
    boxes = np.column_stack([rng.permuted(centres, axis=1), np.full((200, 2), (90, 12)), rng.uniform(0, 7, 200)])
    corners = to_corners([*boxes, [300, 50, 20, 10, 0]])  # the last is wholly outside
    (root / "labelTxt/0.txt").write_text("".join(f"{' '.join(map(str, quad.ravel()))} ship 0\n" for quad in corners))
    assert command("data", "convert", root, "-o", tmp_path, "--to", "yolo-obb")[0] == 0
    fractions = np.loadtxt(tmp_path / "labels/0.txt")[:, 1:].reshape(-1, 4, 2)
    assert len(fractions) == 200 and fractions.min() == 0 and fractions.max() == 1
    visible = shapely.intersection(shapely.polygons(corners[:200]), shapely.box(0, 0, 192, 192))
    written = shapely.make_valid(shapely.polygons(fractions * 192))
    iou = shapely.area(shapely.intersection(visible, written)) / shapely.area(shapely.union(visible, written))
    assert iou.min() > 0.5 and iou.mean() > 0.95


def test_a_failed_conversion_leaves_nothing_and_overwrites_nothing(toy_set, command, tmp_path):
    root = toy_set(count=2)
    assert "already exists" in command("data", "convert", root, "-o", root, "--to", "coco")[2][0]
    (root / "images/1.png").write_bytes(b"damaged")
    status, _, (message,) = command("data", "convert", root, "-o", tmp_path / "out", "--to", "coco")
    assert status == 1 and "1.png" in message
    assert not list(tmp_path.iterdir())


def test_tiles_hold_the_scene_and_its_labels(toy_set, command, tmp_path):
    root = toy_set(count=1)
    (root / "labelTxt/0.txt").write_text("50 10 100 10 100 20 50 20 bar 0\n-40 150 10 150 10 160 -40 160 slab 0\n")
    assert command("data", "tile", root, "-o", tmp_path, "--tile", 128, "--overlap", 64, "--skip-empty")[0] == 0
    tiles = {scene.image.stem: scene for scene in load_dataset(tmp_path).scenes}
    assert tiles.keys() == {"0__1__0___0", "0__1__64___0", "0__1__0___64"}
    right = tiles["0__1__64___0"]
    np.testing.assert_array_equal(read_image(right.image), read_image(root / "images/0.png")[:128, 64:])
    assert quads.extents(right.corners).tolist() == [[-14, 10, 36, 20]]
    assert not any(tile.difficult.any() for tile in tiles.values())  # 72% is enough, and the image's edge cuts nothing

    assert command("data", "tile", root, "-o", tmp_path / "cut", "--tile", 96, "--overlap", 0)[0] == 0
    assert [scene.difficult.tolist() for scene in load_dataset(tmp_path / "cut").scenes] == [
        [False],
        [False],
        [True],
        [],
    ]


def test_anchors_find_the_sizes_at_any_angle():
    rng, sizes = np.random.default_rng(0), np.array([[10, 20], [15, 70], [60, 90]])
    boxes = np.column_stack([np.zeros((300, 2)), np.tile(sizes, (100, 1)), rng.uniform(0, 7, 300)])
    boxes[:, 2:4] *= rng.uniform(0.95, 1.05, (300, 2))
    scene = LabelledImage(Path("a.png"), to_corners(boxes), np.full(300, "car"), np.zeros(300, bool))
    curve = anchor_curve(Dataset(Path(), [scene]), 5)
    np.testing.assert_allclose(curve[2].sizes, sizes, rtol=0.02)
    assert curve[2].average_iou > 0.94 and (np.diff([anchors.average_iou for anchors in curve]) >= 0).all()


def test_stats_and_anchors_with_reports(toy_set, command, tmp_path):
    root = toy_set(count=2)
    figures = json.loads(command("data", "stats", root, "--json", "--report", tmp_path / "stats")[1])
    assert list(figures["classes"]["bar"].values()) == [4, 0, 2, 16, 50]
    assert {path.stem for path in (tmp_path / "stats").rglob("*.*")} == {"classes", "sizes", "positions", "0", "1"}
    out = command("data", "anchors", root, "-k", 2, "--report", tmp_path / "anchors")[1]
    assert out.endswith(" 16x50 30x44\n") and (tmp_path / "anchors/anchors.png").is_file()


def test_what_a_killed_conversion_leaves_is_visible_and_then_removed(toy_set, command, tmp_path):
    arguments = "data", "convert", toy_set(count=2), "-o", tmp_path, "--to", "coco"
    die = "coco.write_labels = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    script = (
        f"import os, signal; from skysift.datasets.formats import coco; from skysift.cli import main; {die}; main()"
    )
    assert subprocess.run([sys.executable, "-c", script, *map(str, arguments)]).returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.iterdir()] == ["unfinished.part"]
    with pytest.raises(SkysiftError, match="not a labelled set"):
        load_dataset(tmp_path)
    assert command(*arguments)[0] == 0
    assert {path.name for path in tmp_path.iterdir()} == {"images", "annotations.json"}


def test_a_second_writer_leaves_the_first_alone(toy_set, command, tmp_path):
    with new_folder(tmp_path) as folder:
        (folder / "first").touch()
        assert "another command" in command("data", "convert", toy_set(count=1), "-o", tmp_path, "--to", "coco")[2][0]
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def test_a_conversion_keeps_world_files_and_counts_what_it_loses(toy_set, command, tmp_path):
    root = toy_set(count=2)
    (root / "images/0.pgw").write_text("0.5\n0\n0\n-0.5\n500000\n5000000\n")
    (root / "images/0.prj").write_text(CRS.from_epsg(32633).to_wkt())
    (root / "labelTxt/1.txt").write_text("gsd:0.3\n-5 -5 30 -4 31 20 -4 19 bar 1\n")
    _, *lines = command("data", "convert", root, "-o", tmp_path, "--to", "yolo")[2]
    assert [line.rpartition(": ")[2] for line in lines] == ["1"] * 3  # cut, no longer difficult, without its gsd
    assert [scene.gsd for scene in load_dataset(tmp_path).scenes] == [pytest.approx(0.5, rel=0.01), None]


@pytest.mark.parametrize(
    ("form", "folder"), [("coco", "annotations"), ("coco", "found"), ("labelme", "found"), ("geojson", "found")]
)
def test_a_folder_of_results_loads_as_labels(toy_set, form, folder):
    root = toy_set(count=2)
    expected = load_dataset(root)
    for labelled in expected.scenes:
        with open_scene(labelled.image) as scene:
            found = Detections(labelled.boxes, np.ones(4), np.arange(4) % 2, ("bar", "slab"), scene.origin)
        found.save(root / folder / f"{labelled.image.stem}.json", form)
        (root / "labelTxt" / f"{labelled.image.stem}.txt").unlink()
    (root / "labelTxt").rmdir()
    for dataset in (load_dataset(root), load_dataset(root / folder)):
        assert (dataset.scene_names, dataset.classes, dataset.notes) == (("0", "1"), ("bar", "slab"), ())
        np.testing.assert_allclose(dataset.objects.corners.mean(1), expected.objects.corners.mean(1), atol=0.02)


def test_a_slanted_detection_keeps_its_angle_and_width_at_the_edge(toy_set, tmp_path):
    with open_scene(toy_set(count=1) / "images/0.png") as scene:
        found = Detections(np.array([[5, 100, 120, 12, 0.6]]), np.ones(1), np.zeros(1, int), ("ship",), scene.origin)
    found.save(tmp_path / "a.txt", "yolo-obb")
    corners = np.loadtxt(tmp_path / "a.txt")[1:] * 192
    assert corners.min() == 0 and from_corners(corners)[0, 3:] == pytest.approx([12, 0.6], abs=1e-4)
