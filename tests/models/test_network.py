from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skysift import SkysiftError, ops
from skysift.core.manifest import Manifest
from skysift.models import checkpoint, coding
from skysift.models.attention import Cbam
from skysift.models.network import Network
from skysift.training import overlap
from skysift.zoo import catalog

seeds = st.integers(0, 2**32 - 1)


def random_boxes(seed, count=40):
    return torch.tensor(np.random.default_rng(seed).uniform((0, 0, 4, 4, -7), (50, 50, 80, 80, 7), (count, 5)))


@pytest.mark.parametrize(
    "switches",
    [{}, {"neck": "fpn"}, {"attention": "se"}, {"auxiliary_strides": ()}, {"auxiliary_strides": (8, 16, 32)}],
)
def test_every_switch_trains_every_weight_and_folds_exactly(tiny, switches):
    torch.manual_seed(0)
    network = Network(replace(tiny.network, **switches), 3)
    images = torch.randint(0, 256, (2, 64, 96, 3), dtype=torch.uint8)
    heads = network(images)
    assert [head.shape for head in heads] == [(2, 8, 12, 10), (2, 4, 6, 10), (2, 2, 3, 10)]
    sum(head.square().sum() for head in heads).backward()
    assert all(weight.grad is not None for weight in network.parameters())
    torch.testing.assert_close(network.for_inference()(images), network.eval()(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("window", "independent"), [(224, True), (0, False)])
def test_windowed_cbam_does_not_depend_on_the_rest_of_the_tile(window, independent):
    torch.manual_seed(0)
    cbam, features = Cbam(8, stride=16, window=window).eval(), torch.rand(1, 8, 24, 24)
    alone, padded = cbam(features), cbam(torch.nn.functional.pad(features, (0, 40, 0, 40)))
    assert torch.allclose(alone[..., :12, :12], padded[..., :12, :12], atol=1e-6) == independent


@given(seeds)
def test_a_box_survives_coding_and_has_one_code(seed):
    boxes, cells = random_boxes(seed), torch.tensor([20.0, 28.0, 8.0]).expand(40, 3)
    boxes[:10, 3] = boxes[:10, 2]  # squares
    codes = coding.encode(boxes, cells)
    np.testing.assert_allclose(ops.iou(coding.decode(codes, cells), boxes).diagonal(), 1, atol=1e-9)
    swapped = boxes[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, np.pi / 2], dtype=torch.float64)
    torch.testing.assert_close(coding.encode(swapped, cells), codes)


@given(seeds, st.sampled_from([0.0, 0.3, 0.5, 0.9]))
def test_native_decoding_matches_pytorch(seed, min_score):
    head = torch.randn(5, 7, 10, generator=torch.Generator().manual_seed(seed))
    head[0, 0, 7:] = torch.tensor([0.0, -1, -1])  # scores exactly 0.5
    rows, columns = torch.meshgrid(torch.arange(5), torch.arange(7), indexing="ij")
    cells = torch.stack([(columns + 0.5) * 16, (rows + 0.5) * 16, torch.full((5, 7), 16)], -1)
    scores, class_ids = head[..., 7:].sigmoid().max(-1)
    kept = scores >= min_score
    found = ops.decode([head.numpy()], Manifest(("a", "b", "c"), (16,), ((64, 64),)), min_score)
    for ours, expected in zip(found, (coding.decode(head[..., :7], cells), scores, class_ids), strict=True):
        np.testing.assert_allclose(ours, expected[kept], rtol=1e-4, atol=1e-4)


@given(seeds)
def test_the_losss_iou_is_the_exact_one(seed):
    a, b = random_boxes(seed), random_boxes(seed + 1)
    a[:8, 4] = b[:8, 4]  # parallel edges
    np.testing.assert_allclose(overlap.iou(a.float(), b.float()), ops.iou(a, b).diagonal(), atol=1e-4)


def test_diou_has_the_right_value_and_gradient():
    a, b = torch.tensor([[0.0, 0, 2, 2, 0], [3, 4, 2, 2, 0]])
    assert overlap.distance_penalty(a, b).item() == pytest.approx(25 / (25 + 36))
    others = random_boxes(1, 6)
    assert torch.autograd.gradcheck(
        lambda boxes: overlap.iou(boxes, others) - overlap.distance_penalty(boxes, others),
        random_boxes(0, 6).requires_grad_(),
    )


def test_a_checkpoint_from_a_later_format_is_refused(tmp_path):
    network, manifest = checkpoint.load_weights(catalog.locate("vhr10"))
    checkpoint.save_weights(tmp_path / "a.safetensors", network, replace(manifest, format_version=99))
    with pytest.raises(SkysiftError, match="upgrade skysift"):
        checkpoint.load_weights(tmp_path / "a.safetensors")
