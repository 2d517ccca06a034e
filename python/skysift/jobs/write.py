"""One job's results, written to all its targets."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from skysift.core.detections import Detections
from skysift.core.files import atomic_path, failing_to_write
from skysift.core.scale import Scale
from skysift.errors import SkysiftError
from skysift.io.labels import CLASS_LIST, class_list
from skysift.io.results import Add, check_replaceable, encoding
from skysift.jobs import kept, ledger
from skysift.jobs.plan import Job, Target
from skysift.jobs.stamps import Input, digest, input_stamp


@dataclass
class Outcome:
    """What became of a job. It holds no pixels or boxes, so it is small enough to send or to keep."""

    job: Job
    error: SkysiftError | None = None
    counts: Counter[str] = field(default_factory=Counter)
    """By class, summed over a video's frames."""
    frames: int = 0
    """0 for an image."""
    gsd: float | None = None
    scale: Scale = field(default_factory=lambda: Scale((1.0,)))
    on_map: bool = False
    notes: list[str] = field(default_factory=list)
    """For people."""

    def count(self, found: Detections) -> None:
        self.counts.update(found.counts())
        self.scale = found.scale or self.scale
        if origin := found.origin:
            self.gsd, self.on_map = origin.gsd, bool(origin.georeference and origin.georeference.on_earth)
            if not self.frames:
                self.notes += origin.notes
            self.frames += origin.frame is not None


def is_current(target: Target, source: Input, method: str) -> bool:
    """A result that its owner has since corrected counts as finished."""
    record = ledger.read(target.path) if target.resumable and target.path else None
    return record is not None and record.stamp == _stamp(target, input_stamp(source), method)


def write_results(job: Job, results: Iterable[Detections], stamp: str, method: str) -> Callable[[], Outcome]:
    """Write every target in full, out of sight. `stamp` is the job's `input_stamp`.

    Returns the step that puts them in place. It waits for the disk, and can be left to another thread.
    """
    outcome = Outcome(job)
    with ExitStack() as placing:
        opening = (_opened(to, job.source, _stamp(to, stamp, method), outcome.notes.append) for to in job.targets)
        files = zip(job.targets, list(map(placing.enter_context, opening)), strict=True)
        with ExitStack() as writing:
            writers = [writing.enter_context(_writer(file, target, job.source)) for target, file in files]
            for found in results:
                for add in writers:
                    add(found)
                outcome.count(found)
        written = placing.pop_all()

    def place() -> Outcome:
        with written:
            return outcome

    return place


def write_class_list(folder: Path, classes: Sequence[str], note: Callable[[str], None]) -> None:
    """What the ids in a folder of YOLO labels stand for."""
    path, content = folder / CLASS_LIST, class_list(classes).encode()
    if (record := ledger.read(path)) is None or record.stamp != digest(content):
        with ledger.recording(path, path, digest(content), note) as scratch:
            scratch.write_bytes(content)


def _stamp(target: Target, source_stamp: str, method: str) -> str:
    return f"{source_stamp} {method} {target.format}"


@contextmanager
def _opened(target: Target, source: Input, stamp: str, note: Callable[[str], None]) -> Iterator[BinaryIO]:
    if target.path is None:
        yield sys.stdout.buffer
        return
    with failing_to_write(target.path):
        check_replaceable(target.path, target.format, source if isinstance(source, Path) else None)
    placing = ledger.recording(target.path, source, stamp, note) if target.resumable else atomic_path(target.path)
    with placing as scratch, scratch.open("wb") as file:
        yield file
        if not target.resumable:
            ledger.forget(target.path)


@contextmanager
def _writer(file: BinaryIO, target: Target, source: Input) -> Iterator[Add]:
    place = target.path or "to stdout"
    path = source if isinstance(source, Path) else None
    writer = kept.encoding(file) if target.format == kept.FORMAT else encoding(file, target.format, path, target.path)
    with failing_to_write(place), writer as add:
        yield failing_to_write(place)(add)  # or the error would name whichever target was opened last
