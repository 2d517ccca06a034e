"""Arrays for the kernels, and network runners for the shim, whose device memory is host memory."""

import ctypes
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from tests.cuda import shim

from skysift import ops
from skysift.core.manifest import METADATA_KEY, Manifest
from skysift.ops import DeviceArray
from skysift.ops.native import cuda


class Foreign:
    """Some other library's array: all that it offers is the interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}

    def get(self):
        return self.array.get()


def upload(values, layout="contiguous"):
    """A copy on the device, with NaN in any gaps. The allocation ends where the array does.

    A (B, C, H, W) map can also be "channels_last", "padded" to a multiple of 8 channels, or "misaligned".
    """
    values, skip = np.asarray(values), int(layout == "misaligned")
    if layout == "contiguous":
        array = DeviceArray.contiguous(0, values.shape, values.dtype)
    else:
        array = DeviceArray.channels_last(0, values.shape, values.dtype, 8 if layout == "padded" else 1)
    flat = np.full((skip + array.span) * values.itemsize, 0xFF, np.uint8).view(values.dtype)
    np.lib.stride_tricks.as_strided(flat[skip:], values.shape, np.multiply(array.strides, values.itemsize))[...] = (
        values
    )
    memory = DeviceArray.contiguous(0, flat.shape, flat.dtype).allocated()
    cuda.copy(memory.pointer, flat.ctypes.data, flat.nbytes, 0)
    cuda.synchronize_stream(0)
    return Foreign(replace(memory[skip:], shape=array.shape, strides=array.strides))


def as_host(array):
    """The NumPy view of a `DeviceArray` in the shim's memory."""
    memory = (ctypes.c_uint8 * array.nbytes).from_address(array.pointer)
    return np.ndarray(array.shape, array.dtype, memory, 0, np.multiply(array.strides, array.dtype.itemsize))


class HostRunner:
    """The pipeline's `Runner` for a function from a batch of images to its heads, run in its turn on a shim stream."""

    def __init__(self, network, manifest, head_dtype="float32"):
        self.network, self.manifest, self.head_dtype = network, manifest, head_dtype
        self.bound = []
        """The shapes of the bindings that are alive."""
        self.enqueued = 0
        """How often a binding was called, which replaying a graph does not do."""
        self.refuses_capture = False

    @contextmanager
    def bind(self, images, heads):
        def run():
            for head, values in zip(heads, self.network(as_host(images)), strict=True):
                as_host(head)[...] = values

        kernel = shim.HostKernel(run)

        def enqueue(stream):
            self.enqueued += 1
            kernel(stream)
            if self.refuses_capture:
                cuda.synchronize_stream(stream)

        self.bound.append(images.shape)
        try:
            yield enqueue
        finally:
            self.bound.remove(images.shape)


def onnx_runner(path, head_dtype="float32"):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    manifest = Manifest.from_json(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), path)
    return HostRunner(lambda images: session.run(None, {"images": images}), manifest, head_dtype)


def detect_on_cpu(heads, manifest, min_score, nms):
    """Boxes, scores and class ids of one image's heads."""
    found = ops.decode([head.astype(np.float32) for head in heads], manifest, min_score)
    kept = ops.nms(*found, nms, manifest.nms_metric)
    return tuple(column[kept] for column in found)


def assert_same_boxes(found, expected, pixels=1e-3, score=1e-6):
    """Two (boxes, scores, class ids) hold the same detections. Near ties may come in either order."""
    (boxes, scores, class_ids), (expected_boxes, expected_scores, expected_ids) = found, expected
    assert len(scores) == len(expected_scores)
    assert (np.diff(scores) <= 0).all()
    if len(scores):
        distances = np.abs(boxes[:, None] - expected_boxes).max(2) + 1e9 * (class_ids[:, None] != expected_ids)
        nearest = distances.argmin(1)
        assert len(set(nearest)) == len(nearest)
        np.testing.assert_allclose(boxes, expected_boxes[nearest], rtol=1e-5, atol=pixels)
        np.testing.assert_allclose(scores, expected_scores[nearest], rtol=0, atol=score)
        np.testing.assert_array_equal(class_ids, expected_ids[nearest])
