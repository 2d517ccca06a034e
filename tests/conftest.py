import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

from skysift import Detector
from skysift.cli import main
from skysift.core.telemetry import import_openvino
from skysift.imagery.synthetic import draw_scene

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import ONNX Runtime directly, as a reference
import_openvino()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared is not here")
    return folder


@pytest.fixture(scope="session")
def scene():
    pixels = draw_scene()
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def detector():
    with Detector("vhr10", backend="cpu") as detector:
        yield detector


@pytest.fixture(scope="session")
def toy_set(tmp_path_factory):
    """Makes DOTA-layout sets of red `bar`s and blue `slab`s on grey noise. Only `labelled` classes get labels."""

    def make(seed=0, count=6, labelled=("bar", "slab")):
        rng, root = np.random.default_rng(seed), tmp_path_factory.mktemp("toy")
        (root / "images").mkdir()
        (root / "labelTxt").mkdir()
        for number in range(count):
            image, lines = rng.integers(60, 120, (192, 192, 3), np.uint8), []
            for index, centre in enumerate([(48, 48), (144, 48), (48, 144), (144, 144)]):
                name, size, colour = [("bar", (50, 16), (230, 40, 40)), ("slab", (44, 30), (40, 60, 230))][index % 2]
                corners = cv2.boxPoints((tuple(centre + rng.uniform(-12, 12, 2)), size, rng.uniform(0, 180)))
                cv2.fillConvexPoly(image, np.rint((corners - 0.5) * 16).astype(np.int32), colour, shift=4)
                if name in labelled:
                    lines.append(" ".join(f"{value:.2f}" for value in corners.ravel()) + f" {name} 0\n")
            cv2.imwrite(str(root / "images" / f"{number}.png"), image[..., ::-1])
            (root / "labelTxt" / f"{number}.txt").write_text("".join(lines))
        return root

    return make


@pytest.fixture
def command(capfd):
    """Runs the command line in this process. Returns its exit status, stdout and the lines of stderr."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return status, out, err.splitlines()

    return run
