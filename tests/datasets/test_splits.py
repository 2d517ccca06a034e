"""Finding a set's images and splits."""

import shutil
import zipfile
from dataclasses import replace

import pytest
from PIL import Image
from tests.datasets.exports import BNDBOX, VOC, YOLO_LINE, assert_one_car, coco, counted, write, write_set

from skysift import SkysiftError
from skysift.datasets import load_dataset, load_splits, require_disjoint
from skysift.datasets.formats import unpacking


def write_yolo(root, images, **files):
    labels = {image.replace("images/", "labels/").replace(".png", ".txt"): YOLO_LINE for image in images}
    return write(root, labels | {name.replace("_", "."): content for name, content in files.items()}, images)


def test_splits_of_a_yaml_file(tmp_path):
    config = "train: train/images\nval: val.txt\nnames: [car]"
    write_yolo(tmp_path, ["train/images/a.png", "valid/images/b.png"], data_yaml=config, val_txt="./valid/images/b.png")
    assert load_dataset(tmp_path, "train").scene_names == ("a",)
    assert load_dataset(f"{tmp_path}/data.yaml:val", "train").scene_names == ("b",)
    assert load_dataset(tmp_path).scene_names == ("a", "b")
    with pytest.raises(SkysiftError, match="no split 'train70'"):
        load_dataset(f"{tmp_path}:train70")
    Image.radial_gradient("L").save(tmp_path / "valid/images/b.png")
    shutil.copy(tmp_path / "valid/images/b.png", tmp_path / "train/images/c.png")
    with pytest.raises(SkysiftError, match="share an image"):
        load_dataset(tmp_path, "train")


@pytest.mark.parametrize(
    "config",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",  # Roboflow's zip
        "train: /content/cars-2/train/images\nval: /content/cars-2/valid/images\ntest: ../test/images",  # its download
        "train: cars-2/train/images\nval: cars-2/valid/images",
        "path: ../datasets/roboflow\ntrain: train/images\nval: valid/images\ntest: test/images",
        "path: C:\\sets\\cars\ntrain: train\\images\nvalidation: [valid/images]\ntest: # optional",
        "train: train\nval: valid\ndownload: |\n  raise SystemExit",
    ],
)
def test_a_yaml_file_finds_its_own_images_and_not_a_neighbours(tmp_path, config):
    write_yolo(tmp_path, [f"{split}/images/old.png" for split in ("train", "valid", "test")])
    root = write_yolo(tmp_path / "new", ["train/images/a.png", "valid/images/b.png"], data_yaml=f"{config}\nnc: 1")
    assert {name: part.scene_names for name, part in load_splits(root).items()} == {"train": ("a",), "val": ("b",)}
    whole = load_dataset(root)
    assert (whole.classes, len(whole.objects.corners)) == (("class_0",), 2)
    assert len(whole.notes) == ("test/images" in config)


@pytest.mark.parametrize(
    ("where", "path"), [("project", "cars"), ("datasets/configs", "datasets/cars"), ("x", "../datasets/cars")]
)
def test_a_yaml_files_path_is_read_as_ultralytics_reads_it(tmp_path, monkeypatch, where, path):
    monkeypatch.chdir(write_yolo(tmp_path, ["datasets/cars/images/val/a.png"]))
    write(tmp_path, {f"{where}/cars.yaml": f"path: {path}\ntrain: images/val\nval: images/val\nnames: [car]"}, ())
    assert_one_car(load_dataset(f"{where}/cars.yaml"))


def test_an_absent_val_split_is_not_replaced_by_train(tmp_path):
    write_yolo(tmp_path, ["train/images/a.png"], data_yaml="train: train/images\nval: valid/images\nnames: [car]")
    assert_one_car(load_dataset(tmp_path, "train"))
    with pytest.raises(SkysiftError, match="valid/images, which does not exist"):
        load_dataset(tmp_path, "val")


@pytest.mark.parametrize("pattern", ["images/{}/{}.png", "{}/images/{}.png"])
def test_sites_are_not_splits(tmp_path, pattern):
    write_yolo(tmp_path, [pattern.format(site, site) for site in ("harbour", "test_range", "training_area")])
    for split in (None, "train", "val"):
        assert len(load_dataset(tmp_path, split).scenes) == 3


@pytest.mark.parametrize("names", [("train", "val"), ("Train2017", "Validation"), ("cars-train", "cars-val")])
@pytest.mark.parametrize("pattern", ["images/{}/{}.png", "{}/images/{}.png"])
def test_a_folder_beside_the_splits_is_read_or_counted(tmp_path, pattern, names):
    write_yolo(tmp_path, [pattern.format(*pair) for pair in zip((*names, "extra"), "abc", strict=True)])
    assert sorted(load_dataset(tmp_path).scene_names) == ["a", "b", "c"]
    train = load_dataset(tmp_path, "train")
    assert train.scene_names == ("a",) and list(counted(train).values()) == [1] and "c.png" in train.notes[0]


@pytest.mark.parametrize("names", [("Train", "Val"), ("training", "valid"), ("trainval", "test")])
def test_split_lists_under_other_names(tmp_path, names):
    files = {f"Annotations/{stem}.xml": VOC.format(BNDBOX) for stem in "abc"}
    files |= {f"ImageSets/Main/{name}.txt": line for name, line in zip(names, ("a", "b.png"), strict=True)}
    splits = load_splits(write(tmp_path, files, [f"JPEGImages/{stem}.png" for stem in "abc"]))
    assert [part.scene_names for part in splits.values()] == [("a",), ("b",)]
    assert list(counted(splits["train"]).values()) == [1]


def test_an_image_is_never_taken_from_another_split(tmp_path):
    files = {f"annotations/instances_{split}.json": coco(bbox=[10, 20, 40, 20]) for split in ("train", "val")}
    write(tmp_path, files, ["train/a.png", "val/b.png"])
    with pytest.raises(SkysiftError, match="missing images"):
        load_dataset(tmp_path, "val")


def test_two_files_for_one_image_are_refused(tmp_path):
    with pytest.raises(SkysiftError, match=r"labelled twice, in .*new\.json and .*old\.json"):
        load_dataset(write(tmp_path, dict.fromkeys(("new.json", "old.json"), coco(bbox=[10, 20, 40, 20]))))


def test_links_that_loop_are_not_followed(tmp_path):
    root = write_set(tmp_path / "set", "yolo")
    for name, target in (("images/again", "."), ("images/up", ".."), ("labels/again", "."), ("images/self", "self")):
        (root / name).symlink_to(target)
    assert_one_car(load_dataset(root))


def test_a_zip_file_is_read_as_it_is(tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "cars.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        for file in write_set(tmp_path / "set", "coco-roboflow").rglob("*.*"):
            packed.write(file, file.relative_to(tmp_path))
        packed.writestr("padding", bytes(1 << 20))
    assert_one_car(first := load_dataset(archive))
    assert load_dataset(f"{archive}:train").scenes[0].image == first.scenes[0].image
    monkeypatch.setattr(unpacking, "SMALL_BYTES", 0)
    with pytest.raises(SkysiftError, match="would unpack to"):
        load_dataset(archive)
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(SkysiftError, match="cannot unpack"):
        load_dataset(archive)


def test_vedai_folds_and_shares(tmp_path):
    files = {"annotation1024.txt": "", "fold01.txt": "00000001\n00000099\n", "fold01test.txt": "00000002\n"}
    write(tmp_path, files, [f"{number:08}_{band}.png" for number in range(10) for band in ("co", "ir")])
    assert load_dataset(tmp_path, "train").scene_names == ("00000001_co",)
    assert load_dataset(f"{tmp_path}:fold01test").scene_names == ("00000002_co",)
    train, val = load_dataset(f"{tmp_path}:train70"), load_dataset(f"{tmp_path}:val30")
    assert (len(train.scenes), len(val.scenes), len({*train.scene_names, *val.scene_names})) == (7, 3, 10)


@pytest.mark.parametrize("ending", ["__1__{}___0", "_jpg.rf.{:032x}"])
def test_a_share_keeps_the_tiles_and_copies_of_a_photo_together(tmp_path, ending):
    write_yolo(tmp_path, [f"images/{photo}{ending.format(number)}.png" for photo in "ab" for number in range(5)])
    photos = [{name[0] for name in load_dataset(f"{tmp_path}:{side}50").scene_names} for side in ("train", "val")]
    assert sorted(map(sorted, photos)) == [["a"], ["b"]]


def test_shared_images_are_refused_unless_blank(toy_set):
    first, second = toy_set(0, 2), toy_set(1, 2)
    for root in (first, second):
        Image.new("RGB", (192, 192)).save(root / "images/0.png")
    require_disjoint([load_dataset(first)], load_dataset(second))
    with pytest.raises(SkysiftError, match="is in both"):
        require_disjoint([load_dataset(second), load_dataset(first)], load_dataset(first))
    shutil.copy(first / "images/1.png", second / "images/0.png")
    with pytest.raises(SkysiftError, match="is a copy of"):
        require_disjoint([load_dataset(first)], load_dataset(second))


def test_a_set_with_one_split_is_read_whole_unless_another_lacks_labels(tmp_path):
    assert_one_car(dataset := load_dataset(write_set(tmp_path, "coco-roboflow"), "val"))
    assert dataset.notes == ("it has no val split, so all of it is read",)
    with pytest.raises(SkysiftError, match="no split 'val'"):
        load_dataset(write(tmp_path, {}, ["valid/b.png"]), "val")


def test_an_image_does_not_get_the_labels_of_one_with_a_similar_name(tmp_path):
    dataset = load_dataset(write(write_yolo(tmp_path, ["images/20240101-a.png"]), {}, ["images/a.png"]))
    assert [len(scene.names) for scene in dataset.scenes] == [1, 0]


@pytest.mark.parametrize(("name", "side"), [("1", 192), ("1", 96), ("other", 192)])
def test_a_re_encoded_copy_is_refused(toy_set, name, side):
    first, second = toy_set(0, 2), toy_set(1, 1)
    Image.open(first / "images/1.png").resize((side, side)).save(second / f"images/{name}.jpg", quality=80)
    shutil.copy(first / "labelTxt/1.txt", second / f"labelTxt/{name}.txt")
    with pytest.raises(SkysiftError, match="re-encoded copy"):
        require_disjoint([load_dataset(first)], load_dataset(second))


def test_overlapping_tiles_are_refused(toy_set, command, tmp_path):
    for seed in range(2):
        command("data", "tile", toy_set(seed, 1), "-o", tmp_path / str(seed), "--tile", 128, "--overlap", 64)
    tiles, namesakes = load_dataset(tmp_path / "0"), load_dataset(tmp_path / "1")
    require_disjoint([tiles], namesakes)
    with pytest.raises(SkysiftError, match="overlaps"):
        require_disjoint([replace(tiles, scenes=tiles.scenes[:1])], replace(tiles, scenes=tiles.scenes[1:]))
