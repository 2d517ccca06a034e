"""Exact, differentiable IoU, GIoU and DIoU of oriented boxes, by the method of `csrc/geometry/overlap.h`."""

from __future__ import annotations

import torch
from torch import Tensor

_TINY = 1e-4  # pixels: an edge that moves less than this along an axis is parallel to the other

ROUNDEST = 3.0
"""An object reaches at least as far, in any direction, as this p-norm of its box's half axes: 1 is the box itself,
2 the ellipse in it, and planes and pointed hulls fill less than that."""


def _corners(x: Tensor, y: Tensor, w: Tensor, h: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """The x and the y of each box's corners, (..., 4) each."""
    along, across = torch.stack([-w, w, w, -w], -1) / 2, torch.stack([-h, -h, h, h], -1) / 2
    cos, sin = angle.cos()[..., None], angle.sin()[..., None]
    return x[..., None] + along * cos - across * sin, y[..., None] + along * sin + across * cos


def _span_within(start: Tensor, step: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
    """The part of t in [0, 1] for which |start + t step| <= limit."""
    step = torch.where(step.abs() < _TINY, _TINY, step)
    first, second = ((-limit - start) / step).clamp(0, 1), ((limit - start) / step).clamp(0, 1)
    return torch.minimum(first, second), torch.maximum(first, second)


def _corners_on_axes_of(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Those of `a`, with `b` upright and centred on the origin."""
    dx, dy, cos, sin = a[..., 0] - b[..., 0], a[..., 1] - b[..., 1], b[..., 4].cos(), b[..., 4].sin()
    return _corners(dx * cos + dy * sin, dy * cos - dx * sin, a[..., 2], a[..., 3], a[..., 4] - b[..., 4])


def iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU of (..., 5) boxes, pair by pair."""
    x, y = _corners_on_axes_of(a, b)
    half_w, half_h = b[..., 2:3] / 2, b[..., 3:4] / 2
    next_x, next_y = x.roll(-1, -1), y.roll(-1, -1)

    rise = next_y.clamp(-half_h, half_h) - y.clamp(-half_h, half_h)
    enter, leave = _span_within(y, next_y - y, half_h)
    x0, x1 = torch.lerp(x, next_x, enter), torch.lerp(x, next_x, leave)
    enter, leave = _span_within(x0, x1 - x0, half_w)
    x0, x1 = x0.clamp(-half_w, half_w), x1.clamp(-half_w, half_w)
    shared = (rise * torch.lerp(x1, x0, (enter + leave) / 2)).sum(-1).clamp(min=0)
    return shared / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared)


def extents_along(boxes: Tensor, labels: Tensor, roundness: float) -> Tensor:
    """(..., 2): how far an object that fits each box extends along its label's axes. See `ROUNDEST`."""
    turn = boxes[..., 4] - labels[..., 4]
    cos, sin = turn.cos().abs(), turn.sin().abs()
    w_reach, h_reach = boxes[..., 2:3] * torch.stack([cos, sin], -1), boxes[..., 3:4] * torch.stack([sin, cos], -1)
    return (w_reach**roundness + h_reach**roundness) ** (1 / roundness)


def as_labelled(boxes: Tensor, labels: Tensor, slack: Tensor) -> Tensor:
    """(..., 5) boxes in the form of their labels, so that only what a label states is compared.

    Where `slack` is 0, that is the box itself. Elsewhere the label only encloses the object. An object that fits the
    box could have a range of extents along the label's axes, and the one nearest the label is taken. Views are turned
    at random, so the only box that suits all labels is the object's own: upright labels teach orientation.
    """
    least, most = extents_along(boxes, labels, ROUNDEST), extents_along(boxes, labels, 1.0)
    sides = torch.minimum(torch.maximum(labels[..., 2:4], least), most * slack.clamp(min=1)[..., None])
    enclosing = torch.cat([boxes[..., :2], sides, labels[..., 4:].expand_as(boxes[..., 4:])], -1)
    return torch.where(slack[..., None] > 0, enclosing, boxes)


def distance_penalty(a: Tensor, b: Tensor) -> Tensor:
    """What DIoU subtracts from IoU (first paper, equation 8)."""
    (ax, ay), (bx, by) = _corners(*a.unbind(-1)), _corners(*b.unbind(-1))
    x, y = torch.cat([ax, bx], -1), torch.cat([ay, by], -1)
    diagonal = (x.amax(-1) - x.amin(-1)).square() + (y.amax(-1) - y.amin(-1)).square()
    return (a[..., :2] - b[..., :2]).square().sum(-1) / diagonal


def hull_penalty(a: Tensor, b: Tensor, overlap: Tensor) -> Tensor:
    """What GIoU subtracts from the IoU `overlap`: the empty share of the rectangle around both, on `b`'s axes."""
    corners, half = torch.stack(_corners_on_axes_of(a, b), -2), b[..., 2:4] / 2
    hull = (corners.amax(-1).maximum(half) - corners.amin(-1).minimum(-half)).prod(-1)
    return 1 - (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3]) / (1 + overlap) / hull


def overlap_loss(a: Tensor, b: Tensor, kind: str) -> Tensor:
    """1 - IoU plus the penalty of `kind`: "iou" has none, "giou" or "diou" (first paper, equations 7 and 9)."""
    overlap = iou(a, b)
    if kind == "iou":
        return 1 - overlap
    return 1 - overlap + (hull_penalty(a, b, overlap) if kind == "giou" else distance_penalty(a, b))
