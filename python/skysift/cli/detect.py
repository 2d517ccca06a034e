"""skysift detect"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from skysift.cli.console import needing_extra, progress_bar, say
from skysift.cli.options import DetectorSetup, shared_options, split_names
from skysift.cli.outputs import plan_outputs
from skysift.cli.tally import Tally
from skysift.detector import Detector
from skysift.io.formats import FORMATS
from skysift.jobs import stamps
from skysift.jobs.plan import protect_inputs
from skysift.jobs.run import run_jobs, unfinished
from skysift.jobs.write import Outcome, write_class_list
from skysift.pipeline.options import Options

if TYPE_CHECKING:
    from skysift.jobs.cluster.plans import Cluster

LOG_SECONDS = 10


@shared_options
def detect(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, videos, folders of them, or URLs of images.")
    ],
    outputs: Annotated[
        list[str] | None,
        Option(
            "--output", "-o", metavar="OUT", help="A file, or a folder for a result of each input. Default: stdout."
        ),
    ] = None,
    formats: Annotated[str | None, Option("--format", metavar="F", help=f"{', '.join(FORMATS)}.")] = None,
    counts: Annotated[Path | None, Option(metavar="FILE", help="Write counts by zone and class, as CSV.")] = None,
    *,
    setup: DetectorSetup,
    options: Options,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this dask.distributed scheduler.")
    ] = None,
    redo: Annotated[bool, Option("--redo", help="Also redo the results that a folder already has.")] = False,
) -> None:
    """Find objects in images or videos, and write them as oriented boxes."""
    format_names = split_names(formats) or []
    left_out: list[str] = []
    jobs, combined = plan_outputs(inputs, outputs or [], format_names, counts, left_out.append)
    jobs = list(combined.keeping_boxes(jobs)) if combined else jobs
    model_files = stamps.model_files(setup.model)
    side_inputs = [Path(path) for path in (options.zones and options.zones.path, options.elevation) if path]
    protect_inputs(jobs, [*model_files, *side_inputs], combined.paths)
    with _runner(setup, scheduler) as (detector, run):
        request = detector.resolve(options)  # checks the options, before any file is blamed for them
        method, left, searching = "", jobs, combined.options_for(jobs, options)
        if any(target.resumable for target in jobs[0].targets):
            method = stamps.method_stamp(detector.backend, setup.precision, model_files, searching)
            left = jobs if redo else list(unfinished(jobs, method))
        if combined.results_folder and "yolo-obb" in format_names:
            for folder in outputs or ():
                write_class_list(Path(folder), detector.manifest.classes, say)
        tally = Tally(len(jobs), len(left))
        for line in left_out:
            say(line)
        with progress_bar("detecting", LOG_SECONDS) as show:
            for outcome in run(left, searching, method, lambda done: show(done / len(left))):
                tally.add(outcome)
    if combined and (done := [job for job in jobs if job.source not in tally.failed]):
        combined.write(done, options, list(compress(detector.manifest.classes, request.wanted)), say)
        if not tally.failed:
            combined.clear()
    tally.finish(detector.description, combined.is_survey)


@contextmanager
def _runner(
    setup: DetectorSetup, scheduler: str | None
) -> Iterator[tuple[Detector | Cluster, Callable[..., Iterator[Outcome]]]]:
    """A detector in this process or on a cluster, and the function that runs jobs on it."""
    if scheduler is None:
        with setup.open() as detector:
            yield detector, partial(run_jobs, detector)
        return
    with needing_extra("cluster"):
        from skysift.jobs.cluster import plans, session
    with session.connect(scheduler, say) as connected:
        cluster = plans.Cluster(connected, setup.model, setup.backend, setup.settings)
        yield cluster, cluster.run_jobs
