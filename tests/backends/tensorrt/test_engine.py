"""Engines, as far as they go without a GPU: real builds for the 2080 Ti, and what goes into them."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from skysift import Detector, SkysiftError, ops
from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import DevicePipeline
from skysift.backends.gpu.probe import TOLERANCE
from skysift.backends.gpu.verify import cpu_probe
from skysift.backends.tensorrt import graph, plugins
from skysift.backends.tensorrt.recipe import RECIPES, Recipe, load_recipe
from skysift.backends.tensorrt.stored import Engine
from skysift.core.candidates import Candidates
from skysift.datasets import load_dataset
from skysift.evaluation import evaluate
from skysift.zoo import catalog, onnx_model

needs_rtx = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="tensorrt-rtx is not installed")


def has_gpu():
    try:
        return bool(Driver())
    except SkysiftError:
        return False


class EngineGraph:
    """A back end that runs, in ONNX Runtime, the very model that the builder is given."""

    name = description = "engine graph"
    max_tile, tile_step = DevicePipeline.max_tile, DevicePipeline.tile_step

    def __init__(self, precision):
        self.path = catalog.locate("vhr10") / (catalog.INT8_FILE if precision == "int8" else catalog.FLOAT_FILE)
        source, self.manifest = onnx_model.load(self.path)
        self.model = graph.prepare(source, precision, plugins=False)
        onnx.checker.check_model(self.model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)

    def heads(self, tile):
        return [head[0] for head in self._session.run(None, {"images": tile[None]})]

    def run(self, tiles, min_score, nms):
        for tile in tiles:
            found = Candidates(*ops.decode(self.heads(tile.padded(0)), self.manifest, min_score))
            yield found.take(ops.nms(*found, nms))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    program = "import sys; sys.modules['torch'] = None; from skysift.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", program, "build", "vhr10", "--gpu", "rtx2080ti", "-o", folder], check=True)
    return folder


@needs_rtx
def test_build_writes_a_plain_fp16_plan_for_sm_75_without_torch(built):
    assert sorted(path.name for path in built.iterdir()) == ["vhr10.engine", "vhr10.engine.json"]
    engine = Engine.load(built / "vhr10.engine")
    assert (engine.recipe.architecture, engine.manifest.precision) == ("sm_75", "fp16")
    assert "plane" in engine.manifest.classes
    assert engine.plan.startswith(b"vtrt") and len(engine.plan) > 4e6  # TensorRT-RTX's signature, and the weights


@needs_rtx
@pytest.mark.parametrize(("gpu", "precision"), [("rtx2080ti", "int8"), ("rtx4090", "fp32")])
def test_other_precisions_and_cards_build(command, tmp_path, gpu, precision):
    status, _, err = command("build", "vhr10", "--gpu", gpu, "--precision", precision, "-o", tmp_path)
    assert status == 0 and ("NVIDIA lists no INT8" in err[-1]) == (precision == "int8"), err
    engine = Engine.load(tmp_path / "vhr10.engine")
    assert (engine.manifest.precision, engine.recipe) == (precision, load_recipe(gpu))


@needs_rtx
@pytest.mark.skipif(has_gpu(), reason="this machine has a GPU")
def test_an_engine_for_a_jetson_must_be_built_on_it(command, tmp_path):
    status, _, (line,) = command("build", "vhr10", "--gpu", "jetson-orin", "-o", tmp_path)
    assert status == 1 and "sm_87" in line and "[tensorrt] extra" in line and not list(tmp_path.iterdir())


@needs_rtx
def test_a_plan_without_its_own_description_is_refused(built, tmp_path):
    engine = tmp_path / "a.engine"
    engine.write_bytes((built / "vhr10.engine").read_bytes()[:-1])
    with pytest.raises(SkysiftError, match=r"a\.engine\.json"):
        Engine.load(engine)
    description = json.loads((built / "vhr10.engine.json").read_text())
    (tmp_path / "a.engine.json").write_text(json.dumps(description))
    with pytest.raises(SkysiftError, match="another model's engine"):
        Engine.load(engine)


def test_a_description_of_format_version_1_opens_whole(tmp_path):
    """Version 0.1.0 wrote it, for the plan b"plan" and a plain test tile."""
    text = (Path(__file__).parent / "data/version1.engine.json").read_text()
    (tmp_path / "old.engine").write_bytes(b"plan")
    (tmp_path / "old.engine.json").write_text(text)
    Engine.load(tmp_path / "old.engine").save(tmp_path / "new.engine")
    stored = json.loads(text)
    assert stored["manifest"].pop("format_version") == 1
    for engine in Engine.load(tmp_path / "old.engine"), Engine.load(tmp_path / "new.engine"):
        assert json.loads(engine.manifest.to_json()).items() >= stored["manifest"].items()
        assert (engine.plan, engine.recipe, engine.plugins) == (b"plan", Recipe((7, 5), 4, 2048, 4096), ())
        assert [engine.library, engine.version, engine.model_sha256] == [
            stored[key] for key in ("library", "version", "model_sha256")
        ]
        assert engine.probe.tile.shape == (32, 32, 3) and (engine.probe.tile == 9).all()
        assert engine.probe.error([np.full((side, side, 17), side) for side in (4, 2, 1)]) == 0


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_engines_graph_has_no_float32_and_passes_the_probe(precision):
    backend = EngineGraph(precision)
    assert onnx.TensorProto.FLOAT not in {tensor.data_type for tensor in backend.model.graph.initializer}
    assert onnx.TensorProto.UINT8 not in {tensor.data_type for tensor in backend.model.graph.initializer}
    probe = cpu_probe(backend.path, precision)
    assert probe.error(backend.heads(probe.tile)) < TOLERANCE[precision] / 2
    assert probe.error(backend.heads(np.ascontiguousarray(probe.tile[::-1]))) > TOLERANCE[precision]


def test_fp16_is_within_three_tenths_of_a_point_of_float32(shared):
    dataset = load_dataset(shared / "data/vhr10/val")
    with Detector("vhr10", "cpu", precision="fp32") as exact:
        expected = evaluate(exact, dataset).map50
    assert evaluate(Detector(backend=EngineGraph("fp16")), dataset).map50 == pytest.approx(expected, abs=0.003)


def test_plugins_are_never_registered_with_rtx():
    with pytest.raises(SkysiftError, match="takes no plugins"):
        plugins.register(SimpleNamespace(name="tensorrt_rtx"), ["CbamGate_1"])


@pytest.mark.skipif(not find_spec("tensorrt_lean"), reason="tensorrt-lean is not installed")
def test_standard_tensorrts_registry_accepts_the_plugins():
    program = """
from skysift.backends.tensorrt import library
from skysift.backends.tensorrt import plugins
lean = library.Library("tensorrt_lean")
plugins.register(lean, ["CbamChannelPool_2_7", "AsffFuse_1_2_4"])
creator = lean.trt.get_plugin_registry().get_creator("CbamChannelPool_2_7", "1", "")
plugin = creator.create_plugin("layer", lean.trt.PluginFieldCollection([]), None).clone()
assert isinstance(plugin, lean.trt.IPluginV3) and plugin.num_outputs == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_shipped_recipe_loads():
    assert {load_recipe(path.stem).architecture for path in RECIPES.glob("*.toml")} >= {"sm_75"}


@pytest.mark.parametrize(
    "text", ["batch = 4", "compute_capability = 7.5", "compute_capability = [7, 5]\nbatch = 0", "["]
)
def test_a_bad_recipe_is_named(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(SkysiftError, match=r"mine\.toml is not a recipe"):
        load_recipe(str(tmp_path / "mine.toml"))


@pytest.mark.skipif(has_gpu(), reason="this machine has a GPU")
@pytest.mark.parametrize("line", ["demo --backend tensorrt", "demo --backend cuda", "build vhr10"])
def test_without_a_gpu_one_line_says_what_is_missing(command, line):
    status, _, err = command(*line.split())
    assert status == 1 and len(err) == 1
    assert "no NVIDIA GPU" in err[0] or "built without its CUDA kernels" in err[0]


@pytest.mark.skipif(has_gpu() or not find_spec("tensorrt_lean"), reason="needs tensorrt-lean, and no GPU")
def test_a_runtime_that_cannot_start_is_an_error_and_not_a_crash():
    program = """
import pytest
from skysift import SkysiftError
from skysift.backends.tensorrt.library import Library
lean = Library("tensorrt_lean")
with pytest.raises(SkysiftError, match="could not start"):
    lean.create(lean.trt.Runtime)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
