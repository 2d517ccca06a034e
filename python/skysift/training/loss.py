"""The loss of heads with no anchors: class scores that estimate IoU, a box loss, and a term on the box code."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from skysift.core.manifest import BOX_CHANNELS
from skysift.models.coding import decode, encode
from skysift.training.assign import assign
from skysift.training.mosaic import IGNORE_STRIDE, Batch
from skysift.training.overlap import overlap_loss

BOX_WEIGHT = 2.0
CODE_WEIGHT = 0.25
"""IoU says little about a near-square box's angle, and nothing while boxes are apart; the code term does."""


def taught_cells(ignored: Tensor, strides: tuple[int, ...]) -> Tensor:
    """(cells of the whole batch, classes): 1 where the absence of a label means background."""
    side = ignored.shape[1] * IGNORE_STRIDE
    centres = [torch.arange(stride // 2, side, stride, device=ignored.device) // IGNORE_STRIDE for stride in strides]
    levels = [ignored[:, at[:, None], at].flatten(1, 2) for at in centres]
    return (~torch.cat(levels, 1)).flatten(0, 1).float()


def detection_loss(
    heads: list[Tensor], batch: Batch, strides: tuple[int, ...], box_loss: str = "diou"
) -> dict[str, Tensor]:
    """The weighted terms by name. Their sum is the loss."""
    outputs = torch.cat([head.flatten(1, 2) for head in heads], 1).flatten(0, 1).float()
    positive = assign(outputs, batch.boxes, batch.class_ids, batch.image_ids, batch.images.shape[1], strides)
    wanted, class_ids = batch.boxes[positive.objects], batch.class_ids[positive.objects]
    total = positive.quality.sum().clamp(min=len(batch.images))

    codes, logits = outputs[positive.rows, :BOX_CHANNELS], outputs[:, BOX_CHANNELS:]
    wanted_codes = encode(wanted, positive.cells)
    if box_loss == "squared":
        box = (codes - wanted_codes).square().mean(1)
    else:
        box = overlap_loss(decode(codes, positive.cells), wanted, box_loss)
    code = F.smooth_l1_loss(codes, wanted_codes, reduction="none", beta=0.2)[:, 2:].sum(1)

    targets, weights = torch.zeros_like(logits), taught_cells(batch.ignored, strides)
    targets[positive.rows, class_ids] = positive.quality
    weights[positive.rows, class_ids] = 1.0
    return {
        "class": F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / total,
        box_loss: BOX_WEIGHT * (box * positive.quality).sum() / total,
        "code": CODE_WEIGHT * (code * positive.quality).sum() / total,
    }
