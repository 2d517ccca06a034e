"""Which cells of which heads answer for each labelled object."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from skysift.core.manifest import BOX_CHANNELS
from skysift.models.coding import decode
from skysift.training.mosaic import Batch
from skysift.training.overlap import as_labelled, iou

REACH = 2
"""Candidates lie within this many cells of the object's centre."""
SIZE_RANGE = (1.5, 12.0)
"""The sqrt(w h), in strides, that a level takes. The finest level has no minimum, the coarsest no maximum."""
CELLS_PER_OBJECT = 9
SCORE_POWER, IOU_POWER = 0.5, 4.0
MARGIN = 3.0
"""Pixels added to both boxes' sides before their IoU. Without it, one pixel's error halves a small object's score."""
MIN_QUALITY = 0.1
"""So that an object which no cell yet overlaps is still learnt."""


@dataclass(frozen=True)
class Assignment:
    """The P positive cells of a batch."""

    rows: Tensor
    """(P,) indexes the batch's outputs, flattened to one row for each cell of each image."""
    cells: Tensor
    """(P, 3) centre x, centre y and stride."""
    objects: Tensor
    """(P,) indexes the batch's objects."""
    quality: Tensor
    """(P,) the score that the cell should give, 0 to 1."""


def _candidates(boxes: Tensor, images: Tensor, side: int, strides: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The K cells around each of G objects: rows (G, K), cells (G, K, 3), and which may take it (G, K)."""
    steps = torch.arange(-REACH, REACH + 1, device=boxes.device)
    offsets = torch.cartesian_prod(steps, steps)
    cx, cy, w, h, angle = boxes[:, :, None].unbind(1)
    size, cos, sin = (w * h).sqrt(), angle.cos(), angle.sin()
    first_row = images[:, None] * sum((side // stride) ** 2 for stride in strides)
    rows, cells, allowed = [], [], []
    for stride in strides:
        count = side // stride
        wanted = (boxes[:, None, :2] / stride).floor().long() + offsets
        column, row = wanted.clamp(0, count - 1).unbind(-1)
        x, y = (column + 0.5) * stride, (row + 0.5) * stride
        inside = ((x - cx) * cos + (y - cy) * sin).abs() <= w / 2
        inside &= ((y - cy) * cos - (x - cx) * sin).abs() <= h / 2
        inside |= (offsets == 0).all(-1)  # an object thinner than a cell still gets the cell of its centre
        fits = (size >= SIZE_RANGE[0] * stride) | (stride == strides[0])
        fits &= (size <= SIZE_RANGE[1] * stride) | (stride == strides[-1])
        rows.append(first_row + row * count + column)
        cells.append(torch.stack([x, y, torch.full_like(x, stride)], -1))
        allowed.append(inside & fits & ((wanted >= 0) & (wanted < count)).all(-1))
        first_row = first_row + count * count
    return torch.cat(rows, 1), torch.cat(cells, 1), torch.cat(allowed, 1)


@torch.no_grad()
def assign(outputs: Tensor, batch: Batch, strides: tuple[int, ...]) -> Assignment:
    """Give each object the nearby cells that already describe it best (task-aligned assignment).

    `outputs` is (cells of the whole batch, channels).
    """
    rows, cells, allowed = _candidates(batch.boxes, batch.image_ids, batch.images.shape[1], strides)
    objects = allowed.nonzero()[:, 0]
    labels, margin = batch.boxes[objects], outputs.new_tensor([0, 0, MARGIN, MARGIN, 0])
    boxes = as_labelled(decode(outputs[rows[allowed], :BOX_CHANNELS], cells[allowed]), labels, batch.slack[objects])
    overlap = outputs.new_zeros(rows.shape).masked_scatter_(allowed, iou(boxes + margin, labels + margin))
    score = outputs[rows, BOX_CHANNELS + batch.class_ids[:, None]].sigmoid()
    fitness = (score**SCORE_POWER * overlap**IOU_POWER + 1e-20) * allowed
    chosen = torch.zeros_like(allowed).scatter_(1, fitness.topk(CELLS_PER_OBJECT, 1).indices, True) & allowed
    # A cell that two objects want goes to the one that it overlaps more.
    best = overlap.new_zeros(len(outputs)).scatter_reduce_(0, rows[chosen], overlap[chosen], "amax")
    chosen &= overlap >= best[rows]
    # An object's fittest cell should score the best IoU that any of its cells reaches, and the others less.
    fitness, best_overlap = fitness * chosen, (overlap * chosen).amax(1, keepdim=True).clamp(min=MIN_QUALITY)
    quality = best_overlap * fitness / fitness.amax(1, keepdim=True).clamp(min=1e-30)
    return Assignment(rows[chosen], cells[chosen], chosen.nonzero()[:, 0], quality[chosen])
