"""The `tensorrt` back end, its plugins and its engine cache, over the shim and the stand-ins."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from tests.cuda import shim
from tests.zoo import yolo_graphs

from skysift import Detector, SkysiftError, ops
from skysift.backends.gpu.driver import Driver
from skysift.backends.protocol import Settings
from skysift.backends.tensorrt import builder, engines, library, plugins
from skysift.backends.tensorrt.recipe import Recipe
from skysift.backends.tensorrt.stored import Engine
from skysift.errors import CheckError
from skysift.zoo import catalog

pytest.importorskip("tensorrt_rtx")
from tests.backends.tensorrt.standins import StandInPycuda, StandInTensorRt

MODEL = catalog.locate("vhr10")


@pytest.fixture
def machine(on_shim, monkeypatch, tmp_path, request):
    """A machine with a GPU and these packages. `built` counts plans, and `seconds` sets their times."""
    packages = getattr(request, "param", ["tensorrt"])
    trt, pycuda = StandInTensorRt(library.RTX in packages), StandInPycuda()
    monkeypatch.setitem(sys.modules, packages[0], trt)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace() if "pycuda" in packages else None)
    monkeypatch.setitem(sys.modules, "pycuda.driver", pycuda if "pycuda" in packages else None)
    monkeypatch.setattr(engines, "installed_libraries", lambda: packages[:1])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    state = SimpleNamespace(built=0, seconds={"plain": 2.0, "plugins": 1.0}, trt=trt, pycuda=pycuda)

    def build_plan(library, model, recipe, tile):
        state.built += 1
        return model.SerializeToString()

    def seconds(library, engine, driver):
        engines.TensorRtBackend(library, engine, driver).close()  # the check, without the timing
        return state.seconds["plugins" if engine.plugins else "plain"]

    monkeypatch.setattr(builder, "build_plan", build_plan)
    monkeypatch.setattr(engines, "_seconds", seconds)
    monkeypatch.setattr(plugins, "_creators", {})
    library.load_library.cache_clear()
    yield state
    library.load_library.cache_clear()
    assert pycuda.depth == 0


def unchecked_engine(precision="fp16", **recipe):
    return engines.build_engine(
        MODEL, precision, library.load_library("tensorrt"), Recipe(Driver().capability, **recipe), None
    )


@pytest.mark.parametrize("machine", [["tensorrt", "pycuda"]], indirect=True)
def test_an_engine_with_plugins_gives_the_cpus_boxes_from_any_thread(machine, scene):
    image, before = scene[64:320, 32:416], shim.allocations()
    with Detector("vhr10", "tensorrt") as gpu, ThreadPoolExecutor(1) as thread:
        assert "fp16" in gpu.description and "plugins" in gpu.description
        found = thread.submit(gpu.detect, image, tile=256, overlap=128).result()
    with Detector("vhr10", "cpu", precision="fp32") as cpu:
        expected = cpu.detect(image, tile=256, overlap=128)
    assert found.counts() == expected.counts() and len(found) >= 2
    assert (ops.iou(expected.boxes, found.boxes).max(1) > 0.9).all()
    assert {name.split("_")[0] for name in machine.trt.creators} == set(plugins.STEPS)
    assert shim.allocations() <= before and machine.pycuda.allocations


@pytest.mark.parametrize("machine", [["tensorrt_rtx"]], indirect=True)
def test_rtx_compiles_its_kernels_once_and_shares_one_pool_of_activations(machine, scene, tmp_path):
    compiled = []
    for start in range(3):
        machine.trt.compiled, machine.trt.activations = 0, set()
        with Detector("vhr10") as gpu:
            assert (
                "tensorrt_rtx" in gpu.description and gpu.detect(scene[96:288, 48:304], zoom=1).counts()["plane"] >= 2
            )
        compiled.append(machine.trt.compiled)
        assert len(machine.trt.activations) == 1
        if start == 1:
            next(tmp_path.rglob("*.kernels")).write_bytes(b"damaged")
    assert compiled[0] == compiled[2] > 1 and compiled[1] == 0
    assert machine.built == 1 and not machine.trt.creators


def test_an_engine_that_cannot_be_captured_runs_without_graphs(machine, scene, tmp_path):
    machine.trt.refuses_capture, replays = True, shim.graph_launches()
    unchecked_engine().save(tmp_path / "a.engine")
    with Detector(tmp_path / "a.engine") as gpu:
        assert gpu.detect(scene[96:288, 48:304], zoom=1).counts()["plane"] >= 2
    assert shim.graph_launches() == replays


def test_an_ultralytics_export_gives_the_cpus_boxes(machine, tmp_path):
    model = yolo_graphs.save(tmp_path, ending="top-k")
    image = np.random.default_rng(0).integers(0, 256, (64, 128, 3), np.uint8)
    with Detector(model, "tensorrt") as gpu, Detector(model, "cpu") as cpu:
        found, expected = (detector.detect(image, 0.0, tile=128, nms=1.0) for detector in (gpu, cpu))
    overlaps = ops.iou(expected.boxes, found.boxes)
    assert "fp16" in gpu.description and len(found) == len(expected) == 160 and overlaps.max(1).min() > 0.98
    np.testing.assert_allclose(found.scores[overlaps.argmax(1)], expected.scores, atol=0.005)


def test_only_a_model_without_self_attention_gets_windows_beyond_its_own_tile(machine, tmp_path):
    with closing(engines.open_tensorrt(yolo_graphs.save(tmp_path), Settings())) as backend:
        assert backend.max_tile == backend.manifest.tile
    unchecked_engine().save(tmp_path / "a.engine")
    with closing(engines.open_tensorrt(tmp_path / "a.engine", Settings())) as backend:
        assert backend.max_tile == 2048


def test_plugins_that_are_slower_or_wrong_are_left_out(machine, monkeypatch):
    machine.seconds["plugins"] = 2.0
    engine, has_run = engines.build_for(MODEL, None, "fp32", 0)
    assert has_run and machine.built == 2 and engine.plugins == ()
    machine.seconds["plugins"] = 1.0
    monkeypatch.setattr(ops, "asff_fuse", lambda *arguments, **options: None)
    assert engines.build_for(MODEL, None, "fp32", 0)[0].plugins == ()


def test_an_engine_that_differs_from_the_cpu_is_refused(machine, tmp_path):
    engine = unchecked_engine()
    model = onnx.load_from_string(engine.plan)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Abs"
    replace(engine, plan=model.SerializeToString()).save(tmp_path / "a.engine")
    with pytest.raises(CheckError, match="differ from the CPU's"):
        Detector(tmp_path / "a.engine")


def test_an_engine_file_from_elsewhere_is_refused_with_the_reason(machine, tmp_path, scene):
    engine = unchecked_engine(max_tile=256)
    for change, reason in (
        ({"recipe": Recipe((12, 1))}, "built for sm_121"),
        ({"version": "10.12.0"}, "built by tensorrt 10.12.0"),
    ):
        replace(engine, **change).save(tmp_path / "a.engine")
        with pytest.raises(SkysiftError, match=reason):
            Detector(tmp_path / "a.engine")
    engine.save(tmp_path / "a.engine")
    with Detector(tmp_path / "a.engine") as detector:
        assert detector.manifest.tile == 256 and detector.detect(scene[96:288, :352]).counts()["plane"] >= 2
        with pytest.raises(SkysiftError, match="tiles of up to 256"):
            detector.detect(scene, tile=512)


def test_a_cached_engine_is_used_again_unless_it_no_longer_fits(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(engines, "_seconds", lambda *arguments: 1.0)
    arguments = MODEL, None, library.load_library("tensorrt"), Driver()
    engines._cached_engine(*arguments)
    engines._cached_engine(*arguments)
    assert machine.built == 2  # with and without plugins, once
    (description,) = (tmp_path / "cache").rglob("*.json")
    for rebuilds, change in enumerate([{"version": "10.12.0"}, {"model_sha256": "other"}, {"plan_sha256": ""}], 2):
        description.write_text(json.dumps(json.loads(description.read_text()) | change))
        engines._cached_engine(*arguments)
        assert machine.built == 2 * rebuilds
    assert Engine.load(description.with_suffix("")).version == "10.3.0"


def test_auto_says_why_a_wrong_engine_is_refused_and_builds_it_only_once(machine, monkeypatch):
    monkeypatch.setattr(engines, "cpu_probe", lambda *_, probe=engines.cpu_probe: shifted(probe(MODEL, "fp32")))
    monkeypatch.setitem(sys.modules, "skysift.backends.gpu.cudnn", None)
    for _ in range(2):
        with Detector("vhr10") as detector:
            assert detector.backend == "cpu" and "differ from the CPU's" in detector.description
            assert "needs PyTorch" in detector.description
    assert machine.built == 1


def shifted(probe):
    return replace(probe, heads=[np.roll(head, 1, 1) for head in probe.heads])
