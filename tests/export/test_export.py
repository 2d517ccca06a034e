import numpy as np
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

from skysift import Detector, SkysiftError
from skysift.evaluation import evaluate
from skysift.export import checked
from skysift.models.checkpoint import load_weights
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
    monkeypatch.setattr(checked, "calibration_crops", lambda scenes: [np.full((64, 64, 3), 3, np.uint8)] * 2)
    with pytest.raises(checked.Int8Rejected, match="a loss of more than 1"):
        exporter.write_int8(tmp_path / "a.onnx", trained[0].datasets)
    assert not list(tmp_path.iterdir())


def test_shipped_int8_filters_keep_to_seven_bits():
    model, _ = onnx_model.load(catalog.locate("vhr10") / catalog.INT8_FILE)
    tensors = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    filters = [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 4]
    assert len(filters) > 40 and max(np.abs(tensor.astype(int)).max() for tensor in filters) <= 64


@pytest.mark.parametrize(
    ("where", "change", "passes"),
    [(np.s_[3, 3, 3:5], 1, True), (np.s_[0, :, 2], 0.1, False), (np.s_[3, 3, 3], np.nan, False)],
    ids=["one cell's direction", "one channel along an edge", "one NaN"],
)
def test_the_float_check_allows_only_stray_values(where, change, passes):
    exact = np.random.default_rng(0).normal(size=(44, 52, 17))
    ours = exact.copy()
    ours[where] += change
    assert (checked.output_error(ours, exact) <= checked.MAX_OUTPUT_ERROR) == passes
