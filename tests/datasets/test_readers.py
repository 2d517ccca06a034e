import json
import shutil

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.warp
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from skysift import SkysiftError
from skysift.datasets import load_dataset, quads, require_disjoint
from skysift.imagery.images import read_image
from skysift.imagery.scene import image_size

BOX = [[10, 20], [50, 20], [50, 40], [10, 40]]
VOC = "<annotation>\n<object><name>car</name>{}</object></annotation>"
COCO = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 3, "name": "car"}]}


def coco(**annotation):
    return json.dumps(COCO | {"annotations": [{"image_id": 1, "category_id": 3, **annotation}]})


def features(rings, **members):
    rows = [{"properties": {"Class": "car"}, "geometry": {"type": "Polygon", "coordinates": [r]}} for r in rings]
    return json.dumps({"features": rows, **members})


def tags(name, **values):
    return f"<{name}>{''.join(f'<{tag}>{value}</{tag}>' for tag, value in values.items())}</{name}>"


YAML = {"data.yaml": "path: /elsewhere\ntrain: ../images\nnames: [car]\n"}
SETS = {  # each holds one car at BOX; the first file is its labels
    "dota": {"labelTxt/a.txt": "imagesource:x\ngsd:null\n10 20 50 20 50 40 10 40 car 0\n"},
    "dota-1.5": {"labelTxt-v1.5/a.txt": "x1 y1 x2 y2 x3 y3 x4 y4 class\n10 40 50 40 50 20 10 20 car\n"},
    "dota-row-order": {"labelTxt/a.txt": "10 20 50 20 10 40 50 40 car 0\n"},
    "vedai": {"annotation1024.txt": "00000007 30 30 0 10 50 50 10 20 20 40 40 001 1 0\n"},
    "vedai-per-image": {"00000007.txt": "30 30 0 1 1 0 10 50 50 10 20 20 40 40\n"},
    "yolo": {"labels/a.txt": "0 0.3 0.375 0.4 0.25\n", **YAML},
    "yolo-obb": {"labels/a.txt": "0 .1 .25 .5 .25 .5 .5 .1 .5\n", "classes.txt": "car\n"},
    "yolo-polygon": {"labels/a.txt": "0 .1 .25 .3 .3 .5 .25 .5 .5 .1 .5\n", **YAML},
    "coco": {"annotations.json": coco(bbox=[10, 20, 40, 20])},
    "coco-cvat": {"annotations/instances_default.json": coco(bbox=[20, 10, 20, 40], attributes={"rotation": 90})},
    "coco-polygon": {"labels.json": coco(segmentation=[[10, 20, 30, 25, 50, 20], [50, 40, 30, 35, 10, 40]])},
    "voc": {"Annotations/a.xml": VOC.format(tags("bndbox", xmin=10, ymin=20, xmax=50, ymax=40))},
    "voc-rotated": {"Annotations/a.xml": VOC.format(tags("robndbox", cx=30, cy=30, w=20, h=40, angle=np.pi / 2))},
    "geojson": {"a.geojson": features([[*BOX, BOX[0]]])},
}


def write(root, files, images=("images/a.png",)):
    for name in (*files, *images):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content.encode())
    for shade, name in enumerate(images, 1):
        Image.new("RGB", (100, 80), (shade, 0, 0)).save(root / name)
    return root


def write_set(root, kind):
    return write(root, SETS[kind], ["00000007_co.png" if "vedai" in kind else "images/a.png"])


def assert_one_car(dataset):
    (scene,) = dataset.scenes
    assert (scene.names.tolist(), scene.difficult.tolist()) == (["car"], [False])
    np.testing.assert_allclose(quads.extents(scene.corners), [[10, 20, 50, 40]], atol=1e-3)
    assert quads.areas(scene.corners) == pytest.approx([800], abs=0.1)


@pytest.mark.parametrize("kind", SETS)
def test_formats_are_recognised_however_they_were_saved(tmp_path, kind):
    assert_one_car(load_dataset(write_set(tmp_path, kind)))
    for name, content in SETS[kind].items():
        messy = content.replace(" ", " \t").replace("\n", " \r\n\r\n") if name.endswith(".txt") else content
        (tmp_path / name).write_bytes(messy.encode("utf-8-sig"))
    assert_one_car(load_dataset(tmp_path))


@pytest.mark.parametrize("kind", SETS)
def test_damage_gives_labels_or_a_clear_error(tmp_path, kind):
    write_set(tmp_path, kind)
    scraps = st.sampled_from(["", "nan", "-", "1e999", "null", "[]", "{}", '"', " ", "\n", "<", "\0", ","])

    @given(st.sampled_from(list(SETS[kind])), st.floats(0, 1), st.integers(0, 8), scraps | st.text(max_size=3))
    def check(name, where, length, scrap):
        content = SETS[kind][name]
        start = int(where * len(content))
        write(tmp_path, SETS[kind] | {name: content[:start] + scrap + content[start + length :]}, ())
        try:
            assert np.isfinite(load_dataset(tmp_path).objects.corners).all()
        except SkysiftError as error:
            assert str(tmp_path) in str(error)

    check()


@given(st.permutations(range(4)))
def test_any_corner_order_gives_the_same_shape(order):
    assert quads.areas(quads.untangled(np.array(BOX)[order])) == [800]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("dota", "gsd:1\n\n1 2 3 4 5 6 7 car 0", "a.txt, line 3: 'car' is not a number"),
        ("dota", "1,5 2 3 4 5 6 7 8 car 0", "line 1: .* with a point"),
        ("dota", "1 2 3 4 5 6 7 8 car 0 0.9", "line 1: expected"),
        ("vedai", "7 1 2", "annotation1024.txt, line 1: expected"),
        ("yolo", "0 .5 .5 .1 .1\n1 .5 .5 .1 .1", "line 2: there is no class 1"),
        ("yolo", "0 30 30 40 20", "not pixels"),
        ("yolo", "0 .5 .5 .1 .1 1.57", "not 6 fields"),
        ("coco", coco(bbox=[1, 2, 3, 4, 5]), "annotation 1: bbox"),
        ("coco", "{\n,", "line 2: not valid JSON"),
        ("voc", VOC.format(tags("bndbox", xmin=1)), "line 2: 'ymin' is missing"),
        ("voc", VOC.format(tags("robndbox", cx=1, cy=1, w=1, h=1, angle=45)), "radians"),
        ("voc", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
        ("geojson", features([BOX], crs={"properties": {"name": "crs.wkt"}}), "EPSG code"),
    ],
)
def test_a_bad_label_is_named(tmp_path, kind, content, message):
    (write_set(tmp_path, kind) / next(iter(SETS[kind]))).write_text(content)
    with pytest.raises(SkysiftError, match=message):
        load_dataset(tmp_path)


@pytest.mark.parametrize(("written", "gsd"), [(0.25, 0.25), ("0.25", 0.25), ("n/a", None), (0, None)])
def test_a_coco_images_resolution_may_be_text(tmp_path, written, gsd):
    document = COCO | {"images": [COCO["images"][0] | {"gsd": written}], "annotations": []}
    assert load_dataset(write(tmp_path, {"annotations.json": json.dumps(document)})).scenes[0].gsd == gsd


def test_missing_things_are_named(tmp_path):
    for path, message in ((tmp_path / "absent", "does not exist"), (tmp_path, "not a labelled set")):
        with pytest.raises(SkysiftError, match=message):
            load_dataset(path)
    with pytest.raises(SkysiftError, match="missing images"):
        load_dataset(write(tmp_path, {"labelTxt/a.txt": ""}, ()))
    with pytest.raises(SkysiftError, match=r"no label file .*b\.png"):
        load_dataset(write(tmp_path, {}, ["images/a.png", "images/b.png"]))


def test_yaml_names_stay_as_typed_and_in_order(tmp_path):
    write(tmp_path, SETS["yolo"] | {"data.yaml": "train: images\ntest:\nnames: {1: 007, 0: no, 2: a b}"})
    assert load_dataset(tmp_path).classes == ("no", "007", "a b")


def test_accents_and_capital_extensions(tmp_path):
    write(tmp_path, {"labels/a.TXT": "1 .5 .5 .1 .1", "classes.txt": "\u00e9\ne\u0301"})
    assert load_dataset(tmp_path).objects.class_ids.tolist() == [0]


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_header_size_follows_exif(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (40, 24)).save(tmp_path / "a.jpg", exif=exif)
    assert image_size(tmp_path / "a.jpg") == read_image(tmp_path / "a.jpg").shape[1::-1]


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "EPSG:3857", "EPSG:32633"])
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_map_labels_land_on_their_pixels(tmp_path, crs, suffix):
    transform = rasterio.Affine(0.4, 0.3, 500_000, 0.3, -0.4, 5_000_000)  # turned, 0.5 m a pixel
    with rasterio.open(tmp_path / "scene.tif", "w", "GTiff", 100, 80, 3, "EPSG:32633", transform, "uint8"):
        pass
    rings = []
    for shift in (0, 5000):  # the second lies off the image
        x, y = np.reshape(transform[:6], (2, 3)) @ np.vstack([np.transpose([*BOX, BOX[0]]) + shift, np.ones(5)])
        rings.append(np.column_stack(rasterio.warp.transform("EPSG:32633", crs or "EPSG:4326", x, y)).tolist())
    file = tmp_path / f"labels{suffix}"
    if suffix == ".gpkg":
        shapes, names = shapely.to_wkb(shapely.polygons(rings)), [np.array(["car"] * 2, object)]
        pyogrio.raw.write(file, shapes, names, ["label"], geometry_type="Polygon", crs=crs or "OGC:CRS84")
    else:
        file.write_text(features(rings, crs=crs and {"properties": {"name": f"urn:ogc:def:crs:EPSG::{crs[5:]}"}}))
    dataset = load_dataset(tmp_path)
    assert_one_car(dataset)
    assert dataset.scenes[0].gsd == pytest.approx(0.5, rel=0.01)
    assert "1 of the 2" in dataset.notes[0]


def test_splits_of_a_yaml_file(tmp_path):
    files = {"data.yaml": "train: train/images\nval: val.txt\nnames: [car]", "val.txt": "./valid/images/b.png"}
    files |= {"train/labels/a.txt": "", "valid/labels/b.txt": ""}
    write(tmp_path, files, ["train/images/a.png", "valid/images/b.png"])
    assert load_dataset(tmp_path, "train").scene_names == ("a",)
    assert load_dataset(f"{tmp_path}/data.yaml:val", "train").scene_names == ("b",)
    assert load_dataset(tmp_path).scene_names == ("a", "b")
    with pytest.raises(SkysiftError, match="no split 'train70'"):
        load_dataset(f"{tmp_path}:train70")
    shutil.copy(tmp_path / "valid/images/b.png", tmp_path / "train/images/c.png")
    with pytest.raises(SkysiftError, match="share an image"):
        load_dataset(tmp_path, "train")


def test_vedai_folds_and_shares(tmp_path):
    files = {"annotation1024.txt": "", "fold01.txt": "00000001\n00000099\n", "fold01test.txt": "00000002\n"}
    write(tmp_path, files, [f"{number:08}_{band}.png" for number in range(10) for band in ("co", "ir")])
    assert load_dataset(tmp_path, "train").scene_names == ("00000001_co",)
    assert load_dataset(f"{tmp_path}:fold01test").scene_names == ("00000002_co",)
    train, val = load_dataset(f"{tmp_path}:train70"), load_dataset(f"{tmp_path}:val30")
    assert (len(train.scenes), len(val.scenes), len({*train.scene_names, *val.scene_names})) == (7, 3, 10)


def test_shared_images_are_refused_unless_blank(toy_set):
    first, second = toy_set(0, 2), toy_set(1, 2)
    for root in (first, second):
        Image.new("RGB", (8, 8)).save(root / "images/0.png")
    require_disjoint([load_dataset(first)], load_dataset(second))
    with pytest.raises(SkysiftError, match="is in both"):
        require_disjoint([load_dataset(second), load_dataset(first)], load_dataset(first))
    shutil.copy(first / "images/1.png", second / "images/0.png")
    with pytest.raises(SkysiftError, match="is a copy of"):
        require_disjoint([load_dataset(first)], load_dataset(second))
