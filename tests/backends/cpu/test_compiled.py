import numpy as np
import pytest

from skysift import Detector
from skysift.backends.cpu import compiled


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/skysift/cpu"


def found_in(image):
    with Detector("vhr10", "cpu") as detector:
        found = detector.detect(image, 0.05)
    return np.column_stack([found.boxes, found.scores])


@pytest.mark.parametrize("width", [512, 640])
def test_a_stored_network_gives_the_same_boxes_and_a_damaged_one_is_replaced(cache, scene, monkeypatch, width):
    first = found_in(scene[:512, :width])
    (stored,) = cache.iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(compiled.Compiler, "_compile_anew")
        assert len(first) and np.array_equal(found_in(scene[:512, :width]), first)
    stored.write_bytes(damaged := stored.read_bytes()[:100_000] + bytes(100_000) + stored.read_bytes()[200_000:])
    assert np.array_equal(found_in(scene[:512, :width]), first) and stored.read_bytes() != damaged


def test_the_cache_keeps_to_its_size(cache, scene):
    cache.mkdir(parents=True)
    with (cache / "old").open("wb") as old:
        old.truncate(compiled.CACHE_BYTES)
    found_in(scene[:256, :256])
    assert [path.name == "old" for path in cache.iterdir()] == [False]


def test_no_cache_is_needed(cache, scene):
    cache.parent.parent.write_text("a file is in the way")
    assert len(found_in(scene[:512, :512]))
