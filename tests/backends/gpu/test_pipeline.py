"""The device pipeline over the shim's kernels and lazy streams, with ONNX Runtime as the network."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from itertools import tee

import numpy as np
import pytest
from tests.cuda import shim
from tests.cuda.standins import HostRunner, assert_same_boxes, detect_on_cpu, onnx_runner

from skysift import Detector
from skysift.backends.cpu.backend import CpuBackend
from skysift.backends.gpu import batches
from skysift.backends.gpu import pipeline as pipeline_module
from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import DevicePipeline
from skysift.backends.protocol import Settings, Tile
from skysift.core.manifest import Manifest
from skysift.errors import BackendError, ModelError, OptionError
from skysift.imagery.synthetic import draw_scene
from skysift.ops import detection
from skysift.ops.native import cuda
from skysift.zoo import catalog, onnx_model

pytestmark = pytest.mark.usefixtures("on_shim")
MANIFEST = Manifest(("a", "b"), (16, 32), ((20, 20), (40, 40)), tile=96, padding=114)
RULE = 0.7, 0.3


def sampling_network(images):
    """Heads that are made of the pixels themselves, so that each tile has its own boxes."""
    samples = [
        images[:, ::stride].reshape(len(images), -1, images.shape[2] // stride, stride * 3) for stride in (16, 32)
    ]
    return [sample[..., :9] / np.float32(64) - 2 for sample in samples]


def tiles_of(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [Tile.whole(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in shapes]


def assert_right(results, tiles, rule=RULE):
    results = list(results)
    assert any(len(found.scores) for found in results)
    for found, tile in zip(results, tiles, strict=True):
        missing = np.subtract(tile.shape, tile.pixels.shape[:2])
        pixels = np.pad(tile.pixels, [(0, missing[0]), (0, missing[1]), (0, 0)], constant_values=MANIFEST.padding)
        assert_same_boxes(found, detect_on_cpu([head[0] for head in sampling_network(pixels[None])], MANIFEST, *rule))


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
        manifest = Manifest(("a", "b"), strides, anchors, tile=64, nms_metric=metric)
        with closing(DevicePipeline(Driver(), HostRunner(network, manifest))) as pipeline:
            for found, tile in zip(pipeline.run(tiles, 0.8, 0.1), tiles, strict=True):
                heads = [head[0] for head in network(tile.pixels[None])]
                assert_same_boxes(found, detect_on_cpu(heads, manifest, 0.8, 0.1))
        counts.add(len(found.scores))
    assert len(counts) == 2
    assert onnx_model.output_names(manifest)[2:5] == ["head4_2", "head8", "head8_1"]


def test_no_tiles(pipeline):
    assert list(pipeline.run([], *RULE)) == []


def test_a_repeated_shape_is_replayed_whatever_the_thresholds(pipeline, runner):
    for seed, rule in enumerate([RULE, (0.0, 1.0), (0.5, 0.05)]):
        tiles = tiles_of(*[(64, 64)] * 9, seed=seed)
        assert_right(pipeline.run(tiles, *rule), tiles, rule)
    assert runner.enqueued == 2  # one run and the capture, for nine batches


def test_a_refused_capture_leaves_plain_launches_with_float16_heads():
    runner, tiles = HostRunner(sampling_network, MANIFEST, "float16"), tiles_of(*[(64, 64)] * 4, (32, 32))
    runner.refuses_capture = True
    with closing(DevicePipeline(Driver(), runner, batch=1)) as pipeline:
        assert_right(pipeline.run(tiles, *RULE), tiles)
    assert runner.enqueued == 5 + 1 and not pipeline.uses_graphs


@pytest.mark.parametrize("threads", [1, 3])
def test_views_of_any_stride_are_cut_and_padded(runner, monkeypatch, threads):
    monkeypatch.setattr(batches, "BYTES_PER_COPY_THREAD", 1)
    image = tiles_of((200, 300))[0].pixels
    views = image[7:71, 9:105], image[-5:, -90:], image[:50, :1], image[::-4, ::4, ::-1], image[:64, :96].copy("F")
    tiles = [Tile(view, (64, 96)) for view in views]
    with closing(DevicePipeline(Driver(), runner, threads=threads)) as pipeline:
        assert_right(pipeline.run(tiles, *RULE), tiles)


def test_batches_are_padded_to_few_sizes_and_shrink_for_large_tiles(runner):
    with closing(DevicePipeline(Driver(), runner, batch=7)) as pipeline:
        for tiles in *(tiles_of(*[(64, 64)] * count) for count in range(1, 8)), tiles_of(*[(160, 160)] * 3, (320, 320)):
            assert_right(pipeline.run(tiles, *RULE), tiles)
        shapes = [shape[:2] for shape in runner.bound[1:]]
    assert shapes == [(1, 64), (2, 64), (4, 64), (7, 64), (2, 160), (1, 160), (1, 320)]


def test_shapes_share_their_memory_and_the_oldest_plans_go(pipeline, runner, monkeypatch):
    monkeypatch.setattr(pipeline_module, "MAX_PLANS", 5)
    shapes = [(32 * rows, 32 * columns) for rows in (2, 1, 3) for columns in (1, 4, 2, 3)]
    tiles = tiles_of(*[shape for index, shape in enumerate(shapes) for _ in range(1 + index % 4)])
    list(pipeline.run(tiles_of(*[(32, 32)] * 6), *RULE))
    before = shim.allocations_made()
    assert_right(pipeline.run(tiles, *RULE), tiles)
    assert len(runner.bound) == 5 and shim.allocations_made() == before


def test_a_second_pass_over_real_images_only_replays_graphs(shared, monkeypatch):
    """The network's boxes are the CPU's, so that the pipeline asks for the windows that it would on a card."""
    images = sorted((shared / "data/vhr10/val").rglob("*.jpg"))
    with closing(CpuBackend(catalog.locate("vhr10"), Settings())) as cpu:
        runner, batch_count = HostRunner(None, cpu.manifest), 0
        runner.bind = lambda images, heads: nullcontext(lambda stream: setattr(runner, "enqueued", runner.enqueued + 1))
        remembered = {}

        def boxes_of(tile, *rule):
            key = tile.shape, tile.pixels[::16, ::16].tobytes()
            return remembered.setdefault(key, remembered.get(key) or next(cpu.run([tile], *rule)))

        def no_detection(decoder, images, min_score, nms, found, summaries, stream):
            nonlocal batch_count
            batch_count += 1
            ctypes.memset(summaries, 0, images * detection.SUMMARY.itemsize)

        class Pipeline(DevicePipeline):
            name = description = "shim"

            def run(self, tiles, *rule):
                ours, theirs = tee(tiles)
                return (boxes_of(next(theirs), *rule) for _ in super().run(ours, *rule))

        monkeypatch.setattr(detection.HeadDecoder, "enqueue", no_detection)
        with Detector(backend=Pipeline(Driver(), runner)) as detector:
            list(detector.stream(images))
            batch_count, enqueued, replays, made = 0, runner.enqueued, shim.graph_launches(), shim.allocations_made()
            assert sum(map(len, detector.stream(images))) > len(images)
    assert shim.graph_launches() - replays >= 0.95 * batch_count > 0
    assert shim.allocations_made() == made and enqueued / 2 <= 24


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
        for head, expected in zip(pipeline.heads(tile.pixels), sampling_network(tile.pixels[None]), strict=True):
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
