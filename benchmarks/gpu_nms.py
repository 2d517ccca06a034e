"""A stage of gpu.py: NMS as a Python caller sees it, against torchvision's, which has only upright boxes and IoU."""

import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from timer import time_side_by_side
from torch import Tensor

from skysift import ops

CLASSES, BOXES_PER_OBJECT, THRESHOLD, CALLS = 10, 8, 0.45, 20
MOST_FOR_TORCHVISION = 100_000  # its mask has a bit for each pair


def candidates(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes, scores and class ids as a detector gives them: a cluster around each object of a 1024 px tile."""
    objects = torch.rand(count // BOXES_PER_OBJECT, 5) * torch.tensor([1024, 1024, 50, 30, 3.14])
    objects[:, 2:4] += 12
    objects[:, :2] *= max(count / 20_000, 1) ** 0.5  # more come from a larger scene
    owners = torch.randint(len(objects), (count,))
    boxes = objects[owners] + (torch.rand(count, 5) - 0.5) * torch.tensor([8, 8, 6, 6, 0.2])
    return boxes, torch.rand(count), owners % CLASSES


def repeated(function: Callable[[], object]) -> None:
    for _ in range(CALLS):
        function()
    torch.cuda.synchronize()


def measure(count: int, upright: bool) -> dict[str, object]:
    boxes, scores, class_ids = candidates(count)
    boxes[:, 4] *= not upright
    metric = "iou" if upright else "diou"
    expected = ops.nms(boxes, scores, class_ids, THRESHOLD, metric).tolist()
    boxes, scores, class_ids = boxes.cuda(), scores.cuda(), class_ids.cuda()
    contenders = {"skysift": partial(ops.nms, boxes, scores, class_ids, THRESHOLD, metric)}
    assert contenders["skysift"]().tolist() == expected, f"NMS of {count} boxes differs from the CPU's"
    result: dict[str, object] = {"boxes": count, "upright": upright, "metric": metric, "kept": len(expected)}
    if upright and count <= MOST_FOR_TORCHVISION and find_spec("torchvision"):
        from torchvision.ops import batched_nms, box_convert

        corners = box_convert(boxes[:, :4], "cxcywh", "xyxy")
        contenders["torchvision"] = partial(batched_nms, corners, scores, class_ids, THRESHOLD)
        # It works in float32, so a few decisions may differ.
        result["kept_by_only_one"] = len(set(contenders["torchvision"]().tolist()) ^ set(expected))
    times = time_side_by_side({name: partial(repeated, function) for name, function in contenders.items()})
    return {**result, "microseconds": {name: round(each["median"] / CALLS * 1e6, 1) for name, each in times.items()}}


def main() -> None:
    torch.manual_seed(0)
    for count in 1000, 5000, 20_000, 1_000_000:
        for upright in True, False:
            print(json.dumps(measure(count, upright)), flush=True)


if __name__ == "__main__":
    main()
