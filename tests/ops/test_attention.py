"""The ASFF and CBAM kernels against their definitions in PyTorch, which run in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.cuda.standins import Foreign, upload

from skysift import ops
from skysift.backends.gpu.driver import Driver
from skysift.errors import OptionError
from skysift.models.config import NetworkConfig
from skysift.models.fused import FusedOps
from skysift.models.network import Network
from skysift.ops.native import cuda

pytestmark = pytest.mark.usefixtures("gpu")
dtypes = pytest.mark.parametrize("dtype", ["float16", "float32"])
# The first three use 16-byte loads, with whole and ragged warps. Each of the others rules them out in its own way.
layouts = pytest.mark.parametrize(
    ("channels", "layout"),
    [
        (32, "channels_last"),
        (24, "padded"),
        (8, "channels_last"),
        (5, "padded"),
        (1, "channels_last"),
        (8, "misaligned"),
        (8, "contiguous"),
    ],
)


def noise(shape, dtype, scale=1.0):
    return (np.random.default_rng([*shape, int(scale)]).standard_normal(shape) * scale).astype(dtype)


def convert(arguments, function):
    if isinstance(arguments, list | tuple):
        return [convert(each, function) for each in arguments]
    return function(arguments) if isinstance(arguments, np.ndarray | torch.Tensor) else arguments


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_parity(name, *arguments, layout="channels_last", results=None):
    """Float16 results may be off by their own rounding and no more, which float16 accumulation would exceed."""
    expected = getattr(FusedOps(), name)(*convert(arguments, lambda array: torch.tensor(array).double()))
    if results is None:
        results = getattr(ops, name)(*convert(arguments, lambda array: upload(array, layout)))
    for result, reference in zip(as_tuple(results), as_tuple(expected), strict=True):
        values = result.get()
        assert values.shape == reference.shape
        np.testing.assert_allclose(values, reference, rtol=5e-4 if values.itemsize == 2 else 1e-5, atol=2e-6)


def pyramid(batch, channels, rows, columns, factors, dtype, scale=1.0):
    sizes = [(rows // factor, columns // factor) for factor in factors]
    sources = [np.roll(noise((batch, channels, *size), dtype), index) for index, size in enumerate(sizes)]
    return (
        sources,
        [np.roll(noise((batch, 1, *size), dtype, scale + 2), index) for index, size in enumerate(sizes)],
        factors,
    )


def gated(batch, channels, rows, columns, cell, dtype):
    gate = np.abs(noise((batch, channels, rows // cell, columns // cell), "float32", 2) / 4).astype(dtype)
    return noise((batch, channels, rows, columns), dtype), gate


@dtypes
@layouts
def test_asff(dtype, channels, layout):
    assert_parity("asff_fuse", *pyramid(3, channels, 12, 20, [1, 2, 4], dtype), layout=layout)


@pytest.mark.parametrize("factors", [[1], [1, 1, 2], [1, 1, 1], [6, 3, 2, 1]])
def test_asff_with_other_levels(factors):
    assert_parity("asff_fuse", *pyramid(2, 128, 6, 18, factors, "float16"))


@dtypes
def test_asff_with_large_logits(dtype):
    sources, logits, factors = pyramid(2, 8, 8, 8, [1, 2, 4], dtype, scale=10_000)
    logits[0][0, 0, 0] = -np.inf
    for level in logits:
        level[1, 0, 0, 0] = -60_000
    assert_parity("asff_fuse", sources, logits, factors)


@dtypes
@layouts
def test_global_pool(dtype, channels, layout):
    assert_parity("cbam_channel_pool", noise((3, channels, 13, 11), dtype) - 5, 1, 0, layout=layout)


@pytest.mark.parametrize("shape", [(1, 72, 1, 1), (2, 40, 67, 53), (1, 3, 51, 47)])
def test_global_pool_of_one_pixel_and_of_sums_beyond_float16(shape):
    assert_parity("cbam_channel_pool", noise(shape, "float16", 100) + 30_000, 1, 0)


@dtypes
@layouts
def test_window_pool(dtype, channels, layout):
    assert_parity("cbam_channel_pool", noise((2, channels, 22, 38), dtype) - 5, 2, 7, layout=layout)


@pytest.mark.parametrize(
    ("rows", "columns", "cell", "window"),
    [(32, 48, 1, 7), (1, 1, 1, 7), (2, 3, 1, 7), (9, 17, 1, 1), (15, 9, 3, 3), (35, 45, 1, 9), (35, 51, 1, 41)],
)
def test_window_pool_at_other_sizes(rows, columns, cell, window):
    x = noise((1, 8, rows, columns), "float16")
    assert_parity("cbam_channel_pool", x, cell, window)


@dtypes
@layouts
def test_spatial_pool(dtype, channels, layout):
    x, gate = gated(3, channels, 10, 14, 2, dtype)
    assert_parity("cbam_spatial_pool", x - 5, gate, 2, layout=layout)


@pytest.mark.parametrize("channels", [64, 136, 67, 1032])
def test_spatial_pool_of_many_channels(channels):
    assert_parity("cbam_spatial_pool", *gated(2, channels, 3, 7, 1, "float16"), 1)


@dtypes
@layouts
def test_gate(dtype, channels, layout):
    logits = noise((3, 1, 9, 15), dtype, 3)
    logits[0, 0, 0, :4] = 60_000, -60_000, np.inf, -np.inf
    assert_parity("cbam_gate", *gated(3, channels, 9, 15, 3, dtype), logits, 3, layout=layout)


def test_one_gate_serves_the_whole_map():
    x, gate = noise((2, 16, 5, 7), "float16"), noise((2, 16, 1, 1), "float16")
    assert_parity("cbam_spatial_pool", x, gate, 1)
    assert_parity("cbam_gate", x, gate, noise((2, 1, 5, 7), "float16"), 1)


def test_gate_in_place():
    arguments = (*gated(2, 16, 4, 6, 2, "float16"), noise((2, 1, 4, 6), "float16"), 2)
    on_device = convert(arguments, lambda array: upload(array, "channels_last"))
    assert_parity("cbam_gate", *arguments, results=ops.cbam_gate(*on_device, out=on_device[0]))


def test_an_empty_batch():
    x, gate, logits = (upload(np.empty(shape, "float16")) for shape in [(0, 8, 4, 4), (0, 8, 2, 2), (0, 1, 4, 4)])
    assert ops.asff_fuse([x], [logits], [1]).get().shape == (0, 8, 4, 4)
    assert ops.cbam_channel_pool(x)[0].get().shape == (0, 8, 1, 1)
    assert ops.cbam_channel_pool(x, 2, 7)[1].get().shape == (0, 8, 2, 2)
    assert ops.cbam_spatial_pool(x, gate, 2).get().shape == (0, 2, 4, 4)
    assert ops.cbam_gate(x, gate, logits, 2).get().shape == (0, 8, 4, 4)


@pytest.mark.parametrize("layout", ["padded", "contiguous"])
@pytest.mark.parametrize(
    ("name", "arguments", "shapes"),
    [
        ("asff_fuse", pyramid(2, 16, 4, 8, [1, 2], "float16"), [(2, 16, 4, 8)]),
        ("cbam_channel_pool", (noise((2, 16, 4, 8), "float16"), 2, 7), [(2, 16, 2, 4)] * 2),
        ("cbam_channel_pool", (noise((1, 8, 48, 48), "float16"), 1, 0), [(1, 8, 1, 1)] * 2),
        ("cbam_spatial_pool", (*gated(2, 16, 4, 8, 2, "float16"), 2), [(2, 2, 4, 8)]),
        ("cbam_gate", (*gated(2, 16, 4, 8, 2, "float16"), noise((2, 1, 4, 8), "float16"), 2), [(2, 16, 4, 8)]),
    ],
)
def test_capture_with_raw_pointers_into_given_outputs(name, arguments, shapes, layout):
    def raw(values):
        return replace(upload(values, layout).array, device=None)

    inputs, outputs = convert(arguments, raw), tuple(raw(np.zeros(shape, "float16")) for shape in shapes)
    out, driver = outputs if len(outputs) > 1 else outputs[0], Driver()
    with (
        driver.stream() as stream,
        driver.graph(lambda on: getattr(ops, name)(*inputs, out=out, stream=on), stream) as go,
    ):
        cuda.synchronize_stream(stream)
        assert not outputs[0].get().any()
        go(stream)
        cuda.synchronize_stream(stream)
    assert_parity(name, *arguments, results=outputs)


def test_work_follows_the_streams_that_arrays_name():
    arguments, driver = gated(1, 8, 4, 4, 1, "float32"), Driver()
    with driver.stream() as first, driver.stream() as second:
        ready, late = convert(arguments, upload), convert(arguments, lambda array: upload(array * 0))
        for source, target, stream in zip(ready, late, (first, second), strict=True):
            cuda.copy(target.array.pointer, source.array.pointer, source.array.nbytes, stream)
        result = ops.cbam_spatial_pool(Foreign(late[0].array, stream=first), Foreign(late[1].array, stream=second))
        assert result.__cuda_array_interface__["stream"] == first
        assert_parity("cbam_spatial_pool", *arguments, 1, results=result)


class ByKernels(FusedOps):
    """Sends each step of a network on the CPU to the device and back."""

    def __getattribute__(self, name):
        def step(*arguments):
            results = getattr(ops, name)(*convert(arguments, lambda tensor: upload(tensor.numpy(), "channels_last")))
            tensors = tuple(torch.tensor(result.get()) for result in as_tuple(results))
            return tensors if isinstance(results, tuple) else tensors[0]

        return step if name.startswith(("asff", "cbam")) else super().__getattribute__(name)


@pytest.mark.parametrize("window", [224, 0])
def test_the_whole_network(window):
    torch.manual_seed(0)
    network = Network(NetworkConfig(cbam_window=window), 3)
    images = torch.randint(0, 256, (2, 64, 96, 3), dtype=torch.uint8)
    for head, expected in zip(network.for_inference(ByKernels())(images), network.for_inference()(images), strict=True):
        torch.testing.assert_close(head, expected, rtol=1e-5, atol=1e-6)


def zeros(*shape, dtype="float16"):
    return upload(np.zeros(shape, dtype))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.cbam_channel_pool(np.zeros((1, 8, 4, 4))), "must be an array on a GPU"),
        (lambda x: ops.cbam_spatial_pool(x, torch.zeros(1, 8, 4, 4)), "gate must be an array on a GPU"),
        (lambda x: ops.cbam_channel_pool(zeros(8, 4, 4)), r"\(B, C, H, W\)"),
        (lambda x: ops.cbam_channel_pool(zeros(1, 8, 4, 4, dtype="float64")), "float16 or float32"),
        (lambda x: ops.cbam_channel_pool(zeros(1, 8, 0, 4)), "no pixels"),
        (lambda x: ops.cbam_channel_pool(x, 1, 4), "odd"),
        (lambda x: ops.cbam_channel_pool(x, 3, 7), "does not divide"),
        (lambda x: ops.cbam_channel_pool(x, 0, 7), "cell must be an integer"),
        (lambda x: ops.cbam_channel_pool(x, out=[x]), "two arrays"),
        (lambda x: ops.cbam_spatial_pool(x, zeros(1, 8, 4, 4, dtype="float32")), "gate must be float16"),
        (lambda x: ops.cbam_spatial_pool(x, zeros(1, 8, 2, 2)), r"gate must be .* \(1, 8, 4, 4\)"),
        (lambda x: ops.cbam_spatial_pool(x, x, out=x), r"out must be .* \(1, 2, 4, 4\)"),
        (lambda x: ops.cbam_spatial_pool(x, x, stream="main"), "stream must be"),
        (lambda x: ops.cbam_gate(x, x, x), "logits must be"),
        (
            lambda x: ops.cbam_gate(x, x, zeros(1, 1, 4, 4), out=Foreign(x.array, data=(x.array.pointer, True))),
            "read-only",
        ),
        (lambda x: ops.asff_fuse([x, x], [zeros(1, 1, 4, 4)], [1, 1]), "one length"),
        (lambda x: ops.asff_fuse([x] * 5, [zeros(1, 1, 4, 4)] * 5, [1] * 5), "from 1 to 4"),
        (lambda x: ops.asff_fuse([x, x], [zeros(1, 1, 4, 4)] * 2, [1, 2]), r"sources\[1\]"),
        (lambda x: ops.cbam_channel_pool(Foreign(x.array, shape=(2**24, 8, 4, 4))), "split the batch"),
        (lambda x: ops.cbam_channel_pool(Foreign(x.array, data=(x.array.pointer + 1, False))), "not aligned"),
        (lambda x: ops.cbam_channel_pool(Foreign(x.array, data=(4096, False))), "CUDA does not know"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(OptionError, match=message):
        call(zeros(1, 8, 4, 4))


def test_arrays_on_another_device():
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with Driver(1).current():
        there = zeros(1, 8, 4, 4)
    assert ops.cbam_spatial_pool(there, there).device == 1
    assert cuda.get_device() == 0
    with pytest.raises(OptionError, match="on one GPU, not on 0 and 1"):
        ops.cbam_spatial_pool(there, zeros(1, 8, 4, 4))
