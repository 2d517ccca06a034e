"""What `skysift detect` says of each input, and of the whole run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from skysift.cli.console import say, summary
from skysift.core.scale import Scale
from skysift.errors import InputError
from skysift.jobs.stamps import Input
from skysift.jobs.write import Outcome


class Tally:
    def __init__(self, total: int, left: int) -> None:
        self._total = total
        self.failed: set[Input] = set()
        self._counts: Counter[str] = Counter()
        self._scales: list[tuple[float | None, Scale]] = []
        self._frames = self._off_the_map = 0
        if left < total:
            say(f"already done: {total - left} of {total} (--redo runs them again)")

    def add(self, outcome: Outcome) -> None:
        source = outcome.job.name
        if outcome.error is not None:
            if isinstance(outcome.error.__cause__, BrokenPipeError):
                raise outcome.error.__cause__  # as after `| head`: typer exits without a word
            if self._total == 1:
                raise outcome.error
            self.failed.add(outcome.job.source)
            message = " ".join(str(outcome.error).splitlines())
            say(f"skysift: error: {message if source in message else f'{source}: {message}'}")
            return
        self._counts += outcome.counts
        self._scales.append((outcome.gsd, outcome.scale))
        self._frames += outcome.frames
        self._off_the_map += not outcome.on_map
        frames = f", summed over {outcome.frames} frame{'s' * (outcome.frames > 1)}" if outcome.frames else ""
        for line in (f"{source}: {summary(outcome.counts)}{frames}", *outcome.notes):
            say(line)

    def finish(self, backend: str, is_survey: bool) -> None:
        """Raises `InputError` if any input failed. A survey gets no sum, which would count some objects twice."""
        done = len(self._scales)
        if done > 1 and not is_survey:
            say(f"in {done} files: {summary(self._counts)}")
        if self._frames > 1:
            say("counts that are summed over frames are not of distinct objects: `skysift track` counts each once")
        for line in describe_scales(self._scales):
            say(line)
        if self._off_the_map:
            say(f"not on the map{_share(self._off_the_map, done)}: results are in pixels, or on the image's own grid")
        if done:
            say(f"used the {backend}")
        if self.failed:
            raise InputError(f"{len(self.failed)} of {self._total} inputs failed; the same command will try only those")


def describe_scales(scales: Sequence[tuple[float | None, Scale]]) -> Iterator[str]:
    """Lines on what was chosen, from each input's stated resolution and its scale."""
    if outside := sum(not scale.zooms for _, scale in scales):
        yield f"nothing was searched{_share(outside, len(scales))}, as no zone touches the image"
        scales = [(gsd, scale) for gsd, scale in scales if scale.zooms]
    if stated := [(gsd, scale) for gsd, scale in scales if gsd]:
        gsds, chosen = zip(*stated, strict=True)
        yield f"ground resolution{_share(len(stated), len(scales))}: {_span(gsds)} m a pixel; {_zooms(chosen)}"
    if unknown := [scale for gsd, scale in scales if not gsd]:
        estimates = [scale.estimated_gsd for scale in unknown if scale.estimated_gsd]
        implied = f"; objects suggest about {_span(estimates, 2)} m a pixel" if estimates else ""
        yield f"no ground resolution{_share(len(unknown), len(scales))} (--gsd gives one){implied}; {_zooms(unknown)}"
    for names, count in Counter(scale.too_small for _, scale in scales if scale.too_small).items():
        yield f"too small to see at this resolution{_share(count, len(scales))}: {', '.join(names)}"


def _zooms(scales: Sequence[Scale]) -> str:
    if len(plans := {scale.zooms for scale in scales}) == 1:
        return "searched at zoom " + ", ".join(f"{zoom:.3g}" for zoom in plans.pop())
    coarser = ", and coarser" if any(len(zooms) > 1 for zooms in plans) else ""
    return f"searched at zoom {_span([zooms[0] for zooms in plans], 3)}{coarser}"


def _share(count: int, total: int) -> str:
    return "" if count == total else f" for {count} of {total} files"


def _span(values: Collection[float], digits: int = 3) -> str:
    return " to ".join(dict.fromkeys(f"{value:.{digits}g}" for value in (min(values), max(values))))
