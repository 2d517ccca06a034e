import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyproj
import shapely
from PIL import Image

from skysift import Detections
from skysift.analysis.zones import Zones
from skysift.core.georeference import AffineGeoreference
from skysift.core.origin import Origin
from skysift.reporting import backdrop
from skysift.reporting.backdrop import Backdrop
from skysift.reporting.picture import to_frame, to_picture

UTM = pyproj.CRS(32633).to_wkt()


def found_in(pixels, transform=None, box=(100, 60, 40, 20, 0), **origin):
    georeference = transform and AffineGeoreference(UTM, transform)
    origin = Origin(pixels, pixels.shape[1], len(pixels), georeference=georeference, **origin)
    return Detections(np.array([box], float), np.ones(1), np.zeros(1, int), ("car",), origin)


def grey(height=400, width=600):
    return np.full((height, width, 3), 100, np.uint8)


def zones(*bounds):
    return Zones(Path("a.geojson"), ("north",), np.array([shapely.box(*bounds)]), None)


def test_the_scale_bar_is_as_long_as_it_says_and_needs_a_scale():
    white = np.flatnonzero(to_frame(found_in(grey(), gsd=0.5))[388].min(1) > 200)
    assert abs(np.ptp(white) - 50 / 0.5) <= 3  # 50 m is the longest round length within a fifth of 300 m
    assert (to_frame(found_in(grey()))[300:] == 100).all()


def test_zones_are_outlined():
    frame = to_frame(replace(found_in(grey()), zones=zones(300, 200, 500, 350)))
    assert frame[275, [300, 499]].min() > 200 and frame[349, 400].min() > 200 and (frame[275, 400] == 100).all()


def test_a_large_image_is_shown_only_around_its_zones(monkeypatch):
    monkeypatch.setattr(backdrop, "MAX_SIDE", 1000)
    pixels = grey(1500, 2000)
    pixels[1040:1060, 1090:1110] = 200
    found = replace(found_in(pixels, box=(1100, 1050, 40, 40, 0)), zones=zones(1000, 1000, 1200, 1100))
    drawn = np.array(Image.open(io.BytesIO(to_picture(found, ".png", colours=[(0, 0, 255)]))))
    assert drawn.shape[1] == 200 + 2 * 256
    assert (drawn[256 + 50, 256 + 100] == 200).all() and drawn[256 + 50, 256 + 80].tolist() == [0, 0, 255]


def test_boxes_lie_on_their_objects_in_a_mosaic_and_on_a_contact_sheet():
    first, second = grey(), grey()
    first[50:70, 80:120], second[50:70, 80:120] = (255, 0, 0), (0, 255, 0)
    north_up, upside_down = (0.5, 0, 500_000, 0, -0.5, 5_800_000), (-0.5, 0, 500_500, 0, 0.5, 5_799_800)
    for transforms, has_scale in [((north_up, upside_down), True), ((north_up, None), False)]:
        joined = Backdrop.of(Detections.concatenate(map(found_in, (first, second), transforms))[::-1])
        x, y = joined.corners.mean(1).astype(int).T
        assert joined.origin.image[y, x].tolist() == [[0, 255, 0], [255, 0, 0]]
        assert (joined.pixel_sides is not None) == has_scale
        assert not has_scale or abs(x[0] - x[1] - 800) <= 1


def test_a_notebook_gets_a_small_picture_or_none(tmp_path):
    found = found_in(grey(2000, 3000))
    assert Image.open(io.BytesIO(found._repr_jpeg_())).width == 1500
    assert replace(found, origin=None)._repr_jpeg_() is None
    assert replace(found, origin=replace(found.origin, image=tmp_path / "deleted.tif"))._repr_jpeg_() is None
