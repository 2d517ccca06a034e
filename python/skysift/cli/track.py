"""skysift track"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from skysift.cli.console import progress_bar, say, summary
from skysift.cli.options import DetectorSetup, shared_options
from skysift.cli.tally import describe_scales
from skysift.core.files import check_writable, failing_to_write
from skysift.errors import OptionError, OutputError
from skysift.imagery.video import Video
from skysift.pipeline.options import Options

if TYPE_CHECKING:
    from skysift.analysis.tracking.counts import TrackCounts
    from skysift.io.results import Add

LOG_SECONDS = 10
STDOUT = "-"


@shared_options
def track(
    video: Annotated[Path, Argument(metavar="VIDEO", help="A video from a camera that looks down.")],
    outputs: Annotated[
        list[str] | None,
        Option("--output", "-o", metavar="OUT", help=".csv, .geojson, .gpkg, .txt (MOT) or .mp4. Default: stdout."),
    ] = None,
    format: Annotated[
        str | None, Option(metavar="F", help="csv, geojson or mot, for stdout or a name that does not say.")
    ] = None,
    zones: Annotated[
        Path | None, Option(metavar="FILE", help="Polygons on the first frame, to count in and between.")
    ] = None,
    lines: Annotated[Path | None, Option(metavar="FILE", help="Lines on the first frame, to count across.")] = None,
    counts: Annotated[Path | None, Option(metavar="FILE", help="Write the counts as CSV.")] = None,
    fps: Annotated[
        float | None, Option(metavar="N", help="Frames filmed each second, if not as played: for a time lapse.")
    ] = None,
    *,
    setup: DetectorSetup,
    options: Options,
) -> None:
    """Follow each object through a video, and write its path, its speed and counts."""
    from skysift.analysis.tracking.counts import TrackCounts
    from skysift.analysis.zones import Zones
    from skysift.io.counts import check_counts_file, write_counts

    with Video(video) as opened:
        frame_count = opened.frame_count
    outputs = outputs or ([] if counts else [STDOUT])
    files = [Path(out) for out in outputs if out != STDOUT] + ([counts] if counts else [])
    _check_files(files, [video, video.with_suffix(".SRT"), video.with_suffix(".srt"), zones, lines])
    if counts:
        check_counts_file(counts)
    options = replace(options, zones=Zones.read(zones) if zones else None)
    tally = TrackCounts(options.zones, lines)

    with ExitStack() as stack:
        writers = [_writer(out, format, video, tally) for out in dict.fromkeys(outputs)]
        detector = stack.enter_context(setup.open())
        show = stack.enter_context(progress_bar("tracking", LOG_SECONDS))
        adders: list[Add] = []
        notes: set[str] = set()
        gsd: float | None = None
        for frames, found in enumerate(detector.track(video, options=options, fps=fps), 1):
            tally.add(found)
            if frames == 1:  # only now, so that input that does not open leaves nothing, not even a folder
                adders = [stack.enter_context(writer) for writer in writers]
            for add in adders:
                add(found)
            for note in found.origin.notes if found.origin else ():
                if note not in notes:
                    notes.add(note)
                    say(note)
            gsd = gsd or (found.origin.gsd if found.origin else None)
            show(min(frames / frame_count, 1) if frame_count else 0)
        if counts:
            write_counts(counts, tally.counts, tally.places, options.classes or detector.class_names)

    say(f"{summary(tally.at())}, each counted once over {frames} frames ({detector.description})")
    for place in tally.places[1:]:
        say(f"{place}: {summary(found_there) if (found_there := tally.at(place)) else 0}")
    for line in describe_scales([(gsd, found.scale)] if found.scale else []):
        say(line)
    if not gsd:
        say("the scale is unknown, so there are no speeds: give --gsd, the metres a pixel in the first frame")


def _check_files(outputs: list[Path], inputs: list[Path | None]) -> None:
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise OptionError("two outputs have the same name")
    for path in outputs:
        check_writable(path)
        if path.exists() and any(source and source.exists() and path.samefile(source) for source in inputs):
            raise OutputError(f"{path} is an input, and will not be overwritten")


def _writer(out: str, format: str | None, video: Path, tally: TrackCounts) -> AbstractContextManager[Add]:
    """The extension picks the format. `format` settles stdout, and an extension that no format has."""
    from skysift.io.formats import BINARY, formats_ending
    from skysift.io.tracks import TRACK_FORMATS, track_format, writing_tracks

    if format not in (None, *TRACK_FORMATS):
        raise OptionError(f"{format} does not hold tracks: use {', '.join(TRACK_FORMATS)}")
    if out != STDOUT:
        name = format if format and not formats_ending(Path(out)) else track_format(Path(out))
        return writing_tracks(out, name, source=video, counts=tally)
    if format in BINARY:
        raise OptionError(f"{format} needs a file: give -o NAME.{format}")
    return _to_stdout(format or "csv", video)


@contextmanager
def _to_stdout(format: str, video: Path) -> Iterator[Add]:
    from skysift.io.tracks import encoding_tracks

    with failing_to_write("to stdout"), encoding_tracks(sys.stdout.buffer, format, video) as add:
        yield failing_to_write("to stdout")(add)
