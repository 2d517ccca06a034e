"""Running jobs through one detector. A scheduler calls `unfinished` once, and `run_jobs` on each worker's share."""

from __future__ import annotations

import errno
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from skysift.core.detections import Detections
from skysift.detector import Detector
from skysift.errors import InputError, OptionError, OutputError, SkysiftError
from skysift.imagery.video import Video
from skysift.io.formats import check_holds_video
from skysift.jobs.plan import Job
from skysift.jobs.stamps import Input, input_stamp
from skysift.jobs.write import Outcome, is_current, write_results
from skysift.pipeline.options import Options

_ONE_FILES_FAULT = (InputError, OptionError, OutputError)  # an option can suit one file and not the next
_EVERY_FILES_FAULT = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_PLACING = 8  # results that wait for the disk at one time: that takes longer than detecting in a small image
_PATIENCE = 0.5  # seconds of work after which a job's outcome is worth waiting for

Progress = Callable[[float], None]
Place = Callable[[], Outcome]


def unfinished(jobs: Iterable[Job], method: str) -> Iterator[Job]:
    """The jobs that have work left, each with only the targets that it still needs. `method` is a `method_stamp`."""
    for job in jobs:
        if targets := tuple(target for target in job.targets if not is_current(target, job.source, method)):
            yield replace(job, targets=targets)


def run_jobs(
    detector: Detector, jobs: Iterable[Job], options: Options, method: str, progress: Progress = lambda done: None
) -> Iterator[Outcome]:
    """An outcome for each job, in order. A bad file fails alone; a full disk or a broken back end is raised.

    `options` are those of `Detector.stream`. `progress` is called with how many jobs are done, such as 2.5.
    """
    placing: deque[Future[Outcome]] = deque()
    done, started = 0, time.monotonic()

    def report(share: float) -> None:
        progress(done + share)

    with ThreadPoolExecutor(_PLACING, "skysift-write") as disk:
        for place in _all(detector, jobs, options, method, report):
            placing.append(disk.submit(place))
            done, slow = done + 1, time.monotonic() - started > _PATIENCE
            while placing and (slow or placing[0].done() or len(placing) > _PLACING):
                yield placing.popleft().result()
            started = time.monotonic()
        yield from (future.result() for future in placing)


def _all(detector: Detector, jobs: Iterable[Job], options: Options, method: str, progress: Progress) -> Iterator[Place]:
    for video, group in groupby(jobs, lambda job: job.is_video):
        if video:
            yield from (_write(job, stamp_of(job), _frames(detector, job, options, progress), method) for job in group)
        else:
            yield from _images(detector, group, options, method, progress)


def _images(
    detector: Detector, jobs: Iterator[Job], options: Options, method: str, progress: Progress
) -> Iterator[Place]:
    """One stream, which reads ahead across files."""
    started: deque[tuple[Job, str]] = deque()

    def sources() -> Iterator[Input]:
        for job in jobs:
            started.append((job, stamp_of(job)))
            yield job.source

    for outcome in detector.attempt(sources(), options, progress):
        job, stamp = started.popleft()
        if isinstance(outcome, Detections):
            yield _write(job, stamp, iter([outcome]), method)
        elif isinstance(outcome, InputError | OptionError):
            yield partial(failed, job, outcome)
        else:
            raise outcome


def _frames(detector: Detector, job: Job, options: Options, progress: Progress) -> Iterator[Detections]:
    for target in job.targets:
        check_holds_video(target.format, job.source)
    with closing(Video(Path(job.source))) as video:
        count = video.frame_count
    for done, found in enumerate(detector.stream(job.source, options=options), 1):
        yield found
        progress(min(done / count, 1) if count else 0)


def stamp_of(job: Job) -> str:
    """Taken before the input is read, so that one that changes meanwhile is redone next time."""
    return input_stamp(job.source) if any(target.resumable for target in job.targets) else ""


def write_found(job: Job, stamp: str, found: Detections, method: str) -> Outcome:
    """For an image that was detected in some other way. `stamp` is its `stamp_of`."""
    return _write(job, stamp, iter([found]), method)()


def _write(job: Job, stamp: str, results: Iterator[Detections], method: str) -> Place:
    try:
        first = next(results)  # so that an input that does not open leaves nothing, not even a folder
        return partial(_placed, job, write_results(job, chain([first], results), stamp, method))
    except _ONE_FILES_FAULT as error:
        return partial(failed, job, error)


def _placed(job: Job, place: Place) -> Outcome:
    try:
        return place()
    except OutputError as error:
        return failed(job, error)


def failed(job: Job, error: SkysiftError) -> Outcome:
    if getattr(error.__cause__, "errno", None) in _EVERY_FILES_FAULT:
        raise error
    return Outcome(job, error=error)
