"""Detection in each frame of a video or a camera, followed by tracking."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skysift.analysis.tracking.stream import ToMetres, track
from skysift.analysis.zones import Zones
from skysift.core.detections import Detections
from skysift.core.manifest import Manifest
from skysift.errors import InputError, OptionError
from skysift.imagery.flight_log import FlightLog
from skysift.imagery.scene import read_image
from skysift.imagery.video import Frame, Video, is_video
from skysift.pipeline.options import Options
from skysift.pipeline.request import class_scores

WEAK_SHARE = 0.4
"""A box with at least this share of its class's score may continue a track."""

Footage = str | os.PathLike[str] | Iterable[Any]


def track_objects(
    stream: Callable[..., Iterator[Detections]],
    manifest: Manifest,
    source: Footage,
    options: Options,
    fps: float | None = None,
) -> Iterator[Detections]:
    """What `Detector.track` does, given the detector's `stream` and manifest."""
    if fps is not None and not 0 < fps < math.inf:
        raise OptionError(f"fps must be a number of frames a second above 0, not {fps}")
    if options.transform is not None or options.elevation is not None:
        raise OptionError("tracks are in pixels, over flat ground: give gsd in place of transform or elevation")
    thresholds, zones = class_scores(manifest, options.score), options.zones
    options = replace(options, score=WEAK_SHARE * float(thresholds.min()), zones=None)
    notes: list[str] = []
    to_metres: ToMetres | None = None
    if isinstance(source, str | os.PathLike):
        if not is_video(path := Path(source)):
            raise InputError(f"{path} is not a video")
        if options.gsd is None:
            options, to_metres = _scale_from_flight_log(path, options, notes)
        results, live = stream(path, options=options), False
    elif isinstance(source, np.ndarray) and source.ndim < 4:
        raise OptionError("tracking needs a video or a series of frames, and this array is one image")
    else:
        results = stream(_frames(source, options.bands), options=replace(options, bands=None))
        live = not isinstance(source, Sequence | np.ndarray)

    def prepared(found: Detections) -> Detections:
        origin = found.origin
        assert origin is not None and origin.frame is not None
        time = origin.frame / fps if fps else origin.time
        origin = replace(origin, time=None if time is None or math.isnan(time) else time, notes=(*origin.notes, *notes))
        return replace(found[found.scores >= WEAK_SHARE * thresholds[found.class_ids]], origin=origin)

    tracked = track(map(prepared, results), thresholds, live=live, to_metres=to_metres)
    return _with_zones(tracked, zones) if zones else tracked


def _frames(images: Iterable[Any], bands: Sequence[int] | None) -> Iterator[Frame]:
    """Numbers the images, and times them from the first. The time of one that is no `Frame` is unknown: NaN."""
    start = before = math.nan
    for number, image in enumerate(images):
        source, time = (image.pixels, image.time) if isinstance(image, Frame) else (image, math.nan)
        if time <= before:
            raise InputError(f"frame {number} is not later than the one before it")
        start, before = start if number else time, time
        yield Frame(read_image(source, bands), number, time - start)


def _scale_from_flight_log(path: Path, options: Options, notes: list[str]) -> tuple[Options, ToMetres | None]:
    """A subtitle file that gives no scale costs only the speeds, so it gets a note rather than an error."""
    try:
        log = FlightLog.beside(path, options.height)
    except InputError as error:
        notes.append(str(error))
        return options, None
    if log is None:
        return options, None
    notes.append(log.note)
    with Video(path) as video:
        height, width = next(iter(video)).pixels.shape[:2]
    options = replace(options, gsd=log.typical_gsd(width, height))
    return options, lambda origin: log.to_metres(origin.time or 0, origin.width, origin.height)


def _with_zones(results: Iterable[Detections], zones: Zones) -> Iterator[Detections]:
    placed = None
    for found in results:
        assert found.origin is not None
        placed = placed or zones.on(found.origin)
        points = np.column_stack([found.columns["ground_x"], found.columns["ground_y"]])
        yield found.with_columns(zone=placed.labels(points))
