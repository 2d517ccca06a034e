"""skysift detect"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from skysift.backends.protocol import Settings
from skysift.cli import options
from skysift.cli.console import needing_extra, progress_bar, say
from skysift.cli.outputs import plan_outputs
from skysift.cli.tally import Tally
from skysift.detector import Detector
from skysift.errors import OptionError
from skysift.io.formats import FORMATS
from skysift.jobs import stamps
from skysift.jobs.plan import protect_inputs
from skysift.jobs.run import run_jobs, unfinished
from skysift.jobs.write import Outcome, write_class_list
from skysift.pipeline.request import Request

if TYPE_CHECKING:
    from skysift.jobs.cluster.plans import Cluster

LOG_SECONDS = 10


def detect(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, videos, or folders of them.")],
    outputs: Annotated[
        list[str] | None,
        Option("--output", "-o", metavar="OUT", help="A file for one input, a folder for several. Default: stdout."),
    ] = None,
    formats: Annotated[str | None, Option("--format", metavar="F", help=f"{', '.join(FORMATS)}.")] = None,
    model: options.Model = None,
    backend: options.Backend = "auto",
    score: Annotated[float | None, Option(metavar="S", help="The lowest score to keep, from 0 to 1.")] = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    gsd: options.Gsd = None,
    zoom: options.Zoom = 1,
    bands: Annotated[str | None, Option(metavar="3,2,1", help="The red, green and blue bands, from 1.")] = None,
    classes: Annotated[str | None, Option(metavar="A,B", help="Keep only these classes.")] = None,
    nms: options.Nms = None,
    precision: options.Precision = None,
    device: options.Device = 0,
    threads: options.Threads = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this dask.distributed scheduler.")
    ] = None,
    redo: Annotated[bool, Option("--redo", help="Also redo the results that a folder already has.")] = False,
) -> None:
    """Find objects in images or videos, and write them as oriented boxes."""
    format_names = _names(formats) or []
    jobs = plan_outputs(inputs, outputs or [], format_names)
    model_files = stamps.model_files(model)
    protect_inputs(jobs, model_files)
    chosen: dict[str, Any] = {"score": score, "tile": tile, "overlap": overlap, "gsd": gsd, "zoom": zoom, "nms": nms}
    chosen |= {"bands": _band_numbers(bands), "classes": _names(classes)}
    with _runner(model, backend, Settings(precision, threads, device), scheduler) as (detector, run):
        Request.of(detector.manifest, **chosen)  # checks the options, before any file is blamed for them
        method, left = "", jobs
        if jobs[0].targets[0].resumable:
            deciding = {**chosen, "precision": precision}
            method = stamps.method_stamp(detector.backend, detector.manifest, model_files, deciding)
            left = jobs if redo else list(unfinished(jobs, method))
            for folder in outputs if outputs and "yolo-obb" in format_names else ():
                write_class_list(Path(folder), detector.manifest.classes, say)
        tally = Tally(len(jobs), len(left))
        with progress_bar("detecting", LOG_SECONDS) as show:
            for outcome in run(left, chosen, method, lambda done: show(done / len(left))):
                tally.add(outcome)
        tally.finish(detector.description)


@contextmanager
def _runner(
    model: str | None, backend: str, settings: Settings, scheduler: str | None
) -> Iterator[tuple[Detector | Cluster, Callable[..., Iterator[Outcome]]]]:
    """What has the model, and the `run_jobs` that uses it."""
    if scheduler is None:
        with Detector(model, backend, **vars(settings)) as detector:
            yield detector, partial(run_jobs, detector)
        return
    with needing_extra("cluster"):
        from skysift.jobs.cluster import plans, session
    with session.connect(scheduler, say) as connected:
        cluster = plans.Cluster(connected, model, backend, settings)
        yield cluster, cluster.run_jobs


def _names(text: str | None) -> list[str] | None:
    return None if text is None else sorted({name.strip() for name in text.split(",")})


def _band_numbers(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise OptionError(f"--bands takes three numbers such as 3,2,1, not {text!r}") from None
