"""The device pipeline over the shim's kernels and lazy streams, with ONNX Runtime as the network."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from tests.backends.gpu import shim
from tests.backends.gpu.standins import HostRunner, assert_same_boxes, detect_on_cpu, onnx_runner

from skysift import Detector
from skysift.backends.gpu import pipeline as pipeline_module
from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import MAX_PLANS, DevicePipeline
from skysift.core.manifest import Manifest
from skysift.errors import BackendError, ModelError, OptionError
from skysift.imagery.synthetic import draw_scene
from skysift.ops.native import cuda
from skysift.zoo import catalog, onnx_model

pytestmark = pytest.mark.usefixtures("on_shim")
MANIFEST = Manifest(("a", "b"), (16, 32), ((20, 20), (40, 40)))
RULE = 0.7, 0.3


def sampling_network(images):
    """Heads that are made of the pixels themselves, so that each tile has its own boxes."""
    samples = [
        images[:, ::stride].reshape(len(images), -1, images.shape[2] // stride, stride * 3) for stride in (16, 32)
    ]
    return [sample[..., :9] / np.float32(64) - 2 for sample in samples]


def tiles_of(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes]


def assert_right(results, tiles, rule=RULE):
    results = list(results)
    assert any(len(found.scores) for found in results)
    for found, tile in zip(results, tiles, strict=True):
        assert_same_boxes(found, detect_on_cpu([head[0] for head in sampling_network(tile[None])], MANIFEST, *rule))


@pytest.fixture
def runner():
    return HostRunner(sampling_network, MANIFEST)


@pytest.fixture
def pipeline(on_shim, runner):
    gc.collect()
    before = shim.allocations()
    with closing(DevicePipeline(Driver(), runner, batch=3)) as pipeline:
        yield pipeline
    assert shim.allocations() <= before and not runner.bound


def test_boxes_match_the_cpu_back_end():
    rng = np.random.default_rng(0)
    image = (draw_scene()[32:352, 32:544] * 0.95 + rng.uniform(0, 12, (320, 512, 3))).astype(np.uint8)
    pipeline = DevicePipeline(Driver(), onnx_runner(catalog.locate("vhr10") / catalog.FLOAT_FILE), batch=2)
    pipeline.name, pipeline.description = "shim", "fp32"
    options = {"tile": 192, "overlap": 64}
    with Detector("vhr10", "cpu", precision="fp32", threads=1) as cpu, Detector(backend=pipeline) as device:
        # A threshold that no score is near, whatever the weights.
        scores = cpu.detect(image, 0.0, **options).scores[15:40]
        widest = np.argmax(-np.diff(scores))
        score = float(scores[widest : widest + 2].mean())
        found, expected = (detector.detect(image, score, **options) for detector in (device, cpu))
    assert len(expected) >= 10
    columns = [(each.boxes, each.scores, each.class_ids) for each in (found, expected)]
    assert_same_boxes(*columns, pixels=0.02, score=1e-4)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 17])
def test_any_number_of_tiles(pipeline, count):
    tiles = tiles_of(*[(64, 96)] * count)
    assert_right(pipeline.run(tiles, *RULE), tiles)


def test_nine_heads_and_either_metric():
    strides, tiles = (4, 4, 4, 8, 8, 8, 16, 16, 16), tiles_of((32, 64), (32, 64))
    anchors = tuple((10 + 3 * index, 30 - index) for index in range(9))

    def network(images):
        return [np.tile(images[:, ::s, i % 3 :: s], 3) / np.float32(64) - 2 for i, s in enumerate(strides)]

    counts = set()
    for metric in "diou", "iou":
        manifest = Manifest(("a", "b"), strides, anchors, nms_metric=metric)
        with closing(DevicePipeline(Driver(), HostRunner(network, manifest))) as pipeline:
            for found, tile in zip(pipeline.run(tiles, 0.8, 0.1), tiles, strict=True):
                assert_same_boxes(found, detect_on_cpu([head[0] for head in network(tile[None])], manifest, 0.8, 0.1))
        counts.add(len(found.scores))
    assert len(counts) == 2
    assert onnx_model.output_names(manifest)[2:5] == ["head4_2", "head8", "head8_1"]


def test_no_tiles(pipeline):
    assert list(pipeline.run([], *RULE)) == []


def test_a_repeated_shape_is_replayed_whatever_the_thresholds(pipeline, runner):
    for seed, rule in enumerate([RULE, (0.0, 1.0), (0.5, 0.05)]):
        tiles = tiles_of(*[(64, 64)] * 9, seed=seed)
        assert_right(pipeline.run(tiles, *rule), tiles, rule)
    assert runner.enqueued == 3  # two runs and the capture, for nine batches


def test_without_graphs_and_with_float16_heads():
    runner, tiles = HostRunner(sampling_network, MANIFEST, "float16"), tiles_of(*[(64, 64)] * 5)
    with closing(DevicePipeline(Driver(), runner, batch=1, graphs=False)) as pipeline:
        assert_right(pipeline.run(tiles, *RULE), tiles)
    assert runner.enqueued == 5


def test_many_shapes_keep_memory_bounded(pipeline, runner):
    shapes = [(32 * rows, 32 * columns) for rows in (2, 1, 3) for columns in (1, 4, 2, 3)]
    tiles, counts = tiles_of(*[shape for index, shape in enumerate(shapes) for _ in range(1 + index % 4)]), []
    for _ in range(2):
        assert_right(pipeline.run(tiles, *RULE), tiles)
        counts.append(shim.allocations())
    assert len(runner.bound) == MAX_PLANS and counts[1] <= counts[0]


def test_large_tiles_go_in_smaller_batches(pipeline, runner, monkeypatch):
    monkeypatch.setattr(pipeline_module, "TILE_PIXELS", 64 * 64)
    tiles = tiles_of(*[(64, 96)] * 2, *[(128, 128)] * 2)
    assert_right(pipeline.run(tiles, *RULE), tiles)
    assert runner.bound == [(2, 64, 96, 3), (1, 128, 128, 3)]


def test_the_next_batch_is_on_its_way_before_results_are_read(pipeline, runner):
    tiles = iter(tiles_of(*[(32, 32)] * 20))
    next(pipeline.run(tiles, *RULE))
    assert runner.enqueued >= 2 and len(list(tiles)) == 14


def test_threads_share_one_pipeline(pipeline):
    def work(seed):
        tiles = tiles_of(*[(64, 32 + 32 * (seed % 2))] * 8, seed=seed)
        assert_right(pipeline.run(tiles, 0.1 * seed, 0.3), tiles, (0.1 * seed, 0.3))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(6)))


def test_interleaved_and_abandoned_runs(pipeline):
    first, second, third = (tiles_of(*[(64, 64)] * 10, seed=seed) for seed in range(3))
    pairs = list(zip(pipeline.run(first, *RULE), pipeline.run(second, *RULE), strict=True))
    assert_right([pair[0] for pair in pairs], first)
    assert_right([pair[1] for pair in pairs], second)
    next(pipeline.run(first, *RULE))
    assert_right(pipeline.run(third, *RULE), third)


def test_closing_ends_a_run_that_is_under_way(pipeline):
    run = pipeline.run(tiles_of(*[(64, 64)] * 12), *RULE)
    next(run)
    pipeline.close()
    with pytest.raises(BackendError, match="closed"):
        list(run)


def test_raw_heads(pipeline):
    for tile in tiles_of(*[(32, 64)] * 3):
        for head, expected in zip(pipeline.heads(tile), sampling_network(tile[None]), strict=True):
            np.testing.assert_array_equal(head, expected[0])


def test_it_works_on_after_errors(pipeline, runner):
    tiles = tiles_of(*[(64, 64)] * 7)
    with pytest.raises(OptionError, match="multiples of 32"):
        list(pipeline.run([*tiles, *tiles_of((64, 65))], *RULE))
    runner.network = lambda images: [np.where(np.arange(9) == 0, np.inf, head) for head in sampling_network(images)]
    with pytest.raises(ModelError, match="not finite"):
        list(pipeline.run(tiles, *RULE))
    runner.network = sampling_network
    assert_right(pipeline.run(tiles, *RULE), tiles)


def test_a_failed_capture_leaves_the_stream_usable():
    driver = Driver()
    with driver.stream() as stream:
        with (
            pytest.raises(BackendError, match="when stream is capturing"),
            driver.graph(cuda.synchronize_stream, stream),
        ):
            pass
        cuda.synchronize_stream(stream)


def test_the_chosen_device_is_current_only_inside(runner):
    seen = []
    runner.network = lambda images: seen.append(cuda.get_device()) or sampling_network(images)
    with closing(DevicePipeline(Driver(1), runner)) as pipeline:
        seen += [cuda.get_device() for _ in pipeline.run(tiles_of((32, 32)), *RULE)]
    assert seen == [1, 0]
    with pytest.raises(BackendError, match="no GPU 2: this machine has 2"):
        Driver(2)
