"""The options that a client may give. None of them names a file."""

from __future__ import annotations

from dataclasses import replace

from pydantic import BaseModel, ConfigDict, Field, field_validator

from skysift.pipeline.options import Options

MIN_SCORE = 0.01
"""Below it, nearly every cell of the network gives a box."""


class QueryOptions(BaseModel):
    """Those that are left out have the values that the service was started with."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    score: float | None = Field(None, ge=MIN_SCORE, le=1, description="The lowest score to keep.")
    classes: list[str] | None = Field(None, description="Keep only these classes, as in `ship,harbor`.")
    gsd: float | None = Field(None, gt=0, description="Metres a pixel on the ground.")
    zoom: float | None = Field(None, gt=0, description="Shrink or enlarge what the network sees.")
    bands: list[int] | None = Field(None, description="The red, green and blue bands, from 1, as in `3,2,1`.")
    height: float | None = Field(None, gt=0, description="For a drone photo, metres above the ground.")
    tile: int | None = Field(None, description="The largest side of a window, in pixels.")
    overlap: int | None = Field(None, description="How far neighbouring windows overlap, in pixels.")
    nms: float | None = Field(None, description="The overlap at which the weaker of two boxes goes.")

    @field_validator("classes", "bands", mode="before")
    @classmethod
    def _split(cls, values: list[str] | None) -> list[str] | None:
        return [part.strip() for value in values for part in value.split(",")] if values else None

    def over(self, defaults: Options) -> Options:
        """Raises `OptionError` if a value is out of its range."""
        return replace(defaults, **self.model_dump(exclude_none=True))
