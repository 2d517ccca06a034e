"""Plain PyTorch as a back end: what training validates with, and what exports are checked against."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import torch

from skysift import ops
from skysift.backends.protocol import Tile
from skysift.core.boxes import Floats, Image
from skysift.core.candidates import Candidates
from skysift.core.manifest import SIZE_MULTIPLE, Manifest
from skysift.models.network import Network


class ReferenceBackend:
    name = "reference"
    description = "fp32 in PyTorch"
    tile_step = SIZE_MULTIPLE

    def __init__(self, network: Network, manifest: Manifest) -> None:
        self._network, self.manifest = network.for_inference(), manifest
        self.max_tile = manifest.tile

    def heads(self, tile: Image) -> list[Floats]:
        images = torch.tensor(tile[None], device=next(self._network.parameters()).device)
        # Tiles come in many shapes, and training's autotuning would start again for each.
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):
            return [head[0].cpu().numpy() for head in self._network(images)]

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        for tile in tiles:
            heads = self.heads(tile.padded(self.manifest.padding))
            found = Candidates(*ops.decode(heads, self.manifest, min_score))
            yield found.take(ops.nms(*found, nms, self.manifest.nms_metric))

    def close(self) -> None:
        pass
