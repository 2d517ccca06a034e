"""The papers' presets. benchmarks/presets.py is the long form, at full size and on real images."""

import math
from importlib.util import find_spec

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from skysift import Detector, SkysiftError, ops
from skysift.cli.train import _setting
from skysift.core.boxes import to_corners
from skysift.core.manifest import Manifest
from skysift.datasets import load_dataset
from skysift.evaluation import Rules, evaluate
from skysift.export.checked import Exporter
from skysift.models.heads import AnchorHead
from skysift.models.network import Network
from skysift.models.reference import ReferenceBackend
from skysift.training import anchor_loss, overlap
from skysift.training.loop import Job, Training
from skysift.training.mosaic import Batch
from skysift.training.presets import PRESETS
from skysift.training.processes import ProcessGroup
from skysift.zoo import catalog

SMALL = {"width": 1 / 16, "side": 128, "batch_size": 4, "scales": (0.9, 1.1)}


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def test_sizes_are_the_published_ones():
    with torch.device("meta"):
        yolo, tiny, resnet = (Network(PRESETS[f"yolov3{name}"].network, 80) for name in ("", "-tiny", "-resnet34"))
    assert (count(yolo), count(tiny)) == (61_949_149, 8_852_366)
    assert count(resnet.backbone) == 21_797_672 - (512 * 1000 + 1000)  # ResNet-34 without its classifier


def test_the_second_papers_anchors_go_to_levels_by_size():
    network = PRESETS["yolov3-uav"].network
    assert network.anchors_at(4) == [(10, 18), (8, 30), (15, 35)]
    assert network.anchors_at(16) == [(33, 60), (45, 88), (57, 130)]
    assert PRESETS["yolov3-uav"].but(blocks=3).network.depths == (0, 1, 3, 3, 3, 3)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_trains_every_weight_and_detects(name, toy_set, tmp_path):
    data = load_dataset(toy_set(count=1))
    training = Training(Job([data], PRESETS[name].but(**SMALL), tmp_path, steps=1), ProcessGroup(None))
    training.run()
    assert all(weight.grad.isfinite().all() for weight in training.learner.network.parameters())
    heads = ReferenceBackend(training.learner.average, training.manifest).heads(np.zeros((64, 96, 3), np.uint8))
    assert [head.shape for head in heads] == [(64 // s, 96 // s, 7 + 2) for s in training.manifest.strides]


@pytest.mark.parametrize("name", ["yolov3-aux-cbam-asff", "yolov3-uav"])
def test_each_papers_final_model_learns_exports_and_builds(name, toy_set, tmp_path, command):
    preset = PRESETS[name].but(**SMALL, blocks=1, neck_depth=0, optimizer="muon", learning_rate=0.02)
    data = load_dataset(toy_set())
    Training(Job([data], preset, tmp_path, steps=300), ProcessGroup(None)).run()
    Exporter(tmp_path).write_float(tmp_path / catalog.FLOAT_FILE)
    with Detector(tmp_path, "cpu") as detector:
        assert evaluate(detector, data, Rules(task=preset.network.task)).map50 > 0.8
        assert preset.network.oriented == detector.detect(data.scenes[0].image, 0.1).boxes[:, 4].any()
    if find_spec("tensorrt_rtx"):
        assert command("build", tmp_path, "--gpu", "rtx2080ti", "-o", tmp_path / "engines")[0] == 0


@given(st.floats(-7, 7), st.sampled_from([1.0, 1.02, 1.1, 1.3, 4.0, 0.2]), st.booleans())
def test_a_perfect_anchor_output_decodes_to_its_box(angle, aspect, oriented):
    """Through the cross-entropy's own target, across the wrap-around and for near-square boxes."""
    config = PRESETS["yolov3-uav"].but(width=1 / 8, oriented=oriented).network
    head, (anchor_w, anchor_h) = AnchorHead(8, 8, config, 1), config.anchors_at(8)[1]
    box = torch.tensor([[2.0, 6.0, 30 * aspect, 30.0, angle]])
    wanted = anchor_loss.as_predicted(box, oriented)
    sizes = torch.log(wanted[0, 2:4] / torch.tensor([anchor_w, anchor_h]))
    bins = anchor_loss.angle_targets(wanted)[0].clamp(min=1e-30).log()[: 18 * oriented]
    raw = torch.cat([torch.tensor([0.25, 0.75]).logit(), sizes, torch.tensor([0.8]).logit(), bins, torch.zeros(1)])
    code = head.coded(raw.expand(1, 1, 3, -1))[:, :, 1].contiguous().numpy()
    boxes, scores, _ = ops.decode([code], Manifest(("a",), (8,), ((head.anchor_sides[1],) * 2,)), 0.1)
    outline = shapely.Polygon(to_corners(box)[0])
    expected, found = outline if oriented else outline.envelope, shapely.Polygon(to_corners(boxes)[0])
    assert shapely.intersection(found, expected, grid_size=1e-6).area / max(found.area, expected.area) > 0.99
    assert scores == pytest.approx([0.8 * 0.5], abs=1e-5)


def test_one_anchor_answers_for_an_object_and_ignored_ground_is_not_taught():
    config = PRESETS["yolov3"].network
    heads = [torch.full((2, 64 // s, 64 // s, 3, 6), -3.0, requires_grad=True) for s in (8, 16, 32)]
    ignored = torch.zeros(2, 8, 8, 1, dtype=torch.bool)
    ignored[0, :4] = True
    objects = torch.tensor([[40.0, 20, 60, 44, 0]]), *torch.zeros(2, 1), torch.tensor([0]), torch.tensor([1])
    sum(
        anchor_loss.anchor_loss(heads, Batch(torch.zeros(2, 64, 64, 3), ignored, *objects), config, "giou").values()
    ).backward()
    raised = [(head.grad[..., 4] < 0).nonzero().tolist() for head in heads]
    assert raised == [[], [[1, 1, 2, 1]], []]  # image 1, row 1, column 2, the anchor of 62 x 45
    assert not heads[0].grad[0, :4].any() and (heads[0].grad[0, 4:, ..., 4] > 0).all()


@given(st.integers(0, 2**32 - 1), st.floats(-4, 4))
def test_giou_and_its_gradient_are_the_textbooks_however_both_boxes_are_turned(seed, turn):
    a, b = torch.tensor(np.random.default_rng(seed).uniform((0, 0, 4, 4), (30, 30, 40, 40), (2, 20, 4)))
    a.requires_grad_()
    lows, highs = (torch.stack([x[:, :2] + sign * x[:, 2:] / 2 for x in (a, b)]) for sign in (-1, 1))
    shared, hull = F.relu(highs.amin(0) - lows.amax(0)).prod(1), (highs.amax(0) - lows.amin(0)).prod(1)
    union = a[:, 2:].prod(1) + b[:, 2:].prod(1) - shared
    expected = 1 - shared / union + (hull - union) / hull
    rotation = a.new_tensor([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
    turned = (torch.cat([x[:, :2] @ rotation, x[:, 2:], torch.full_like(x[:, :1], turn)], 1) for x in (a, b))
    ours = overlap.overlap_loss(*turned, "giou")
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), a)[0] for loss in (ours, expected)))


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("box-loss = giou", "box_loss", "giou"),
        ("block=two-way", "block", "two-way"),
        ("oriented=True", "oriented", True),
        ("learning_rate=1e-3", "learning_rate", 0.001),
        ("auxiliary_strides=", "auxiliary_strides", ()),
        ("auxiliary_strides=32", "auxiliary_strides", (32,)),
        ("anchors=(8,9),(20,30),[40,50]", "anchors", ((8, 9), (20, 30), (40, 50))),
        ("emphasis=[(storage-tank,2)]", "emphasis", (("storage-tank", 2),)),
    ],
)
def test_settings_are_read_as_typed(text, name, value):
    preset = PRESETS["yolov3"].but(**dict([_setting(text)]))
    assert (vars(preset.network) | vars(preset.recipe))[name] == value


@pytest.mark.parametrize(
    "text",
    [
        "colour=red",
        "box_loss=ciou",
        "side=100",
        "blocks=5",
        "width=0",
        "oriented=false",
        "oriented=1",
        "scales=2,1",
        "scales=1",
        "depths=1,2",
        "side",
        "learning_rate=-1",
        "head_strides=4,8,16",
        "auxiliary_strides=8,32",
        "anchors=(1,2),(3,4)",
        "cbam_window=64",
        "score=2",
        "side=((",
    ],
)
def test_an_impossible_setting_is_refused(text):
    with pytest.raises(SkysiftError):
        PRESETS["fast"].but(**dict([_setting(text)]))


def test_a_run_resumes_with_its_own_recipe(toy_set, tmp_path):
    data, preset = [load_dataset(toy_set(count=1))], PRESETS["yolov3-tiny"].but(**SMALL)
    Training(Job(data, preset, tmp_path, steps=1), ProcessGroup(None)).run()
    resumed = Training(Job(data, PRESETS["fast"], tmp_path, steps=2, resume=True), ProcessGroup(None))
    resumed.run()
    assert resumed.progress.recipe == preset.recipe and resumed.learner.steps == 2
