"""The `tensorrt` back end: an engine on the device pipeline, with no PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import GPU_LOCK, DevicePipeline
from skysift.backends.gpu.verify import verify
from skysift.backends.protocol import Tile
from skysift.backends.tensorrt.library import Library
from skysift.backends.tensorrt.runner import EngineRunner
from skysift.backends.tensorrt.stored import Engine
from skysift.core.candidates import Candidates
from skysift.errors import OptionError


class TensorRtBackend(DevicePipeline):
    """Opening one raises `CheckError` unless it gives the CPU's outputs for the engine's test tile."""

    name = "tensorrt"

    def __init__(self, library: Library, engine: Engine, driver: Driver, threads: int | None = None) -> None:
        precision, self._tile_limit = engine.manifest.precision, engine.recipe.max_tile
        largest = self.max_tile if engine.takes_large_tiles else engine.manifest.tile
        self.max_tile = min(largest, self._tile_limit - self._tile_limit % self.tile_step)
        self.description = f"{precision} on {driver.gpu}, by {library.name} {library.version}"
        if engine.plugins:
            self.description += " with skysift's plugins"
        manifest = replace(engine.manifest, tile=min(engine.manifest.tile, self._tile_limit))
        with GPU_LOCK, driver.current(), ExitStack() as on_failure:
            self._engine_runner = EngineRunner(library, replace(engine, manifest=manifest), driver)
            on_failure.callback(self._engine_runner.close)
            super().__init__(driver, self._engine_runner, engine.recipe.batch, threads)
            on_failure.callback(super().close)
            verify(self, engine.probe, precision)
            on_failure.pop_all()

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        return super().run(map(self._fitting, tiles), min_score, nms)

    def close(self) -> None:
        super().close()
        with GPU_LOCK, self._driver.current():
            self._engine_runner.close()

    def _fitting(self, tile: Tile) -> Tile:
        if max(tile.shape) > self._tile_limit:
            raise OptionError(f"this engine takes tiles of up to {self._tile_limit} px, its recipe's max_tile")
        return tile
