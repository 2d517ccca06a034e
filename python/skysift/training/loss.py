"""The loss of heads with no anchors: class scores that estimate IoU, a box loss, and a term on the box code."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from skysift.core.manifest import BOX_CHANNELS
from skysift.models.coding import decode, encode
from skysift.training.assign import assign
from skysift.training.mosaic import IGNORE_STRIDE, Batch
from skysift.training.overlap import as_labelled, extents_along, overlap_loss

BOX_WEIGHT = 2.0
CODE_WEIGHT = 0.25
"""IoU says little about a near-square box's angle, and nothing while boxes are apart; the code term does."""
USUAL_ROUNDNESS = 1.2
OBLONG_LOG_ASPECT = 0.3
DISTILLATION_WEIGHT = 10.0
AXIS_WEIGHT, AXIS_MARGIN = 0.3, 0.03
"""An axial object's box is only a little longer than wide, so a term of its own teaches which way. The margin is in
units of log(w / h)."""


def taught_cells(ignored: Tensor, strides: tuple[int, ...]) -> Tensor:
    """(cells of the whole batch, classes): 1 where the absence of a label means background."""
    side = ignored.shape[1] * IGNORE_STRIDE
    centres = [torch.arange(stride // 2, side, stride, device=ignored.device) // IGNORE_STRIDE for stride in strides]
    levels = [ignored[:, at[:, None], at].flatten(1, 2) for at in centres]
    return (~torch.cat(levels, 1)).flatten(0, 1).float()


def _rows(heads: list[Tensor]) -> Tensor:
    """(cells of the whole batch, channels)."""
    return torch.cat([head.flatten(1, 2) for head in heads], 1).flatten(0, 1).float()


def distillation_loss(heads: list[Tensor], parents: list[Tensor], count: int) -> Tensor:
    """How far the last `count` classes' scores, and their boxes, have moved from those of the parent network."""
    ours, theirs = _rows(heads), _rows(parents)
    scores = theirs[:, -count:].sigmoid()
    # Logits, and not scores, are compared: the parent's faint responses to other things are what define a class
    # in images that do not show it.
    logits = F.smooth_l1_loss(ours[:, -count:], theirs[:, -count:])
    boxes = F.smooth_l1_loss(ours[:, :BOX_CHANNELS], theirs[:, :BOX_CHANNELS], reduction="none", beta=0.2).sum(1)
    return DISTILLATION_WEIGHT * logits + (boxes * scores.amax(1)).sum() / scores.amax(1).sum().clamp(min=1)


@torch.no_grad()
def _nearest_fitting_codes(codes: Tensor, labels: Tensor, slack: Tensor, cells: Tensor) -> Tensor:
    """An enclosing label has no code of its own. This is the predicted one, corrected by what the label states.

    That is the size, and the aspect along the label's own axes.
    A tight label is held to the extents of an object of the usual roundness: if any that is possible would do, most
    labels would say nothing of the direction, and it would be learnt very slowly.
    """
    boxes = decode(codes, cells)
    usual, nearest = extents_along(boxes, labels, USUAL_ROUNDNESS), as_labelled(boxes, labels, slack)[:, 2:4]
    w_error, h_error = torch.log(labels[:, 2:4] / torch.where(slack[:, None] > 1, nearest, usual)).split(1, 1)
    label_axis = torch.cat([torch.cos(2 * labels[:, 4:]), torch.sin(2 * labels[:, 4:])], 1)
    size, long_axis = codes[:, 2:3] + (w_error + h_error) / 2, codes[:, 3:5] + (w_error - h_error) * label_axis
    # Only a clearly oblong box says which way its sides run. A squarish one would hold on to any angle that it has.
    x, y = F.normalize(long_axis).split(1, 1)
    oblong = (long_axis.norm(dim=1, keepdim=True) / OBLONG_LOG_ASPECT - 1).clamp(0, 1)
    sides = torch.lerp(codes[:, 5:], torch.cat([x * x - y * y, 2 * x * y], 1), oblong)
    return torch.cat([codes[:, :2], size, long_axis, sides], 1)


def detection_loss(
    heads: list[Tensor], batch: Batch, strides: tuple[int, ...], box_loss: str = "diou"
) -> dict[str, Tensor]:
    """The weighted terms by name. Their sum is the loss."""
    outputs = _rows(heads)
    positive = assign(outputs, batch, strides)
    wanted, class_ids, slack = (column[positive.objects] for column in (batch.boxes, batch.class_ids, batch.slack))
    total = positive.quality.sum().clamp(min=len(batch.images))

    codes, logits = outputs[positive.rows, :BOX_CHANNELS], outputs[:, BOX_CHANNELS:]
    labelled = as_labelled(decode(codes, positive.cells), wanted, slack)
    nearest_codes = _nearest_fitting_codes(codes, wanted, slack, positive.cells)
    wanted_codes = torch.where(slack[:, None] > 0, nearest_codes, encode(wanted, positive.cells))
    box = (codes - wanted_codes).square().mean(1) if box_loss == "squared" else overlap_loss(labelled, wanted, box_loss)
    code = F.smooth_l1_loss(codes, wanted_codes, reduction="none", beta=0.2)[:, 2:]
    along_axis = (codes[:, 3:5] * F.normalize(wanted_codes[:, 3:5])).sum(1)
    axis = (F.softplus(-along_axis / AXIS_MARGIN) + 2 * code[:, 3:].sum(1)) * batch.is_axial[positive.objects]

    targets, weights = torch.zeros_like(logits), taught_cells(batch.ignored, strides)
    targets[positive.rows, class_ids] = positive.quality
    weights[positive.rows, class_ids] = 1.0
    return {
        "class": F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / total,
        box_loss: BOX_WEIGHT * (box * positive.quality).sum() / total,
        "code": ((CODE_WEIGHT * code.sum(1) + AXIS_WEIGHT * axis) * positive.quality).sum() / total,
    }
