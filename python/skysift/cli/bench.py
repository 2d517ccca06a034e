"""skysift bench"""

from __future__ import annotations

import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from skysift.cli.console import needing_extra, say
from skysift.cli.data import announce
from skysift.cli.options import Device, Threads, shared_options, split_names
from skysift.errors import OptionError
from skysift.pipeline.options import Options
from skysift.zoo import catalog

SHORT_STATUS, NOT_COMPARABLE_STATUS = 3, 4


@shared_options
def bench(
    data: Annotated[str, Argument(metavar="DATA", help="A labelled set, or DATA:SPLIT. By default, its val split.")],
    model: Annotated[list[str] | None, Option(metavar="M", help="A model to measure. Can be repeated.")] = None,
    backend: Annotated[list[str] | None, Option(metavar="B", help="A back end. Can be repeated.")] = None,
    precision: Annotated[list[str] | None, Option(metavar="P", help="A precision. Can be repeated.")] = None,
    tile: Annotated[list[int] | None, Option(metavar="PX", help="A tile size. Can be repeated.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw FPS against mAP, as PNG, SVG or PDF.")] = None,
    expect: Annotated[
        Path | None, Option(metavar="FILE", help="Check these claims. Exits with 3 if short, 4 if not comparable.")
    ] = None,
    rounds: Annotated[int, Option(metavar="N", min=1, help="Timed passes over the set. The median counts.")] = 3,
    classes: Annotated[str | None, Option(metavar="A,B", help="Score only these classes.")] = None,
    device: Device = 0,
    threads: Threads = None,
    *,
    options: Options,
) -> None:
    """Measure frames a second and mAP in the same run, for each combination of the choices."""
    from skysift.bench import claims, harness
    from skysift.bench.setups import SetUp
    from skysift.bench.table import format_report
    from skysift.datasets.load import load_dataset
    from skysift.datasets.regions import within_zones
    from skysift.evaluation import Rules

    claimed = claims.load_claims(expect) if expect else []
    dataset = load_dataset(data, "val")
    if plot:
        with needing_extra("train"):
            from skysift.bench.plot import SUFFIXES, write_plot
        if plot.suffix.lower() not in SUFFIXES:
            raise OptionError(f"the plot's name must end in one of {', '.join(SUFFIXES)}, not {plot}")
        if plot.exists() and any(plot.samefile(scene.image) for scene in dataset.scenes):
            raise OptionError(f"the plot would overwrite {plot}, which is an image of the set")
    if options.zones:  # the labels are limited to them too
        dataset, options = within_zones(dataset, options.zones), replace(options, zones=None)
    rules = Rules(score=options.score, classes=split_names(classes))
    default: list[Any] = [None]
    choices = product(model or [catalog.DEFAULT_MODEL], backend or ["auto"], precision or default, tile or default)
    asked = [SetUp(name, runner, kind, side, threads, device) for name, runner, kind, side in choices]
    set_ups = harness.runnable(asked, options, dataset, rules, say)
    announce(dataset)

    report = harness.benchmark(set_ups, options, dataset, rules, rounds, say)
    verdicts = [claims.judge(claim, report) for claim in claimed]
    if as_json:
        print(json.dumps(report | {"claims": [verdict._asdict() for verdict in verdicts]}))
    else:
        print(format_report(report), *(f"\n{v.outcome}: {v.claim}\n  {v.detail}" for v in verdicts), sep="\n")
    if plot:
        write_plot(report, plot)
    for outcome, status in (claims.SHORT, SHORT_STATUS), (claims.NOT_COMPARABLE, NOT_COMPARABLE_STATUS):
        if count := sum(verdict.outcome == outcome for verdict in verdicts):
            say(f"{outcome}: {count} of {len(verdicts)} claims")
            raise Exit(status)
