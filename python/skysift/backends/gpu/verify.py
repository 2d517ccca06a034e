"""The test that a GPU back end passes before it is trusted."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import numpy as np

from skysift import ops
from skysift.backends.gpu.pipeline import DevicePipeline
from skysift.backends.protocol import Settings, Tile
from skysift.backends.tensorrt.probe import TOLERANCE, Probe
from skysift.core.candidates import Candidates
from skysift.errors import CheckError
from skysift.imagery.synthetic import draw_scene

RUNS = 3
"""The third run of a shape is the first replay of its graph."""
MIN_MATCHED = {"fp32": 0.9, "fp16": 0.8, "int8": 0.5}
"""Of all cells' boxes after NMS. Most are background with nearly equal scores, whose order rounding can change."""


def cpu_probe(model: Path, precision: str) -> Probe:
    from skysift.backends.cpu.backend import CpuBackend

    tile = np.ascontiguousarray(draw_scene()[96:288, 48:304])  # two planes
    with closing(CpuBackend(model, Settings("int8" if precision == "int8" else "fp32"))) as cpu:
        return Probe(tile, cpu.heads(tile))


def verify(pipeline: DevicePipeline, probe: Probe, precision: str) -> None:
    """Raises unless the network gives the CPU's outputs, and decoding and NMS give the CPU's boxes for them."""
    for _ in range(RUNS):
        pipeline.heads(255 - probe.tile)  # so that a run that writes nothing cannot pass on the last one's outputs
        heads = pipeline.heads(probe.tile)
        if not (error := probe.error(heads)) <= TOLERANCE[precision]:
            raise CheckError(f"the GPU's outputs differ from the CPU's by {error:.1%}, which is more than rounding")
    threshold = pipeline.manifest.nms
    expected = Candidates(*ops.decode(heads, pipeline.manifest, 0.0))
    expected = expected.take(ops.nms(*expected, threshold, pipeline.manifest.nms_metric))
    # Second in a batch, so that the strides between images are checked too. Another batch size can round otherwise.
    _, found = pipeline.run(map(Tile.whole, [255 - probe.tile, probe.tile]), 0.0, threshold)
    matched = (ops.iou(expected.boxes, found.boxes).max(1, initial=0) > 0.7).sum()
    if matched < MIN_MATCHED[precision] * max(len(expected.scores), len(found.scores)):
        raise CheckError("the GPU's decoding and NMS give other boxes than the CPU's")
