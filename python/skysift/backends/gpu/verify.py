"""The test that a GPU back end passes before it is trusted."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import numpy as np

from skysift import ops
from skysift.backends.gpu.pipeline import DevicePipeline
from skysift.backends.gpu.probe import TOLERANCE, Probe
from skysift.backends.protocol import Settings, Tile
from skysift.core.candidates import Candidates
from skysift.errors import CheckError
from skysift.imagery.synthetic import draw_scene

MATCH_IOU = 0.7
MIN_MATCHED = {"fp32": 0.9, "fp16": 0.8, "int8": 0.5}
"""Of all cells' boxes after NMS. Most are background with nearly equal scores, whose order rounding can change."""


def cpu_probe(model: Path, precision: str) -> Probe:
    """A drawn tile, and the outputs that the CPU gives for it."""
    from skysift.backends.cpu.backend import CpuBackend

    tile = np.ascontiguousarray(draw_scene()[96:288, 48:304])  # two planes
    with closing(CpuBackend(model, Settings("int8" if precision == "int8" else "fp32"))) as cpu:
        return Probe(tile, cpu.heads(tile))


def verify(pipeline: DevicePipeline, probe: Probe, precision: str) -> None:
    """Raise `CheckError` unless the network gives the CPU's outputs, and decoding and NMS give its boxes."""
    for _ in ("plain launches", "a graph"):
        heads = pipeline.heads(probe.tile)
        if not (error := probe.error(heads)) <= TOLERANCE[precision]:
            raise CheckError(f"the GPU's outputs differ from the CPU's by {error:.1%}, which is more than rounding")
        pipeline.heads(255 - probe.tile)  # so that a run that writes nothing cannot pass on the last one's outputs
    threshold = pipeline.manifest.nms
    expected = Candidates(*ops.decode(heads, pipeline.manifest, 0.0))
    expected = expected.take(ops.nms(*expected, threshold, pipeline.manifest.nms_metric))
    # Second in a batch, so that the strides between images are checked too. Another batch size can round otherwise.
    _, found = pipeline.run(map(Tile.whole, [255 - probe.tile, probe.tile]), 0.0, threshold)
    matched = (ops.iou(expected.boxes, found.boxes).max(1, initial=0) > MATCH_IOU).sum()
    if matched < MIN_MATCHED[precision] * max(len(expected.scores), len(found.scores)):
        raise CheckError("the GPU's decoding and NMS give other boxes than the CPU's")
