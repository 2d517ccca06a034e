import json
import os
import subprocess
import sys

import pytest

from skysift import Detector
from skysift.zoo import catalog

NINE_CLASSES = "baseball-diamond,basketball-court,bridge,ground-track-field,harbor,plane,ship,storage-tank,tennis-court"


@pytest.mark.parametrize("name", ["aerial", "drone-thermal", "vhr10"])
def test_each_shipped_model_is_under_15_mb(name):
    assert sum(path.stat().st_size for path in catalog.locate(name).iterdir()) < 15e6


@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [("aerial", "vhr10", 0.731), ("vhr10", "vhr10", 0.9), ("drone-thermal", "hit-uav", 0.827)],
)
def test_int8_accuracy_on_real_images(shared, tmp_path, name, data, expected, instructions):
    """Without VNNI, sums of 8-bit products can saturate."""
    folder, options = shared / "data" / data / "val", ["--backend", "cpu", "--precision", "int8", "--json"]
    if name == "aerial":  # its planes follow their fuselages, and it finds cars that this set leaves out
        (tmp_path / "labelTxt").mkdir()
        (tmp_path / "images").symlink_to(folder / "images")
        for file in (*(folder / "labelTxt").iterdir(), *(shared / "data/vhr10-planes/val").glob("*.txt")):
            (tmp_path / "labelTxt" / file.name).write_bytes(file.read_bytes())
        folder, options = tmp_path, [*options, "--classes", NINE_CLASSES]
    command = [sys.executable, "-m", "skysift", "eval", folder, "--model", name, *options]
    printed = subprocess.check_output(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": instructions})
    assert json.loads(printed)["map50"] == pytest.approx(expected, abs=0.015)


def test_the_default_model_finds_the_cars_of_a_drone_orthomosaic(shared):
    """It holds about a hundred, and is in no training set."""
    with Detector(backend="cpu") as default:
        assert 70 < default.detect(shared / "data/geotiff/cars-rgb-epsg3395.tif").counts()["vehicle"] < 120
