"""Options that several commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from skysift.backends.protocol import Settings
from skysift.detector import Detector
from skysift.errors import OptionError
from skysift.pipeline.options import Options

Model = Annotated[str | None, Option(metavar="M", help="A shipped model's name, a run folder or a model file.")]
Backend = Annotated[str, Option(metavar="B", help="auto, cpu, cuda or tensorrt.")]
Precision = Annotated[str | None, Option(metavar="P", help="int8, bf16 or fp32 on the CPU; fp16 or fp32 on a GPU.")]
Threads = Annotated[int | None, Option(metavar="N", min=1, help="CPU threads to use. By default, one for each core.")]
Device = Annotated[int, Option(metavar="N", help="Which GPU to use.")]
Tile = Annotated[int | None, Option(metavar="PX", help="The largest side of a tile.")]
Overlap = Annotated[int | None, Option(metavar="PX", help="How far neighbouring tiles overlap.")]
Nms = Annotated[float | None, Option(metavar="T", help="The DIoU at which the weaker of two boxes goes.")]
Gsd = Annotated[
    float | None, Option(metavar="METRES", help="Metres a pixel on the ground. By default, the file's own.")
]
Zoom = Annotated[
    float | None, Option(metavar="F", help="Shrink or enlarge what the network sees. By default, the scale is chosen.")
]
Score = Annotated[
    float | None, Option(metavar="S", help="The lowest score to keep, from 0 to 1. By default, each class's own.")
]
Classes = Annotated[str | None, Option(metavar="A,B", help="Keep only these classes.")]
Bands = Annotated[str | None, Option(metavar="3,2,1", help="The red, green and blue bands, from 1.")]
Zones = Annotated[Path | None, Option(metavar="FILE", help="Look only in these polygons, and name each object's zone.")]
Height = Annotated[
    float | None, Option(metavar="METRES", help="A drone's height above the ground. By default, as its photos say.")
]
Elevation = Annotated[Path | None, Option(metavar="FILE", help="A raster of the ground's heights, for drone photos.")]


@dataclass(frozen=True)
class DetectorSetup:
    """The options that choose a detector."""

    model: Model = None
    backend: Backend = "auto"
    precision: Precision = None
    device: Device = 0
    threads: Threads = None

    @property
    def settings(self) -> Settings:
        return Settings(self.precision, self.threads, self.device)

    def open(self) -> Detector:
        return Detector(self.model, self.backend, precision=self.precision, threads=self.threads, device=self.device)


def _detection_options(
    score: Score = None,
    classes: Classes = None,
    gsd: Gsd = None,
    zoom: Zoom = None,
    bands: Bands = None,
    tile: Tile = None,
    overlap: Overlap = None,
    nms: Nms = None,
    zones: Zones = None,
    height: Height = None,
    elevation: Elevation = None,
) -> Options:
    given: dict[str, Any] = locals() | {"classes": split_names(classes), "bands": band_numbers(bands)}
    return Options(**given)


_GROUPS: dict[object, Callable[..., object]] = {DetectorSetup: DetectorSetup, Options: _detection_options}


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the shared options, in place of its parameters of type `DetectorSetup` and `Options`.

    An option that the command declares itself stays its own, and has its default in the object.
    """
    declared = inspect.signature(command, eval_str=True).parameters
    shown: list[inspect.Parameter] = []
    groups: dict[str, tuple[Callable[..., object], list[str]]] = {}
    for name, parameter in declared.items():
        members = [parameter]
        if build := _GROUPS.get(parameter.annotation):
            offered = inspect.signature(build, eval_str=True).parameters.values()
            members = [member for member in offered if member.name not in declared]
            groups[name] = build, [member.name for member in members]
        shown += [member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in members]

    @wraps(command)
    def run(**given: Any) -> None:
        built = {name: build(**{key: given.pop(key) for key in keys}) for name, (build, keys) in groups.items()}
        command(**given, **built)

    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run


def split_names(text: str | None) -> list[str] | None:
    """The distinct names in a list such as `ship,plane`, sorted."""
    return None if text is None else sorted({name.strip() for name in text.split(",")})


def band_numbers(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise OptionError(f"--bands takes three numbers such as 3,2,1, not {text!r}") from None
