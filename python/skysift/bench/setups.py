"""What is measured: a model with its back end, precision and tile size."""

from __future__ import annotations

from dataclasses import dataclass, replace

from skysift.backends import open_backend
from skysift.backends.protocol import Backend, Settings
from skysift.pipeline.options import Options
from skysift.zoo import catalog


@dataclass(frozen=True)
class SetUp:
    """None leaves the choice to the model or the back end."""

    model: str
    backend: str = "auto"
    precision: str | None = None
    tile: int | None = None
    threads: int | None = None
    device: int = 0

    def __str__(self) -> str:
        parts = self.model, self.backend != "auto" and self.backend, self.precision, self.tile and f"{self.tile} px"
        return " ".join(part for part in parts if part)

    def with_tile(self, options: Options) -> Options:
        return replace(options, tile=self.tile)

    def open(self) -> Backend:
        settings = Settings(self.precision, self.threads, self.device)
        return open_backend(self.backend, catalog.locate(self.model), settings)
