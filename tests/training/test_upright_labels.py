import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from skysift.core.boxes import to_corners
from skysift.training.overlap import as_labelled, iou

sides, angles = st.floats(5, 200), st.floats(-4, 4)


def agreement(box, label, slack=1.0):
    box, label = torch.tensor([box, label], dtype=torch.float64)
    return iou(as_labelled(box, label, torch.tensor(slack)), label).item()


@given(sides, sides, angles, angles, st.booleans())
def test_an_objects_own_box_fits_the_label_around_it_in_any_view(w, h, angle, turn, is_ellipse):
    shape = shapely.affinity.scale(shapely.Point(0, 0).buffer(0.5, 64), w, h) if is_ellipse else None
    shape = shape or shapely.Polygon(to_corners([0, 0, w, h, 0])[0])
    left, top, right, bottom = shapely.affinity.rotate(shape, angle, use_radians=True).bounds
    assert agreement([0, 0, w, h, angle + turn], [0, 0, right - left, bottom - top, turn]) > 0.995


def test_a_box_of_the_wrong_size_does_not_fit_unless_the_label_is_loose():
    assert agreement([0, 0, 20, 10, 0], [0, 0, 40, 20, 0]) == pytest.approx(0.25, abs=1e-3)
    assert agreement([0, 0, 20, 10, 0], [0, 0, 40, 20, 0], slack=2.0) == pytest.approx(1, abs=1e-3)
    assert agreement([0, 0, 80, 40, 0], [0, 0, 40, 20, 0], slack=2.0) == pytest.approx(0.25, abs=1e-3)


def test_an_oriented_label_is_compared_as_it_is():
    assert agreement([0, 0, 40, 10, np.pi / 2], [0, 0, 40, 10, 0], slack=0.0) == pytest.approx(1 / 7, abs=1e-3)
