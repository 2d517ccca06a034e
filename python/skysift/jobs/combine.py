"""Outputs that draw on all of a run's inputs: one file of their boxes, and the table of counts.

Each input's boxes are first kept as a hidden result of its own job, so such a run resumes, and runs on a cluster, as
any other does.
"""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from skysift.core.detections import Detections
from skysift.errors import OptionError, SkysiftError
from skysift.io.results import writing
from skysift.jobs import kept, ledger
from skysift.jobs.plan import Job, Target
from skysift.jobs.stamps import digest, identity_of
from skysift.pipeline.options import Options
from skysift.pipeline.pyramid import Pyramid


@dataclass(frozen=True)
class Combined:
    files: tuple[Target, ...] = ()
    """Each gets one layer, with each object of overlapping images once."""
    counts: Path | None = None
    results_folder: Path | None = None
    """Where each input has a result of its own. The counts are then the sums of those."""
    is_survey: bool = False
    """Whether the inputs' boxes are merged."""

    def __bool__(self) -> bool:
        return bool(self.paths)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (*(target.path for target in self.files), self.counts) if path]

    def keeping_boxes(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """The jobs, each with one more target. Raises `OptionError` for a video."""
        for job in jobs:
            if job.is_video:
                raise OptionError(f"{job.source} is a video: `skysift track` counts its objects, and writes them once")
            yield replace(job, targets=(*job.targets, Target(self._boxes_of(job), kept.FORMAT, True)))

    def options_for(self, jobs: Sequence[Job], options: Options) -> Options:
        """A survey's drone photos are searched whole: which zones they show is not known until they are aligned."""
        if self.is_survey and options.zones:
            from skysift.imagery.camera import Camera  # slow to load

            for job in jobs:
                with suppress(SkysiftError), closing(Pyramid(job.source, options)) as pyramid:
                    if isinstance(pyramid.scene.origin.georeference, Camera):
                        return replace(options, zones=None)
        return options

    def write(self, jobs: Sequence[Job], options: Options, classes: Sequence[str], note: Callable[[str], None]) -> None:
        """From the boxes that those jobs kept. `classes` are the ones that were looked for."""
        from skysift.analysis.survey import merge_survey  # slow to load
        from skysift.analysis.zones import count_by_zone
        from skysift.io.counts import write_counts

        results: Iterable[Detections] = (self._result_of(job, options) for job in jobs)
        if self.is_survey:
            found = merge_survey(results, options.zones, note)
            note(f"together, each object once: {', '.join(f'{n} {name}' for name, n in found.counts().items()) or 0}")
            results = [found]
        for path, name, _ in self.files:
            with writing(path or "", name) as add:
                add(*results)
        if self.counts:
            counts: Counter[tuple[str, str]] = Counter()
            for found in results:
                counts.update(count_by_zone(found))
            write_counts(self.counts, counts, options.zones.names if options.zones else None, classes)

    def clear(self) -> None:
        """Removes the kept boxes, unless they belong to a folder of results, which a later run may add to."""
        if self.results_folder is None:
            shutil.rmtree(self._folder, ignore_errors=True)
            with suppress(OSError):  # it goes only if it is empty
                self._folder.parent.rmdir()

    @property
    def _folder(self) -> Path:
        if self.results_folder:
            return self.results_folder / ledger.FOLDER / "boxes"
        return self.paths[0].parent / ledger.FOLDER / f"boxes-{digest(os.fsencode(self.paths[0].name))}"

    def _boxes_of(self, job: Job) -> Path:
        return self._folder / digest(os.fsencode(identity_of(job.source)))

    def _result_of(self, job: Job, options: Options) -> Detections:
        with closing(Pyramid(job.source, options)) as pyramid:
            return replace(kept.read(self._boxes_of(job)), origin=pyramid.scene.origin, zones=options.zones)
