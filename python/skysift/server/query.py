"""The options that a client may give. None of them names a file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from starlette.datastructures import QueryParams

from skysift.errors import OptionError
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
    def _split(cls, text: str) -> list[str]:
        return [part.strip() for part in text.split(",")]


def read_options(query: QueryParams, defaults: Options) -> Options:
    """Raises `OptionError` if an option is unknown or out of its range. FastAPI's own parsing is many times slower."""
    try:
        given = QueryOptions.model_validate({name: ",".join(query.getlist(name)) for name in query})
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "extra_forbidden":
            known = ", ".join(QueryOptions.model_fields)
            raise OptionError(f"there is no option {fault['loc'][0]!r}; the options are {known}") from None
        raise OptionError(f"{fault['loc'][0]}: {fault['msg']}") from None
    return replace(defaults, **given.model_dump(exclude_none=True))


def openapi_parameters() -> list[dict[str, Any]]:
    """Each option, with a list's items separated by commas."""
    return [
        {
            "name": name,
            "in": "query",
            "description": field["description"],
            "schema": field["anyOf"][0],
            "explode": False,
        }
        for name, field in QueryOptions.model_json_schema()["properties"].items()
    ]
