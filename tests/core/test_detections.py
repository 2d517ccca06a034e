from pathlib import Path

import numpy as np
import pytest

from skysift import Detections
from skysift.core.origin import Origin
from skysift.errors import OptionError


def table(class_ids, names=("car", "ship", "plane"), image="a.tif"):
    boxes = np.arange(5.0 * len(class_ids)).reshape(-1, 5)
    scores = np.linspace(0.9, 0.5, len(class_ids))
    return Detections(boxes, scores, np.array(class_ids, int), names, Origin(Path(image), 100, 100))


def test_extra_columns_follow_their_rows():
    found = table([0, 1, 0]).with_columns(track_ids=[7, 8, 9], zone="north")
    assert found["car"].track_ids.tolist() == [7, 9]
    assert found[["plane", "ship"]].track_ids.tolist() == [8]
    assert found[-1].columns["zone"].tolist() == ["north"]
    assert found[::-1].track_ids.tolist() == [9, 8, 7]
    assert table([0]).track_ids is None
    assert repr(found) == "<Detections in a.tif: 2 car, 1 ship, with track_ids, zone>"


def test_mistakes_are_named():
    with pytest.raises(OptionError, match="'zone'"):
        table([0, 1]).with_columns(zone=["north"])
    with pytest.raises(OptionError, match="no class 'bus'"):
        table([0])["bus"]
    with pytest.raises(OptionError, match="only some have zone"):
        Detections.concatenate([table([0]), table([1]).with_columns(zone="north")])


def test_concatenation_matches_classes_by_name():
    both = Detections.concatenate([table([1, 2]), table([]), table([0, 1], ("ship", "tank"))])
    assert both.names == ["ship", "plane", "ship", "tank"]
    assert both.image_name == "a.tif" and not both.columns
    assert len(Detections.concatenate([])) == 0


def test_rows_of_several_images_name_their_source():
    both = Detections.concatenate([table([0]), table([1, 1], image="b.tif")])
    assert both.origin is None and both.columns["source"].tolist() == ["a.tif", "b.tif", "b.tif"]
    assert Detections.concatenate([both, table([0], image="c.tif")]).columns["source"][[0, 3]].tolist() == [
        "a.tif",
        "c.tif",
    ]


def test_concatenated_rows_remember_their_images():
    def table(name, count):
        origin = Origin(Path(name), 10, 10)
        return Detections(np.ones((count, 5)), np.arange(count) / 10, np.zeros(count, int), ("car",), origin)

    joined = Detections.concatenate(
        [Detections.concatenate([table("a", 2), table("b", 0)]), table("c", 1), table("a", 1)]
    )
    parts = joined[::-1].by_image()
    assert [(part.image_name, part.scores.tolist()) for part in parts] == [("a", [0, 0.1, 0]), ("b", []), ("c", [0])]
