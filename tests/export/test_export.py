import numpy as np
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

from skysift import Detector, SkysiftError, ops
from skysift.evaluation import evaluate
from skysift.export import checked, int8
from skysift.models.checkpoint import load_weights
from skysift.models.heads import AnchorHead
from skysift.training.presets import PRESETS
from skysift.zoo import catalog, onnx_model


@pytest.fixture(scope="module")
def exporter(trained):
    return checked.Exporter(trained[0].run)


@pytest.mark.parametrize("shape", [(1, 32, 32, 3), (3, 96, 160, 3)])
def test_onnx_runtime_agrees_with_pytorch_at_any_batch_and_size(trained, exporter, tmp_path, shape):
    exporter.write_float(tmp_path / "a.onnx")
    network, manifest = load_weights(trained[0].run)
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    heads = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": images})
    for ours, expected in zip(heads, network.requires_grad_(False)(torch.from_numpy(images)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=0.03)
    assert onnx_model.load(tmp_path / "a.onnx")[1] == manifest
    assert b".py" not in (tmp_path / "a.onnx").read_bytes()[:20_000]  # no stack traces, with their paths


def test_an_export_that_differs_from_pytorch_is_not_written(exporter, tmp_path, monkeypatch):
    heads = exporter._reference.heads
    monkeypatch.setattr(exporter._reference, "heads", lambda tile: [head + 0.5 for head in heads(tile)])
    with pytest.raises(SkysiftError, match="differ from PyTorch"):
        exporter.write_float(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_int8_keeps_the_accuracy(trained, exporter, tmp_path):
    job = trained[0]
    report = exporter.write_int8(tmp_path / "a.onnx", job.datasets, job.validation, max_loss=5)
    with Detector(tmp_path / "a.onnx", backend="cpu") as detector:
        assert detector.manifest.precision == "int8"
        assert evaluate(detector, job.validation).map50 == pytest.approx(report.int8_map50)
    assert report.int8_map50 > 0.85


def test_int8_that_loses_accuracy_is_refused(trained, exporter, tmp_path, monkeypatch):
    monkeypatch.setattr(checked, "calibration_crops", lambda scenes, manifest: [np.full((64, 64, 3), 3, np.uint8)] * 2)
    with pytest.raises(checked.Int8Rejected, match="a loss of more than 1"):
        exporter.write_int8(tmp_path / "a.onnx", trained[0].datasets)
    assert not list(tmp_path.iterdir())


def test_shipped_int8_filters_keep_to_seven_bits():
    model, _ = onnx_model.load(catalog.locate("vhr10") / catalog.INT8_FILE)
    tensors = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    filters = [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 4]
    assert len(filters) > 40 and max(np.abs(tensor.astype(int)).max() for tensor in filters) <= 64


@pytest.mark.parametrize("change", [0.1, np.nan])
def test_the_float_check_allows_no_stray_value(change):
    exact = np.random.default_rng(0).normal(size=(44, 52, 17))
    ours = exact.copy()
    ours[3, 3, 3] += change
    assert checked.output_error(ours, exact) > checked.MAX_OUTPUT_ERROR


def test_rounding_does_not_turn_a_cell_that_has_no_direction():
    head = AnchorHead(8, 4, PRESETS["yolov3-uav"].network, 1)
    raw = torch.zeros(1000, len(head.anchor_sides), head.fields + 1)
    rounded = raw + 0.01 * torch.randn(raw.shape, generator=torch.Generator().manual_seed(0))
    assert (head.coded(raw) - head.coded(rounded))[..., 3:7].abs().max() < 0.03


def test_an_ultralytics_export_is_quantised_and_checked(shared, command, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "CROPS", 16)
    monkeypatch.setattr(checked, "CHECKED_SCENES", 6)
    model, data = shared / "peers/yolo26n-obb-vhr10-1024.onnx", shared / "data/vhr10"
    status, _, lines = command(
        "export", model, "--int8", data, "--val", data, "--max-loss", 10, "-o", tmp_path / "a.onnx"
    )
    assert status == 0 and "in INT8" in lines[-1]
    image = min((data / "val/images").iterdir())
    with Detector(tmp_path / "a.onnx", "cpu") as ours, Detector(model, "cpu") as exact:
        assert ours.description.startswith("cpu back end, int8") and ours.class_names == exact.class_names
        found, expected = ours.detect(image, 0.1), exact.detect(image, 0.5)
    assert len(expected) and (ops.iou(expected.boxes, found.boxes).max(1) > 0.6).all()
    assert command("export", model, "-o", tmp_path / "b.onnx")[0] == 2
