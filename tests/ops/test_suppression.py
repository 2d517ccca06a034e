"""Decoding and NMS on the device against the CPU's, and against plain PyTorch."""

import numpy as np
import pytest
import torch
from tests.cuda.standins import Foreign, assert_same_boxes, detect_on_cpu, upload

from skysift import ops
from skysift.core.manifest import Manifest
from skysift.errors import OptionError
from skysift.models import coding
from skysift.ops import DeviceArray, detection

pytestmark = pytest.mark.usefixtures("gpu")
metrics = pytest.mark.parametrize("metric", ["diou", "iou"])
MANIFEST = Manifest(("a", "b", "c"), (8, 16, 32), ((32, 32), (64, 64), (128, 128)))


def crowd(count, seed=0, upright=False, dtype="float32"):
    """Clusters of overlapping boxes, with many equal scores."""
    rng = np.random.default_rng(seed)
    objects = rng.uniform((0, 0, 8, 8, -4), (400, 400, 90, 40, 4), (count // 8 + 1, 5))
    boxes = objects[rng.integers(0, len(objects), count)] + rng.uniform(-1, 1, (count, 5)) * (8, 8, 6, 6, 0.3)
    boxes[:, 4] *= not upright
    return boxes.astype(dtype), rng.normal(size=count).round(1).astype(dtype), rng.integers(-1, 2, count)


def kept_on_device(boxes, scores, class_ids, threshold, metric="diou"):
    arrays = np.asarray(boxes, "float32"), np.asarray(scores, "float32"), np.asarray(class_ids, "int64")
    return ops.nms(*map(upload, arrays), threshold, metric).get().tolist()


def upright_nms_in_torch(boxes, scores, class_ids, threshold, metric):
    centres, sizes = torch.tensor(boxes[:, :4]).double().split(2, 1)
    low, high = centres - sizes / 2, centres + sizes / 2
    shared = (torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)).clamp(min=0).prod(2)
    overlap = shared / (sizes.prod(1)[:, None] + sizes.prod(1) - shared)
    if metric == "diou":
        diagonal = (torch.maximum(high[:, None], high) - torch.minimum(low[:, None], low)).square().sum(2)
        overlap -= (centres[:, None] - centres).square().sum(2) / diagonal
    clashes, kept = (overlap >= threshold).numpy() & (class_ids[:, None] == class_ids), []
    for index in torch.tensor(scores).argsort(descending=True, stable=True).tolist():
        if not clashes[index, kept].any():
            kept.append(index)
    return kept


@metrics
@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 256, 257, 1500])
def test_oriented_boxes(count, metric):
    boxes = crowd(count, count)
    assert kept_on_device(*boxes, 0.3, metric) == ops.nms(*boxes, 0.3, metric).tolist()


@metrics
@pytest.mark.parametrize("threshold", [1e-9, 0.45, 1.0])
def test_upright_boxes(threshold, metric):
    boxes = crowd(400, upright=True)
    assert kept_on_device(*boxes, threshold, metric) == upright_nms_in_torch(*boxes, threshold, metric)


def test_float16_strided_arrays_and_32_bit_ids():
    boxes, scores, class_ids = crowd(300, dtype="float16")
    table = upload(np.column_stack([boxes, scores])[::-1]).array[::-1]
    pointer, step = table.pointer, table.strides[0] * 2
    rows = Foreign(table, shape=(300, 5))
    column = Foreign(table, shape=(300,), strides=(step,), data=(pointer + 10, False))
    kept = ops.nms(rows, column, upload(class_ids.astype("int32")), 0.3)
    assert kept.get().tolist() == ops.nms(boxes, scores, class_ids, 0.3).tolist()


def test_images_do_not_suppress_each_other():
    boxes, scores, class_ids = crowd(600)
    image_ids = np.random.default_rng(1).choice([-1, 0, 7, 2**31 - 1], 600)
    kept = ops.batched_nms(*map(upload, (boxes, scores, class_ids, image_ids)), 0.3).get().tolist()
    assert kept == ops.batched_nms(boxes, scores, class_ids, image_ids, 0.3).tolist()
    assert len(kept) > len(ops.nms(boxes, scores, class_ids, 0.3))


def test_a_long_list_is_searched_through_several_trees():
    """Two groups of which one spans two trees, with a heap, a box over everything, and both signs of x and y."""
    boxes, scores, class_ids = crowd(34_000)
    rng = np.random.default_rng(1)
    boxes[:33_000, :2] = (rng.uniform(-3000, 3000, (1100, 2)).repeat(30, 0) + boxes[:33_000, :2] / 40).astype("f4")
    boxes[5, 2:4], class_ids = 9000, np.where(np.arange(34_000) % 100, 7, -3)
    expected = ops.nms(boxes, scores, class_ids, 0.1).tolist()
    assert kept_on_device(boxes, scores, class_ids, 0.1) == expected and 1000 < len(expected) < 10_000


def test_class_ids_use_all_64_bits():
    assert kept_on_device([[0, 0, 2, 2, 0]] * 3, [1, 1, 1], [0, 2**32, 2**32], 0.5) == [0, 1]


def test_a_chain_in_which_each_box_depends_on_the_last():
    boxes = [[3 * index, 0, 10, 10, 0] for index in range(301)]
    assert kept_on_device(boxes, [0.0, -0.0] * 150 + [0.0], [0] * 301, 0.5, "iou") == list(range(0, 301, 2))


def test_a_threshold_that_is_met_exactly_suppresses():
    half = [[2, 1, 4, 2, 0], [1, 1, 2, 2, 0]], [2, 1], [0, 0]
    for metric, overlap in ("iou", 0.5), ("diou", 0.5 - 1 / 20):
        assert kept_on_device(*half, overlap, metric) == [0]
        assert kept_on_device(*half, np.nextafter(overlap, 1), metric) == [0, 1]
    assert kept_on_device([[5000.5, 7, 31, 9, 0.7]] * 2, [1, 1], [0, 0], 1.0) == [0]


@pytest.mark.parametrize(("length", "width"), [(30, 20), (3000, 0.5), (1e-22, 1e-23), (1e22, 1e21)])
def test_overlaps_closer_to_the_threshold_than_float32_can_tell(length, width):
    rng = np.random.default_rng(0)
    for _ in range(12):
        spread = np.array([width, width, length, width, width / length]) / 4
        pair = ((length, length, length, width, rng.uniform(-4, 4)) + rng.uniform(-1, 1, (2, 5)) * spread).astype("f4")
        overlap = ops.iou(pair[:1], pair[1:]).item()
        assert kept_on_device(pair, [2, 1], [0, 0], overlap - 1e-10, "iou") == [0]
        assert kept_on_device(pair, [2, 1], [0, 0], overlap + 1e-10, "iou") == [0, 1]


def test_thin_boxes_at_a_threshold_that_many_pairs_nearly_meet():
    rng, count = np.random.default_rng(0), 300
    angle, half_length = rng.uniform(-4, 4, count), 10 ** rng.uniform(0, 3, count)
    first = np.column_stack([rng.uniform(0, 9, (count, 2)), 2 * half_length, np.ones(count), angle])
    second = first.copy()  # moved along itself by half its length: an IoU of a third, but for rounding
    second[:, :2] += half_length[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    pairs = np.vstack([first, second]).astype("float32"), np.ones(2 * count), np.tile(np.arange(count), 2)
    kept = kept_on_device(*pairs, 1 / 3 - 1e-7, "iou")
    assert kept == ops.nms(*pairs, 1 / 3 - 1e-7, "iou").tolist() and count < len(kept) < 2 * count


def test_boxes_without_area_overlap_nothing():
    assert kept_on_device([[1, 1, 0, 0, 0]] * 2 + [[1, 1, 0, 4, 1]] * 2, [1] * 4, [0] * 4, 0.1) == [0, 1, 2, 3]


@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (2, -1), (3, np.inf), (4, np.nan), (5, np.nan)])
def test_impossible_values(column, value):
    boxes, scores, class_ids = crowd(70)
    table = np.column_stack([boxes, scores])
    table[40:45, column] = value
    with pytest.raises(OptionError, match="NaN or infinity"):
        kept_on_device(table[:, :5], table[:, 5], class_ids, 0.3)


def test_wrong_arguments():
    boxes, scores, class_ids = crowd(9)
    good = [upload(array) for array in (boxes, scores, class_ids)]
    for position, bad, message in [
        (0, upload(boxes[:, :4]), r"boxes on a GPU must be .* \(9, 5\)"),
        (0, upload(boxes.astype("float64")), "float16 or float32"),
        (1, upload(scores[:8]), r"scores on a GPU must be .* \(9,\)"),
        (1, scores, "scores must be an array on a GPU"),
        (2, upload(scores), "int32 or int64"),
    ]:
        with pytest.raises(OptionError, match=message):
            ops.nms(*good[:position], bad, *good[position + 1 :], 0.3)
    with pytest.raises(OptionError, match="threshold"):
        ops.nms(*good, 0)
    with pytest.raises(OptionError, match="32 bits"):
        ops.batched_nms(*good, upload(class_ids << 40), 0.3)


def random_heads(images, height, width, dtype):
    rng, heads = np.random.default_rng(height), []
    for shape in detection.head_shapes(MANIFEST, images, height, width):
        logits = (rng.normal(-3, 2, (*shape[:3], 3)) * 4).round() / 4  # with ties between cells and between classes
        heads.append(np.concatenate([rng.normal(0, 0.5, (*shape[:3], 7)), logits], 3).astype(dtype))
    return heads


def detect_on_device(heads, min_score, nms):
    shapes = [head.shape for head in heads]
    inputs = [upload(head).array for head in heads]
    workspace = DeviceArray.contiguous(0, (detection.workspace_bytes(shapes),), "uint8").allocated()
    found = DeviceArray.contiguous(0, (len(heads[0]), detection.count_cells(shapes)), detection.DETECTION).allocated()
    summaries = DeviceArray.contiguous(0, (len(heads[0]),), detection.SUMMARY).allocated()
    decoder = detection.HeadDecoder(inputs, MANIFEST, workspace.pointer)
    decoder.enqueue(len(heads[0]), min_score, nms, found.pointer, summaries.pointer, stream=0)
    assert not summaries.get()["invalid"].any()
    return [rows[:kept] for rows, kept in zip(found.get(), summaries.get()["kept"], strict=True)]


def assert_same_as_cpu(heads, min_score, nms):
    results = detect_on_device(heads, min_score, nms)
    for image, rows in enumerate(results):
        expected = detect_on_cpu([head[image] for head in heads], MANIFEST, min_score, nms)
        assert_same_boxes((rows["box"], rows["score"], rows["class_id"]), expected)
        np.testing.assert_allclose(rows["box"], expected[0], rtol=1e-5, atol=1e-4)  # and ties are in the same order
    return results


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("height", "width"), [(32, 32), (96, 160), (128, 128)])
def test_a_batch_of_different_images(dtype, height, width):
    heads = random_heads(3, height, width, dtype)
    for head in heads:
        head[1, ..., 7:] = -20
    counts = [len(rows) for rows in assert_same_as_cpu(heads, 0.1, 0.3)]
    assert counts[0] > 0 and counts[1] == 0 and counts[2] > 0


def test_every_cell_can_be_kept_and_decodes_as_in_pytorch():
    heads = random_heads(1, 160, 224, "float32")
    (rows,) = assert_same_as_cpu(heads, 0.0, 1.0)
    codes = torch.cat([torch.tensor(head).flatten(0, 2) for head in heads])
    grids = [(np.ndindex(head.shape[1:3]), stride) for head, stride in zip(heads, MANIFEST.strides, strict=True)]
    cells = torch.tensor([((x + 0.5) * stride, (y + 0.5) * stride, stride) for grid, stride in grids for y, x in grid])
    rows = np.sort(rows, order="cell")
    assert rows["cell"].tolist() == list(range(len(cells)))
    np.testing.assert_allclose(rows["box"], coding.decode(codes[:, :7], cells), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(rows["score"], codes[:, 7:].amax(1).sigmoid(), rtol=1e-6)
    np.testing.assert_array_equal(rows["class_id"], codes[:, 7:].argmax(1))


def test_exact_scores_and_large_logits():
    heads = [np.full(shape, -60_000, "float16") for shape in detection.head_shapes(MANIFEST, 1, 32, 64)]
    for head in heads:
        head[..., :7] = 0
    heads[0][0, 0, :4, 8] = 0, -1e-3, 60_000, np.inf
    heads[0][0, 0, 2, 2:5] = 60_000  # a size that has to be clamped
    heads[0][0, 1, 0, 7:] = np.nan
    for min_score, cells in (0.5, [2, 3, 0]), (np.nextafter(np.float32(0.5), np.float32(1)), [2, 3]), (1.0, [2, 3]):
        assert assert_same_as_cpu(heads, min_score, 1.0)[0]["cell"].tolist() == cells


def test_a_batch_of_tiles_so_large_that_their_lists_count_as_long():
    heads = [np.zeros(shape, "float16") for shape in detection.head_shapes(MANIFEST, 2, 2560, 2560)]
    for head, part in zip(heads, random_heads(2, 192, 192, "float16"), strict=True):
        head[..., 7:] = -20
        head[:, -part.shape[1] :, : part.shape[2]] = part
    assert all(len(rows) > 128 for rows in assert_same_as_cpu(heads, 0.05, 0.3))


def test_wrong_heads():
    heads = random_heads(2, 32, 32, "float32")
    for wrong in heads[:2], [*heads[:2], heads[2][..., :9]], [*heads[:2], heads[2].astype("float16")]:
        with pytest.raises(OptionError, match="3 contiguous float heads"):
            detect_on_device(wrong, 0.5, 0.5)
