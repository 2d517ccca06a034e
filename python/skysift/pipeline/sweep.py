"""The tiles of one image after another, and what is found in them."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from skysift.backends.protocol import Backend, Tile
from skysift.core.candidates import Candidates
from skysift.core.detections import Detections
from skysift.core.window import Window
from skysift.imagery.images import ImageLike, open_raster
from skysift.imagery.raster import is_blank, read_part
from skysift.imagery.resolution import Zoom, ground_resolution, pixel_sides
from skysift.imagery.video import is_video, read_frames
from skysift.pipeline import seams, tiling
from skysift.pipeline.looks import SecondLooks
from skysift.pipeline.request import Request


class Sweep:
    """One image. Its tiles go out ahead of their results, and a result can ask for more tiles."""

    def __init__(self, image: ImageLike, frame: int | None, request: Request) -> None:
        raster = open_raster(image, request.bands)
        sides = (request.gsd, request.gsd) if request.gsd else pixel_sides(raster.origin)
        self._request, self._zoom = request, Zoom.into(request.manifest.gsd, sides, request.zoom)
        self._origin = replace(raster.origin, gsd=ground_resolution(sides), zoom=self._zoom.factor, frame=frame)
        self._raster = self._zoom.apply(raster)
        self.grid = tiling.plan(self._raster.origin.width, self._raster.origin.height, request.tile, request.overlap)
        self._looks = SecondLooks(self.grid, request.manifest.tile)
        self._windows, self._unread = iter(self.grid), len(self.grid)
        self._waiting_looks: deque[Window] = deque()
        self._running: deque[tuple[Window, bool]] = deque()  # and whether it is a second look
        self._found: dict[tuple[bool, int, int], seams.Sightings] = {}  # by whether a look, top and left

    @property
    def has_windows(self) -> bool:
        return bool(self._unread or self._waiting_looks)

    @property
    def is_done(self) -> bool:
        return not self.has_windows and not self._running

    @property
    def share_done(self) -> float:
        """1 only at the end: the last share stands for the second looks."""
        running = sum(not is_look for _, is_look in self._running)
        return 1.0 if self.is_done else (len(self.grid) - self._unread - running) / (len(self.grid) + 1)

    def next_tile(self) -> Tile | None:
        """The next window's pixels, or None if they are blank."""
        if is_look := bool(self._waiting_looks):
            window = self._waiting_looks.popleft()
        else:
            window, self._unread = next(self._windows), self._unread - 1
            oldest = next((running for running, is_look in self._running if not is_look), window)
            self._raster.release(oldest.top - self._looks.height * 5 // 8)  # as far up as its second looks can reach
            self._raster.read_ahead(window.bottom + self.grid.tops.step * window.left / self.grid.width)
        return self._start(window, is_look)

    def _start(self, window: Window, is_look: bool) -> Tile | None:
        part = read_part(self._raster, window)
        if is_blank(part):
            return None
        self._running.append((window, is_look))
        return Tile(part, window.shape)

    def add(self, candidates: Candidates) -> None:
        """The result of the oldest tile that has none yet."""
        window, is_look = self._running.popleft()
        self._waiting_looks += self.record(window, candidates, is_look)

    def run_part(self, backend: Backend, windows: Sequence[Window]) -> list[tuple[Window, Candidates]]:
        """Only those windows, top first and less the blank ones, for another process's sweep to `record`."""

        def tiles() -> Iterator[Tile]:
            for window in sorted(windows, key=lambda window: window.top):
                self._raster.release(window.top)
                if (tile := self._start(window, False)) is not None:
                    yield tile

        results = backend.run(tiles(), self._request.tile_score, self._request.nms)
        return [(self._running.popleft()[0], candidates) for candidates in results]

    def record(self, window: Window, candidates: Candidates, is_look: bool) -> list[Window]:
        """Returns the second looks that a tile's result asks for. Tiles come in the grid's order."""
        if not len(candidates.scores):
            return []
        found, looks = seams.Sightings.of(candidates.take(self._request.wanted[candidates.class_ids]), window), []
        if is_look:
            found = seams.owned_by_look(self.grid, found)
        elif len(self.grid) > 1:
            looks = self._looks.needed_by(found)
            found = seams.owned_by_tile(self.grid, found)
        self._found[is_look, window.top, window.left] = found
        return looks

    def pair_lone_look(self) -> None:
        """For a run of just one tile, the CPU back end compiles another network, which takes longer than two tiles."""
        if len(self._waiting_looks) == 1:
            self._waiting_looks *= 2

    def result(self) -> Detections:
        request, manifest = self._request, self._request.manifest
        parts = [self._found[key] for key in sorted(self._found)]  # so that timing never decides between equal scores
        found = seams.merge(self.grid, seams.Sightings.together(parts), request.nms, manifest.nms_metric)
        boxes, scores, class_ids = found.take(found.scores >= request.score)
        return Detections(self._zoom.undo(boxes), scores, class_ids, manifest.classes, self._origin)

    def close(self) -> None:
        self._raster.close()


class Sweeps:
    """Keeps a back end fed across images, and gives their results in order."""

    def __init__(self, images: Iterable[ImageLike], request: Request) -> None:
        self._images, self._request = _with_frames(images), request
        self._open: deque[Sweep] = deque()
        self._running: deque[Sweep] = deque()  # one entry for each tile that the back end has
        self._exhausted = False
        self._failure: Exception | None = None
        """Held back, since reading runs ahead: the images before a bad one still get their results."""

    def results(self, backend: Backend) -> Iterator[Detections]:
        try:
            while self._open or not self._exhausted:  # again, if the last results ask for second looks
                for candidates in backend.run(self._tiles(), self._request.tile_score, self._request.nms):
                    self._running.popleft().add(candidates)
                    yield from self._finished()
                yield from self._finished()
                if self._open:
                    self._open[0].pair_lone_look()
        finally:
            self._images.close()
            for sweep in self._open:
                sweep.close()
        if self._failure is not None:
            raise self._failure

    def _finished(self) -> Iterator[Detections]:
        self._report()
        while self._open and self._open[0].is_done:
            with closing(self._open.popleft()) as sweep:
                found = sweep.result()
            yield found
            self._report()

    def _report(self) -> None:
        if self._request.progress and self._open:
            self._request.progress(self._open[0].share_done)

    def _tiles(self) -> Iterator[Tile]:
        while sweep := next((sweep for sweep in self._open if sweep.has_windows), None) or self._open_next():
            try:
                tile = sweep.next_tile()
            except Exception as error:
                self._abandon(sweep, error)
                continue
            if tile is not None:
                self._running.append(sweep)
                yield tile
            elif sweep.is_done:
                return  # no tile's result will announce it, and blank images must not pile up
            else:
                self._report()

    def _open_next(self) -> Sweep | None:
        if self._exhausted:
            return None
        try:
            self._open.append(Sweep(*next(self._images), self._request))
            return self._open[-1]
        except StopIteration:
            self._exhausted = True
        except Exception as error:
            self._exhausted, self._failure = True, error
        return None

    def _abandon(self, failed: Sweep, error: Exception) -> None:
        """Give up that image and those after it."""
        self._exhausted, self._failure = True, error
        while failed in self._open:
            self._open.pop().close()


def _with_frames(images: Iterable[ImageLike]) -> Generator[tuple[ImageLike, int | None], None, None]:
    """Each image, or each frame of a video with its number."""
    for image in images:
        if isinstance(image, str | os.PathLike) and is_video(Path(image)):
            yield from ((pixels, number) for number, pixels in enumerate(read_frames(Path(image))))
        else:
            yield image, None
