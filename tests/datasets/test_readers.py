"""What each format's labels mean."""

import base64
import io
import json
import re

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps
from pycocotools import mask as coco_masks
from tests.datasets.exports import (
    BNDBOX,
    BOX,
    COCO,
    CVAT,
    MINIMAL,
    PERCENT,
    SETS,
    VOC,
    assert_one_car,
    coco,
    counted,
    cvat,
    features,
    labelme,
    tags,
    task,
    write,
    write_set,
)

from skysift import SkysiftError
from skysift.datasets import load_dataset, quads
from skysift.datasets.formats import masks


@pytest.mark.parametrize("kind", SETS)
def test_formats_are_recognised_however_they_were_saved(tmp_path, kind):
    assert_one_car(dataset := load_dataset(write_set(tmp_path, kind)))
    assert len(dataset.classes) == (11 if "vedai" in kind else 1) and len(dataset.notes) == (kind == "labelme-group")
    for name, content in SETS[kind].items():
        messy = content.replace(" ", " \t").replace("\n", " \r\n\r\n") if name.endswith(".txt") else content
        (tmp_path / name).write_bytes(messy.encode("utf-8-sig"))
    assert_one_car(load_dataset(tmp_path))


@pytest.mark.parametrize("kind", SETS)
def test_damage_gives_labels_or_a_clear_error(tmp_path, kind):
    write_set(tmp_path, kind)
    scraps = st.sampled_from(["", "nan", "-", "1e999", "null", "[]", "{}", '"', " ", "\n", "<", "\0", ","])

    @settings(max_examples=25)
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
        ("geojson", features([BOX], crs={"properties": {"name": "crs.wkt"}}), "crs"),
        ("dota", "1 2 3 4 5 6 7 8 Falcon 9", "end the line with 0 or 1"),
        ("dota", "1 2 3 4 5 6 7 8 car 0.9", "line 1: expected"),
        ("yolo", "0 .5 .5 .1 .1 0.91 3", "a.txt, line 1: .* a score and an id"),
        ("yolo", "0 .5 .5 .1 .1\n0 .5 .5 .1 .1 0.91 1", "a.txt, line 2: .* a score and an id"),
        ("yolo", "0 .1 .1 .3 .1 .3 .2 .1 .2 0.91 1", "line 1: .* a score and an id"),
        ("yolo", "0 .5 .5 .1 .1 .4 .5 2 .6 .5 2", "line 1: .* more numbers"),
        ("yolo", "0 .5 .5 .1 .1 45", "not 6 fields"),
        (
            "coco",
            coco(bbox=[1, 2, 3, 4]).replace('"a.png"', '"a.png", "width": 200, "height": 160'),
            "200 x 160.*100 x 80",
        ),
        (
            "coco",
            coco(bbox=[1, 2, 3, 4]).replace('"car"}', '"car"}, {"id": 3, "name": "bus"}'),
            "id, 3: 'car' and 'bus'",
        ),
        ("voc", VOC.format(BNDBOX).replace("\n", tags("size", width=50, height=40)), "50 x 40.*100 x 80"),
        ("labelme", labelme({"points": BOX}, imageWidth=10), "10 x 80.*100 x 80"),
        ("labelme", labelme({"points": [[1, "x"]]}), "a.json, shape 1: 'x' is not a number"),
        ("cvat", cvat('<box label="car" xtl="1"/>'), "line 2: 'ytl' is missing"),
        ("tensorflow-csv", "filename,class,xmin,ymin,xmax,ymax\na.png,car,1,2,x,4", "line 2: 'x' is not a number"),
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


@pytest.mark.parametrize(
    ("line", "name", "difficult"),
    [
        ("Boeing 737 0", "Boeing 737", False),
        ("Boeing 737", "Boeing 737", False),
        ("Type 45 destroyer 1", "Type 45 destroyer", True),
        ("7 2", "7", True),
    ],
)
def test_a_dota_class_may_hold_numbers(tmp_path, line, name, difficult):
    (scene,) = load_dataset(write(tmp_path, {"labelTxt/a.txt": f"10 20 50 20 50 40 10 40 {line}"})).scenes
    assert (scene.names.tolist(), scene.difficult.tolist()) == ([name], [difficult])


def test_a_triangle_on_the_edge_is_a_polygon_among_polygons(tmp_path):
    write(tmp_path, SETS["yolo"] | {"labels/a.txt": "0 .1 .5 .5 .5 .5 1\n" + SETS["yolo-polygon"]["labels/a.txt"]})
    assert quads.areas(load_dataset(tmp_path).objects.corners) == pytest.approx([1600, 800])


def test_only_a_real_crowd_is_difficult(tmp_path):
    crowd = coco(iscrowd=1, segmentation={"counts": [820, 20, 7160], "size": [80, 100]})
    assert load_dataset(write(tmp_path, {"annotations.json": crowd})).objects.difficult.tolist() == [True]


@given(arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 9))).filter(np.any))
def test_a_mask_gives_the_rectangle_around_its_pixels(mask):
    encoded = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    found = shapely.Polygon(masks.around_coco_mask({"counts": encoded["counts"].decode(), "size": encoded["size"]}))
    rows, columns = np.nonzero(mask)
    pixels = shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1))
    assert found.buffer(1e-6).covers(pixels) and found.area == pytest.approx(pixels.oriented_envelope.area)


def png(image):
    image.save(buffer := io.BytesIO(), "png")
    return base64.b64encode(buffer.getvalue()).decode()


def test_labelme_circles_masks_and_embedded_images(tmp_path):
    shapes = (
        {"shape_type": "circle", "points": [[30, 30], [33, 34]], "difficult": True},
        {"shape_type": "mask", "points": [[10, 20], [49, 39]], "mask": png(Image.new("L", (40, 20), 1))},
    )
    dataset = load_dataset(
        write(tmp_path, {"a.json": labelme(*shapes, imageData=png(Image.new("RGB", (100, 80))))}, ())
    )
    np.testing.assert_allclose(quads.extents(dataset.objects.corners), [[25, 25, 35, 35], [10, 20, 50, 40]])
    assert dataset.objects.difficult.tolist() == [True, False] and Image.open(dataset.scenes[0].image).size == (100, 80)


def test_label_studio_takes_the_newest_annotation_that_was_submitted(tmp_path):
    (record,) = json.loads(task(PERCENT | {"rectanglelabels": ["car"]}))
    others = [{"result": [], "created_at": "2020"}, {"result": [], "created_at": "2030", "was_cancelled": True}]
    record["annotations"] = [*others, record["annotations"][0] | {"created_at": "2025"}]
    waiting = {"annotations": [], "predictions": [{"result": MINIMAL}], "data": {"image": "b.png"}}
    dataset = load_dataset(write(tmp_path, {"p.json": json.dumps([record, waiting])}, ["a.png", "b.png"]))
    assert_one_car(dataset)
    assert list(counted(dataset).values()) == [1, 1]  # the older annotation, and the image that is not labelled yet


def test_a_cvat_project_has_a_split_for_each_subset(tmp_path):
    box = '<box label="car" xtl="10" ytl="20" xbr="50" ybr="40"/>'
    images = f'<image name="a.png" subset="Train"/><image name="a.png" subset="Validation">{box}</image>'
    files = {"annotations.xml": CVAT.replace("<labels>", "<subsets>Train\nValidation</subsets><labels>").format(images)}
    write(tmp_path, files, ["images/Train/a.png", "images/Validation/a.png"])
    assert_one_car(dataset := load_dataset(tmp_path, "val"))
    assert dataset.scenes[0].image.parent.name == "Validation" and len(load_dataset(tmp_path).scenes) == 2


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"labelTxt/a.txt": "10 20 50 20 50 40 10 40 car\n110 20 150 20 150 40 110 40 car"}, "outside their image"),
        ({"labelTxt/a.txt": "10 20 50 20 50 40 10 40 car\n5 5 5 5 5 9 5 9 car"}, "no area"),
        (SETS["yolo"] | {"labels/b.txt": ""}, "no image"),
        ({"a.json": labelme({"points": BOX}, {"shape_type": "point", "points": [[1, 2]]})}, "not boxes or polygons"),
        ({"annotations.xml": SETS["cvat"]["annotations.xml"].replace("<tag", "<polyline/><tag")}, "not boxes"),
    ],
)
def test_what_is_left_out_is_counted(tmp_path, files, problem):
    assert_one_car(dataset := load_dataset(write(tmp_path, files)))
    ((about, count),) = counted(dataset).items()
    assert problem in about and count == 1


def write_photo(path, orientation):
    """Returns the extent of its white patch as stored, and as Pillow turns it."""
    photo, exif = Image.new("L", (100, 80)), Image.Exif()
    photo.paste(255, (16, 8, 48, 24))
    exif[0x0112] = orientation
    photo.save(path, exif=exif, quality=100)
    return (16, 8, 48, 24), ImageOps.exif_transpose(Image.open(path)).point(lambda value: value > 128).getbbox()


@pytest.mark.parametrize("as_stored", [True, False])
def test_labels_follow_a_photos_exif_rotation(tmp_path, as_stored):
    expected = []
    for orientation in range(1, 9):
        stored, shown = write_photo(tmp_path / f"{orientation}.jpg", orientation)
        width, height = (100, 80) if as_stored or orientation < 5 else (80, 100)
        box = tags("bndbox", **dict(zip(("xmin", "ymin", "xmax", "ymax"), stored if as_stored else shown, strict=True)))
        (tmp_path / f"{orientation}.xml").write_text(
            VOC.format(box).replace("\n", tags("size", width=width, height=height))
        )
        expected.append(shown)
    dataset = load_dataset(tmp_path)
    np.testing.assert_allclose(quads.extents(dataset.objects.corners), expected)
    assert list(counted(dataset).values()) == [7] * as_stored


def test_label_studios_coco_of_a_turned_photo_is_refused(tmp_path):
    write_photo(tmp_path / "a.jpg", 6)
    document = json.loads(coco(bbox=[1, 2, 3, 4])) | {"info": {"contributor": "Label Studio"}}
    document["images"] = [{"id": 1, "file_name": "images/a.jpg", "width": 100, "height": 80}]
    with pytest.raises(SkysiftError, match="EXIF rotation"):
        load_dataset(write(tmp_path, {"result.json": json.dumps(document)}, ()))


CASES = {  # images, and each class's count and median sides
    "site-folders/set": (3, {"0": (3, 20, 32)}),
    "classes-comment/set": (1, {"car": (1, 20, 32), "truck": (1, 20, 32)}),
    "multipart/set": (1, {"car": (2, 20, 60)}),
    "yolo-pose/set": (1, {"car": (1, 10, 32)}),
    "roboflow-neighbour/project/cars-v2": (2, {"car": (2, 20, 64)}),
    "roboflow-no-test/set": (2, {"car": (2, 20, 64)}),
    "roboflow-root-class/set": (2, {"car": (2, 20, 60)}),
    "cvat-ultralytics/set": (1, {"car": (1, 20, 64)}),
    "cvat-yolo11/set": (1, {"car": (1, 20, 32)}),
    "dota-class-digits/set": (1, {"Boeing 737": (1, 20, 60)}),
    **dict.fromkeys(
        (
            "exif-labels/set",
            "exif-labels/voc",
            "cvat-masks-crowd/set",
            "coco-two-points/set",
            "labelme-json/set",
            "shapefile/set",
        ),
        (1, {"car": (1, 20, 60)}),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_sets_as_peoples_tools_wrote_them(shared, command, case):
    figures = json.loads(command("data", "stats", shared / "cases/inputs" / case, "--json")[1])
    classes = {
        name: (row["objects"], row["median_short_side"], row["median_long_side"])
        for name, row in figures["classes"].items()
    }
    assert (figures["images"], classes, figures["difficult"]) == (*CASES[case], 0)


@pytest.mark.parametrize("delimiter", [";", "\t", ", "])
@pytest.mark.parametrize("kind", ["tensorflow-csv", "retinanet-csv"])
def test_a_table_may_come_from_any_spreadsheet(tmp_path, kind, delimiter):
    file = write_set(tmp_path, kind) / "train/_annotations.csv"
    file.write_text(file.read_text().replace(",", delimiter).replace("xmin", "XMin").replace("car", '"car"'))
    assert_one_car(load_dataset(tmp_path))


def test_utf16_is_named_as_the_cause(tmp_path):
    (write_set(tmp_path, "labelme") / "images/a.json").write_text(labelme({"points": BOX}), "utf-16")
    with pytest.raises(SkysiftError, match=r"a\.json is not UTF-8"):
        load_dataset(tmp_path)


def test_sets_whose_counts_were_right_and_whose_labels_were_not(shared, command):
    inputs = shared / "cases/inputs"
    assert load_dataset(inputs / "roboflow-neighbour/project/cars-v2").scene_names == ("new-train", "new-valid")
    for kind in ("set", "voc"):
        (scene,) = load_dataset(inputs / "exif-labels" / kind).scenes
        shown = ImageOps.exif_transpose(Image.open(scene.image)).convert("L")
        assert np.min(shown.crop(quads.extents(scene.corners)[0].tolist())) > 200  # all of it is on the white patch
    assert "a.txt, line 1" in command("data", "stats", inputs / "yolo-score-and-id/set")[2][0]
    assert re.search("320 x 200.*160 x 100", command("data", "stats", inputs / "coco-size/set")[2][0])
