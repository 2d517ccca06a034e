"""The `cuda` back end and PyTorch's own tensors. Without a card, the back end runs on CPU tensors over the shim."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from tests.backends.gpu.torch_standins import TorchOnShim
from tests.cuda import shim
from tests.cuda.standins import assert_same_boxes, detect_on_cpu

from skysift import Detector, ops
from skysift.backends.gpu.cuda import CudaBackend
from skysift.backends.protocol import Settings, Tile
from skysift.errors import BackendError, ModelError, OptionError
from skysift.imagery.synthetic import draw_scene
from skysift.models.checkpoint import load_weights
from skysift.models.fused import FusedOps
from skysift.models.reference import ReferenceBackend
from skysift.ops.native import MODULE
from skysift.zoo import catalog

MODEL = catalog.locate("vhr10")
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch has a GPU")


def test_importing_skysift_loads_neither_the_kernels_nor_torch():
    modules = "skysift, skysift.backends.gpu.pipeline, skysift.backends.gpu.cuda"
    code = f"import sys, {modules}; print(sorted({{'{MODULE}', 'torch'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.fixture
def machine(on_shim, monkeypatch):
    return TorchOnShim(monkeypatch)


def assert_finds_the_cpus_boxes(detector, model, precision):
    image = draw_scene()[96:288, 40:424]
    with Detector(model, "cpu", precision="fp32") as cpu:
        expected, found = (each.detect(image, 0.1, tile=192, overlap=96, zoom=1) for each in (cpu, detector))
    assert len(expected) >= 2
    columns = [(each.boxes, each.scores, each.class_ids) for each in (found, expected)]
    assert_same_boxes(
        *columns, **({"pixels": 0.02, "score": 1e-3} if precision == "fp32" else {"pixels": 1, "score": 0.02})
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_its_network_gives_the_cpus_boxes_from_graphs_with_fused_convolutions(machine, precision):
    replays = shim.graph_launches()
    with Detector(backend=CudaBackend(MODEL, Settings(precision), batch=1)) as detector:
        assert_finds_the_cpus_boxes(detector, MODEL, precision)
    assert shim.graph_launches() > replays and len(machine.pools) == 1
    counts = machine.operations
    assert counts["cudnn_convolution_add_relu"] and counts["cudnn_convolution_relu"] > 5 * counts["relu_"]


def test_it_does_without_graphs_and_without_cudnns_fused_kernels(machine):
    machine.refuses_capture = True
    machine.fault = lambda name: "cudnn" in name and RuntimeError("GET was unable to find an engine")
    backend = CudaBackend(MODEL, Settings("fp32"))
    with Detector(backend=backend) as detector:
        assert_finds_the_cpus_boxes(detector, MODEL, "fp32")
    assert not backend.uses_graphs


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (None, None),
        (
            RuntimeError("CUDA error: no kernel image\nFor debugging..."),
            "PyTorch failed on the GPU: CUDA error: no kernel image)",
        ),
        (torch.OutOfMemoryError(), "too little free memory"),
    ],
)
def test_auto_takes_it_unless_pytorch_fails(machine, monkeypatch, fault, reason):
    monkeypatch.setattr("skysift.backends.tensorrt.engines.installed_libraries", list)
    machine.fault = lambda name: fault
    with Detector(MODEL, precision="fp32") as detector:
        assert detector.backend == ("cpu" if reason else "cuda") and (reason or "") in detector.description


@without_cuda
def test_pytorch_without_cuda_says_so(on_shim):
    with pytest.raises(BackendError, match=r"^the cuda back end needs PyTorch with CUDA[^\n]*$"):
        CudaBackend(MODEL, Settings())


def test_wrong_options(gpu):
    with pytest.raises(OptionError, match="fp16 or fp32"):
        CudaBackend(MODEL, Settings("int8"))
    with pytest.raises(ModelError, match="needs a skysift checkpoint: name its run folder"):
        CudaBackend(Path("model.onnx"), Settings())


def test_tensors_in_and_out_on_the_current_stream(on_card):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.randn(2, 64, 32, 32, device="cuda").to(memory_format=torch.channels_last).requires_grad_()
        for result, expected in zip(ops.cbam_channel_pool(x, 2, 7), FusedOps().cbam_channel_pool(x, 2, 7), strict=True):
            assert result.is_contiguous(memory_format=torch.channels_last)
            torch.testing.assert_close(result, expected)
        boxes, scores = torch.rand(5000, 5, device="cuda") * 60, torch.rand(5000, device="cuda")
        class_ids = torch.randint(3, (5000,), device="cuda")
        kept = ops.nms(boxes, scores, class_ids, 0.3)
        assert kept.is_cuda and kept.tolist() == ops.nms(boxes.cpu(), scores.cpu(), class_ids.cpu(), 0.3).tolist()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.15), ("fp32", 0.05)])  # cuDNN may use TF32
def test_heads_match_the_reference_and_graphs_replay_them(on_card, precision, tolerance):
    scene, reference = draw_scene(), ReferenceBackend(*load_weights(MODEL))
    tiles = [np.ascontiguousarray(scene[:256, left : left + 320]) for left in range(0, 600, 100)]
    with closing(CudaBackend(MODEL, Settings(precision), batch=1)) as backend:
        expected = []
        for tile in tiles:
            heads = backend.heads(tile)
            for head, exact in zip(heads, reference.heads(tile), strict=True):
                np.testing.assert_allclose(head, exact, rtol=0.01, atol=tolerance)
            expected.append(detect_on_cpu(heads, backend.manifest, 0.05, 0.3))
        with ThreadPoolExecutor(3) as pool:
            for results in pool.map(lambda _: list(backend.run(map(Tile.whole, tiles), 0.05, 0.3)), range(3)):
                for found, boxes in zip(results, expected, strict=True):
                    assert_same_boxes(found, boxes)
