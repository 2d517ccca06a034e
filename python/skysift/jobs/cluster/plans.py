"""How jobs become tasks: files in batches that workers write, and a large raster in bands that are merged here."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from distributed import KilledWorker

from skysift.backends.protocol import Settings
from skysift.core.files import failing_to_write
from skysift.errors import BackendError, InputError, OptionError, OutputError
from skysift.jobs import stamps
from skysift.jobs.cluster import worker
from skysift.jobs.cluster.session import Plan, Session
from skysift.jobs.plan import Job
from skysift.jobs.run import Progress, failed, stamp_of, write_found
from skysift.jobs.write import Outcome
from skysift.pipeline.options import Options
from skysift.pipeline.pyramid import Batch, Crop, Pyramid
from skysift.pipeline.request import Request
from skysift.pipeline.search import search
from skysift.zoo import catalog

BATCH_FILES, BAND_TILES = 16, 32
"""At most and at least. A task costs some milliseconds, and a band decodes its neighbours' edges again."""
TASKS_PER_SLOT = 4
"""Enough for the workers to end at about the same time."""
MOST_TILES = 1024
"""A larger raster is split even when there are files enough for every worker."""


class Cluster:
    """Stands where a `Detector` and `run_jobs` do. The model is loaded by the workers alone."""

    def __init__(self, session: Session, model: str | None, backend: str, settings: Settings) -> None:
        model = catalog.DEFAULT_MODEL if model is None else model
        place = model if model in catalog.shipped_models() else os.fspath(catalog.locate(model).absolute())
        self._session = session
        self._setup = worker.Setup(place, backend, settings, stamps.model_stamp(stamps.model_files(model)))
        session.waiting.append(self._describe())
        (self._loaded,) = session.results()
        self.backend, self.manifest = self._loaded.backend, self._loaded.manifest
        self.description = f"{self.backend} back end, {self._loaded.description}, on each worker"

    def resolve(self, options: Options) -> Request:
        return Request(options, self.manifest, self._loaded.max_tile, self._loaded.tile_step)

    def run_jobs(self, jobs: Sequence[Job], options: Options, method: str, progress: Progress) -> Iterator[Outcome]:
        """An outcome for each job, as they end."""
        session, done, shown = self._session, 0, 0.0

        def tick() -> None:
            nonlocal shown
            shown = max(shown, done + session.partly_done)
            progress(shown)

        with ExitStack() as stack:
            markers = tuple(stack.enter_context(_marker(folder)) for folder in _result_folders(jobs))
            options = replace(options, elevation=options.elevation and Path(options.elevation).absolute())
            order = worker.Order(self._setup, self._loaded, options, method, markers)
            session.count_slots()
            session.waiting.extend(self._plans(order, jobs))
            for outcomes in session.results(tick):
                done += len(outcomes)
                yield from outcomes

    def _describe(self) -> Plan:
        try:
            (loaded,) = yield [partial(worker.describe, self._setup)]
        except KilledWorker as error:
            raise BackendError(f"workers died while loading the model {self._setup.model}") from error
        return loaded

    def _plans(self, order: worker.Order, jobs: Sequence[Job]) -> Iterator[Plan]:
        share = len(jobs) // (TASKS_PER_SLOT * self._session.slots)
        most_tiles = MOST_TILES if share else 2 * BAND_TILES
        if any(target.path is None for job in jobs for target in job.targets):  # only the client has the stdout
            if any(job.is_video for job in jobs):
                raise OptionError("with --scheduler, the results of a video need a file: give -o NAME.geojson")
            yield from (self._bands(order, job) for job in jobs)
            return
        for video, group in groupby(jobs, lambda job: job.is_video):
            alike, size = list(group), 1 if video else min(max(share, 1), BATCH_FILES)
            yield from (self._files(order, alike[at : at + size], most_tiles) for at in range(0, len(alike), size))

    def _files(self, order: worker.Order, jobs: Sequence[Job], most_tiles: int) -> Plan:
        sent = list(map(_absolute, jobs))
        sights = [worker.sight(job.source) for job in sent]
        try:
            (outcomes,) = yield [partial(worker.run_files, order, sent, sights, most_tiles)]
        except KilledWorker:
            if len(jobs) == 1:
                return [_deadly(jobs[0])]
            self._session.waiting.extendleft(self._files(order, [job], most_tiles) for job in jobs)  # to find which
            return []
        pairs = list(zip(jobs, outcomes, strict=True))
        self._session.waiting.extendleft(self._bands(order, job) for job, outcome in pairs if outcome is None)
        return [replace(outcome, job=job) for job, outcome in pairs if outcome is not None]

    def _bands(self, order: worker.Order, job: Job) -> Plan:
        """Workers run the windows. The choice of scale and the merge are made here, as in a local run."""
        stamp, source, request = stamp_of(job), _absolute(job).source, order.request
        task = partial(worker.run_crops, order, source, worker.sight(source))
        try:
            most = TASKS_PER_SLOT * self._session.slots if worker.can_split(source) else 1
            with closing(Pyramid(job.source, order.options)) as pyramid:
                steps = search(pyramid, request)
                batch = next(steps)
                while True:
                    bands = _cut(batch.crops, most, BAND_TILES * worker.tile_pixels(request))
                    results = yield [partial(task, tuple(pyramid.views), Batch(band, True, True)) for band in bands]
                    by_crop = dict(zip(chain(*bands), chain(*results), strict=True))
                    batch = steps.send([by_crop[crop] for crop in batch.crops])
        except StopIteration as end:
            return [write_found(job, stamp, end.value, order.method)]
        except KilledWorker:
            return [_deadly(job)]
        except (InputError, OptionError, OutputError) as error:
            return [failed(job, error)]


def _cut(crops: Sequence[Crop], most: int, least_pixels: int) -> list[list[Crop]]:
    """About `most` bands, or fewer, of whole rows of windows: images are decoded in whole rows."""
    size = max(least_pixels, sum(crop.window.area for crop in crops) / most)
    bands: list[list[Crop]] = []
    pixels = size
    for _, row in groupby(crops, lambda crop: (crop.zoom, crop.window.top)):
        if pixels >= size:
            bands.append([])
            pixels = 0
        bands[-1] += (windows := list(row))
        pixels += sum(crop.window.area for crop in windows)
    return bands


def _deadly(job: Job) -> Outcome:
    return Outcome(job, InputError(f"each worker that ran {job.name} died: see their logs and memory limits"))


def _absolute(job: Job) -> Job:
    """Workers have working folders of their own."""
    targets = (target._replace(path=target.path and target.path.absolute()) for target in job.targets)
    return Job(job.source.absolute() if isinstance(job.source, Path) else job.source, tuple(targets))


def _result_folders(jobs: Sequence[Job]) -> set[Path]:
    """The outermost of the existing folders that results will be in or below."""
    folders = {target.path.parent for job in jobs for target in job.targets if target.path}
    existing = {next(filter(os.path.isdir, (folder, *folder.parents))) for folder in map(Path.absolute, folders)}
    return {folder for folder in existing if existing.isdisjoint(folder.parents)}


@contextmanager
def _marker(folder: Path) -> Iterator[Path]:
    with failing_to_write(folder):
        file = tempfile.NamedTemporaryFile(prefix=".skysift-", dir=folder)  # noqa: SIM115
    with file:
        yield Path(file.name)
