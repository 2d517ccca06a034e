"""Quantising a network of Ultralytics' kind. The reference is ONNX Runtime on the float model."""

import os
import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from tests.zoo.yolo_graphs import Builder

from skysift.core.manifest import Manifest
from skysift.export import int8
from skysift.zoo import catalog, onnx_model

RUN_ON_CPU = """
import sys, pathlib, numpy
from skysift.backends.cpu.backend import CpuBackend
from skysift.backends.protocol import Settings
folder = pathlib.Path(sys.argv[1])
backend = CpuBackend(folder / "int8.onnx", Settings(threads=1))
numpy.save(folder / "heads.npy", [backend.heads(image)[0] for image in numpy.load(folder / "images.npy")])
"""


def split_network():
    """A block of SiLU convolutions that splits its channels, works on half of them, and joins all the parts."""
    op = Builder(np.float32)

    def silu(x, channels, inputs, stride=1):
        y = op.conv(x, channels, inputs, stride)
        return op("Mul", y, op("Sigmoid", y))

    # Activations reach about 10, as in a trained network. With small ones, OpenVINO runs the block in floating point.
    pixels = op("Mul", op("Transpose", op("Cast", "images", to=TensorProto.FLOAT), perm=[0, 3, 1, 2]), 8 / 255)
    left, right = op("Split", silu(silu(pixels, 32, 3, 4), 32, 32, 2), [16, 16], axis=1, outputs=2)
    joined = op("Concat", left, right, op("Add", right, silu(silu(right, 8, 16), 16, 8)), axis=1)
    op.nodes.append(helper.make_node("Transpose", [op.conv(silu(joined, 32, 48), 8, 32)], ["head8"], perm=[0, 2, 3, 1]))
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", "height", "width", 3])
    head = helper.make_tensor_value_info("head8", TensorProto.FLOAT, ["batch", None, None, 8])
    graph = helper.make_graph(op.nodes, "split", [images], [head], op.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def smooth_images(count, seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 12, 12, 3), np.uint8)
    return np.array([cv2.resize(image, (96, 96)) for image in coarse])


def run(model, images):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"images": images})[0]


@pytest.fixture(scope="module")
def quantised():
    manifest = Manifest(("thing",), (8,), anchors=((8, 8),), tile=96, overlap=32)
    return int8.quantise(split_network(), manifest, list(smooth_images(16, 0)))


@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
def test_the_cpu_back_end_is_right_after_a_split(quantised, tmp_path, instructions):
    onnx.save(quantised, tmp_path / "int8.onnx")
    np.save(tmp_path / "images.npy", images := smooth_images(4, 1))
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions}
    subprocess.run([sys.executable, "-c", RUN_ON_CPU, tmp_path], env=environment, check=True)
    exact = run(split_network(), images)
    assert np.abs(np.load(tmp_path / "heads.npy") - exact).mean() < 0.03 * exact.std()


def test_rounded_filters_keep_to_seven_bits(quantised):
    tensors = map(onnx.numpy_helper.to_array, quantised.graph.initializer)
    filters = [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 4]
    assert len(filters) == 6 and max(np.abs(tensor.astype(int)).max() for tensor in filters) == 64


@pytest.mark.parametrize("name", ["aerial", "vhr10", "drone-thermal"])
def test_our_own_networks_keep_symmetric_ranges(name):
    model, _ = onnx_model.load(catalog.locate(name) / catalog.FLOAT_FILE)
    assert not int8.needs_asymmetric_ranges(onnx_model.inlined(model))
