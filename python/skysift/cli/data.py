"""skysift data"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from skysift.cli.console import needing_extra, progress_bar, say
from skysift.cli.options import Bands, band_numbers

if TYPE_CHECKING:
    from skysift.datasets import Dataset

app = Typer(help="Convert, inspect and cut up labelled sets.")

Data = Annotated[str, Argument(metavar="DATA", help="A labelled set, or DATA:SPLIT for one of its splits.")]
Output = Annotated[Path, Option("--output", "-o", metavar="OUT", help="A new or empty folder.")]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Report = Annotated[Path | None, Option(metavar="DIR", help="Write charts to this new or empty folder.")]
ClassMap = Annotated[
    list[str] | None, Option("--map", metavar="A,B=C", help="Count classes A and B as C. It can be repeated.")
]
LabelledZones = Annotated[
    Path | None, Option("--zones", metavar="FILE", help="Polygons around the only ground that is labelled.")
]
CURVE_LENGTH = 12


@app.command()
def convert(
    data: Data,
    output: Output,
    to: Annotated[str, Option("--to", "--format", metavar="F", help="dota, yolo, yolo-obb, coco or labelme.")],
    drop_difficult: Annotated[bool, Option("--drop-difficult", help="Leave out difficult objects.")] = False,
    link: Annotated[bool, Option("--link", help="Link to the images instead of copying them.")] = False,
) -> None:
    """Write a set, with its splits, in another format."""
    from skysift.datasets import convert, load_splits

    splits = load_splits(data)
    if drop_difficult:
        splits = {name: convert.without_difficult(dataset) for name, dataset in splits.items()}
    losses = convert.convert(splits, output, to, link)
    announce(*splits.values())
    for line in losses:
        say(line)


@app.command()
def stats(data: Data, as_json: Json = False, report: Report = None) -> None:
    """Count objects by class. The report adds heat maps of their sizes and positions, and labelled images."""
    from skysift.core.folders import new_folder
    from skysift.datasets import load_dataset, stats

    dataset = load_dataset(data, need_images=report is not None)
    if report:
        with needing_extra("train"):
            from skysift.datasets.report import write_stats_report
        with new_folder(report) as folder:
            write_stats_report(dataset, folder)
    announce(dataset)
    summary = stats.summarise(dataset)
    print(json.dumps(summary) if as_json else stats.format_summary(summary))


@app.command()
def anchors(
    data: Data,
    k: Annotated[int, Option("-k", "--k", metavar="K", min=1, max=64, help="How many anchors to fit.")] = 9,
    seed: Annotated[int, Option(metavar="N", min=0)] = 0,
    as_json: Json = False,
    report: Report = None,
) -> None:
    """Fit anchor sizes by k-means on IoU, and show how AvgIoU grows with k."""
    from skysift.core.folders import new_folder
    from skysift.datasets import load_dataset
    from skysift.datasets.anchors import anchor_curve

    dataset = load_dataset(data, "train", need_images=False)
    curve = anchor_curve(dataset, max(k, CURVE_LENGTH), seed)
    chosen = curve[:k][-1]
    if report:
        with needing_extra("train"):
            from skysift.datasets.report import write_anchors_report
        with new_folder(report) as folder:
            write_anchors_report(dataset, curve, chosen, folder)
    announce(dataset)
    sizes, by_k = chosen.sizes.round(1).tolist(), {len(found.sizes): found.average_iou for found in curve}
    if as_json:
        return print(json.dumps({"anchors": sizes, "avg_iou": chosen.average_iou, "curve": by_k}))
    print(" k  AvgIoU", *(f"{count:2}  {value:6.3f}" for count, value in by_k.items()), sep="\n")
    print(f"\n{len(sizes)} anchors, short x long side in px:", *(f"{short:g}x{long:g}" for short, long in sizes))


@app.command()
def tile(
    data: Data,
    output: Output,
    tile: Annotated[int, Option(metavar="PX", help="The largest side of a tile.")] = 1024,
    overlap: Annotated[int | None, Option(metavar="PX", help="By default 192, or half a tile if that is less.")] = None,
    image_format: Annotated[str, Option("--format", metavar="F", help="png or jpg.")] = "png",
    skip_empty: Annotated[bool, Option("--skip-empty", help="Leave out tiles without objects.")] = False,
    bands: Bands = None,
) -> None:
    """Cut scenes and their labels into overlapping tiles, in DOTA layout."""
    from skysift.datasets import load_splits
    from skysift.datasets.tiles import Cutting, write_tiles

    cutting = Cutting(tile, min(192, tile // 2) if overlap is None else overlap, image_format, skip_empty)
    splits = {name: dataset.with_bands(band_numbers(bands)) for name, dataset in load_splits(data).items()}
    with progress_bar("cutting") as show:
        count = write_tiles(splits, output, cutting, show)
    announce(*splits.values())
    say(f"wrote {count} tiles to {output}")


def announce(*datasets: Dataset) -> None:
    """Says which splits were read, and what was left out of them or changed."""
    for dataset in datasets:
        say(f"{dataset}: {len(dataset.scenes)} images, {len(dataset.objects.corners)} objects")
    for note in dict.fromkeys(note for dataset in datasets for note in dataset.notes):
        say(note)
