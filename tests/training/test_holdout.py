from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely

from skysift.core.boxes import to_corners
from skysift.datasets import Dataset, Label, LabelledImage
from skysift.evaluation.curves import Curve
from skysift.evaluation.matching import FALSE
from skysift.training.holdout import hold_out
from skysift.training.profiles import threshold


def dataset_of(images, objects, name="car"):
    rng = np.random.default_rng(0)
    boxes = (np.column_stack([rng.uniform(0, 900, (objects, 2)), np.full((objects, 3), 9)]) for _ in range(images))
    labels = ([Label(corners, name) for corners in to_corners(each)] for each in boxes)
    return Dataset(Path("set"), [LabelledImage.of(Path(f"{name}{n}.png"), each) for n, each in enumerate(labels)])


@pytest.mark.parametrize(("images", "objects"), [(40, 2), (8, 10), (3, 80), (1, 160)])
def test_an_eighth_is_held_out_and_never_taught(images, objects):
    (kept,), held = hold_out([dataset_of(images, objects)])
    assert len(held.objects.difficult) == images * objects / 8
    assert (~kept.objects.difficult).sum() == images * objects * 7 / 8
    for scene in held.scenes:
        for twin in (other for other in kept.scenes if other.image == scene.image):
            assert shapely.intersection(scene.region, twin.region).area == 0
            assert scene.covers(scene.corners).all() and not twin.covers(scene.corners).any()


def test_a_tiny_set_is_all_trained_on():
    dataset = dataset_of(10, 2)
    assert hold_out([dataset]) == ([dataset], None)


def test_only_sets_of_the_same_classes_share_a_slice():
    ships = dataset_of(16, 3, "ship")
    kept, held = hold_out([ships, dataset_of(16, 5)])
    assert kept[0] is ships and held.classes == ("car",)


def test_the_threshold_lies_well_between_right_and_wrong_boxes():
    scores = np.array([0.24, 0.22, 0.2, 0.06, 0.05])
    assert threshold(Curve(scores, np.array([0, 1, 2, FALSE, FALSE]), 3)) == pytest.approx(0.13)
    assert threshold(Curve(scores, np.full(5, FALSE), 3)) is None


@pytest.mark.parametrize("photos", [3, 16])
def test_copies_of_one_photo_stay_on_one_side(photos):
    dataset = dataset_of(3 * photos, 6)
    names = (f"photo{index // 3}_jpg.rf.{index:032x}.jpg" for index in range(3 * photos))
    scenes = [replace(scene, image=Path(name)) for scene, name in zip(dataset.scenes, names, strict=True)]
    (kept,), held = hold_out([replace(dataset, scenes=scenes)])
    assert len(held.scenes) == 3 * -(-photos // 8) == 3 * photos - len(kept.scenes)
    assert not set(kept.photo_names) & set(held.photo_names)
