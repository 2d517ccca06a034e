"""The `tensorrt` back end: an engine on the device pipeline, with no PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import ENQUEUING, DevicePipeline
from skysift.backends.gpu.verify import verify
from skysift.backends.protocol import Tile
from skysift.backends.tensorrt.library import Library
from skysift.backends.tensorrt.runner import EngineRunner
from skysift.backends.tensorrt.stored import Engine
from skysift.core.candidates import Candidates
from skysift.errors import OptionError


class TensorRtBackend(DevicePipeline):
    """Opening one compares it with the CPU's result that the engine carries."""

    name = "tensorrt"

    def __init__(self, library: Library, engine: Engine, driver: Driver) -> None:
        precision, self._max_tile = engine.manifest.precision, engine.recipe.max_tile
        self.description = f"{precision} on {driver.gpu}, by {library.name} {library.version}"
        if engine.plugins:
            self.description += " with skysift's plugins"
        with ENQUEUING, driver.current():
            self._engine_runner = EngineRunner(library, engine, driver)
        super().__init__(driver, self._engine_runner, engine.recipe.batch)
        self.manifest = replace(self.manifest, tile=min(self.manifest.tile, self._max_tile))  # second looks use it too
        try:
            verify(self, engine.probe, precision)
        except BaseException:
            self.close()
            raise

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        return super().run(map(self._fitting, tiles), min_score, nms)

    def close(self) -> None:
        super().close()
        with ENQUEUING, self._driver.current():
            self._engine_runner.close()

    def _fitting(self, tile: Tile) -> Tile:
        if max(tile.shape) > self._max_tile:
            raise OptionError(f"this engine takes tiles of up to {self._max_tile} px; its recipe's max_tile sets that")
        return tile
