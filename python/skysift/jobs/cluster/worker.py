"""What a worker runs. Each task can be run again from its start, as Dask does when a worker dies."""

from __future__ import annotations

import math
import os
import socket
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from distributed import get_worker

from skysift.backends import open_backend
from skysift.backends.protocol import Backend, Settings, Tile
from skysift.core.candidates import NOTHING, Candidates
from skysift.core.manifest import Manifest
from skysift.detector import Detector
from skysift.errors import BackendError, InputError, ModelError, OptionError, OutputError, SkysiftError
from skysift.imagery import signatures
from skysift.imagery.scene import image_size
from skysift.imagery.video import is_video
from skysift.jobs import stamps
from skysift.jobs.plan import Job
from skysift.jobs.run import run_jobs
from skysift.jobs.write import Outcome
from skysift.pipeline.options import Options
from skysift.pipeline.pyramid import Batch, Pyramid
from skysift.pipeline.request import Request
from skysift.zoo import catalog

_SEEKABLE = ("GTiff", "JP2OpenJPEG", "VRT")  # the others can only be decoded from their start
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Setup:
    """Which detector."""

    model: str
    """A shipped model's name, or an absolute path."""
    backend: str
    settings: Settings
    stamp: str
    """The client's `model_stamp`."""


class Loaded(NamedTuple):
    """What a `Setup` gave."""

    backend: str
    description: str
    manifest: Manifest
    max_tile: int
    tile_step: int


@dataclass(frozen=True)
class Order:
    """What all tasks of a run share."""

    setup: Setup
    loaded: Loaded
    options: Options
    method: str
    markers: tuple[Path, ...]
    """Files that the client keeps where results go, while it runs."""

    @property
    def request(self) -> Request:
        return Request(self.options, self.loaded.manifest, self.loaded.max_tile, self.loaded.tile_step)


def attempt(task: Callable[[], object]) -> object:
    """The task's result, or its error."""
    try:
        return task()
    except SkysiftError as error:
        return _bare(error)


def _bare(error: SkysiftError) -> SkysiftError:
    """Dask pickles an error's causes too, and GDAL's cannot be."""
    return type(error)(str(error))


def describe(setup: Setup) -> Loaded:
    backend = _load(setup)[1]
    return Loaded(backend.name, backend.description, backend.manifest, backend.max_tile, backend.tile_step)


def run_files(order: Order, jobs: Sequence[Job], sights: Sequence[str], most_tiles: int) -> list[Outcome | None]:
    """Detects and writes. None stands for an image of more than `most_tiles`, which is left to be split."""
    detector, _ = _load_for(order)
    for marker in order.markers:
        if not marker.exists():  # else results would land on the worker's own disk, and be reported as done
            raise OutputError(f"{_me()} does not share {marker.parent} with this machine, so it cannot write there")
    settled: dict[Job, Outcome | None] = {}
    for job, seen in zip(jobs, sights, strict=True):
        if error := _mismatch(job.source, seen):
            settled[job] = Outcome(job, error)
        elif _tiles_to_split(job.source, order.request) > most_tiles:
            settled[job] = None
    whole = [job for job in jobs if job not in settled]
    for outcome in run_jobs(detector, whole, order.options, order.method):
        settled[outcome.job] = replace(outcome, error=outcome.error and _bare(outcome.error))
    return [settled[job] for job in jobs]


def run_crops(order: Order, source: stamps.Input, seen: str, zooms: Sequence[float], batch: Batch) -> list[Candidates]:
    """The boxes of each crop of an image that is split among workers. `zooms` are those of the client's pyramid."""
    _detector, backend = _load_for(order)
    if error := _mismatch(source, seen):
        raise error
    request, read = order.request, []
    with closing(Pyramid(source, order.options, zooms)) as pyramid:

        def tiles() -> Iterator[Tile]:
            for index, tile in enumerate(pyramid.tiles(batch)):
                if tile is not None:
                    read.append(index)
                    yield tile

        results = list(backend.run(tiles(), request.min_score, request.nms))
    found = dict(zip(read, results, strict=True))
    return [found.get(index, NOTHING) for index in range(len(batch.crops))]


def sight(source: stamps.Input) -> str:
    """A digest of the sizes and times of an input's files: enough to tell that two machines see the same ones."""
    try:
        states = [(status.st_size, int(status.st_mtime)) for status in map(os.stat, stamps.files_of(source))]
    except OSError:
        return "unreadable"  # which the reader will report
    return stamps.digest(repr(states).encode())


def can_split(source: stamps.Input) -> bool:
    return isinstance(source, Path) and not is_video(source) and signatures.identify(source) in _SEEKABLE


def tile_pixels(request: Request) -> int:
    """The unit in which work is counted: the new ground in a tile of the model's own size, or in a smaller one."""
    return min(request.tile - request.overlap, request.manifest.tile) ** 2


def _tiles_to_split(source: stamps.Input, request: Request) -> float:
    with suppress(InputError, OptionError):  # `run_jobs` will report it
        if can_split(source):
            return math.prod(image_size(source)) / tile_pixels(request)
    return 0


def _mismatch(source: stamps.Input, seen: str) -> InputError | None:
    if sight(source) == seen:
        return None
    return InputError(f"{_me()} does not see {source} as this machine did: it is not shared, or it has changed")


def _load_for(order: Order) -> tuple[Detector, Backend]:
    detector, backend = _load(order.setup)
    if (backend.name, backend.manifest) != (order.loaded.backend, order.loaded.manifest):
        first = f"the {order.loaded.backend} back end, {order.loaded.description}"
        raise BackendError(f"{_me()} chose the {detector.description}, and another {first}: name one with --backend")
    return detector, backend


def _load(setup: Setup) -> tuple[Detector, Backend]:
    with _LOADING:
        return _last_loaded(setup)


@lru_cache(maxsize=1)
def _last_loaded(setup: Setup) -> tuple[Detector, Backend]:
    """One for all of a worker's threads. It closes once another has replaced it and no task holds the detector."""
    # By default each worker on a machine would take all of its cores.
    settings = replace(setup.settings, threads=setup.settings.threads or get_worker().state.nthreads)
    try:
        if stamps.model_stamp(stamps.model_files(setup.model)) != setup.stamp:
            raise ModelError(f"its skysift, or its copy of the model {setup.model}, is not the same as this machine's")
        backend = open_backend(setup.backend, catalog.locate(setup.model), settings)
    except (ModelError, BackendError) as error:
        raise type(error)(f"{_me()}: {error}") from error
    detector = Detector(backend=backend)
    weakref.finalize(detector, backend.close).atexit = False
    return detector, backend


def _me() -> str:
    return f"the worker {get_worker().name} on {socket.gethostname()}"
