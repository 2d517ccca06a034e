"""skysift detect"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, videos, or folders of them.")],
    outputs: Annotated[
        list[str] | None,
        Option("--output", "-o", metavar="OUT", help="A file for one input, a folder for several. Default: stdout."),
    ] = None,
    formats: Annotated[str | None, Option("--format", metavar="F", help=f"{', '.join(FORMATS)}.")] = None,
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
    jobs = plan_outputs(inputs, outputs or [], format_names)
    model_files = stamps.model_files(setup.model)
    protect_inputs(jobs, model_files)
    with _runner(setup, scheduler) as (detector, run):
        detector.resolve(options)  # checks the options, before any file is blamed for them
        method, left = "", jobs
        if jobs[0].targets[0].resumable:
            deciding = {**vars(options), "precision": setup.precision}
            method = stamps.method_stamp(detector.backend, detector.manifest, model_files, deciding)
            left = jobs if redo else list(unfinished(jobs, method))
            for folder in outputs if outputs and "yolo-obb" in format_names else ():
                write_class_list(Path(folder), detector.manifest.classes, say)
        tally = Tally(len(jobs), len(left))
        with progress_bar("detecting", LOG_SECONDS) as show:
            for outcome in run(left, options, method, lambda done: show(done / len(left))):
                tally.add(outcome)
        tally.finish(detector.description)


@contextmanager
def _runner(
    setup: DetectorSetup, scheduler: str | None
) -> Iterator[tuple[Detector | Cluster, Callable[..., Iterator[Outcome]]]]:
    """What has the model, and the `run_jobs` that uses it."""
    if scheduler is None:
        with setup.open() as detector:
            yield detector, partial(run_jobs, detector)
        return
    with needing_extra("cluster"):
        from skysift.jobs.cluster import plans, session
    with session.connect(scheduler, say) as connected:
        cluster = plans.Cluster(connected, setup.model, setup.backend, setup.settings)
        yield cluster, cluster.run_jobs
