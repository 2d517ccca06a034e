"""Running the network over an image at given zooms.

Nothing here reads a pixel or calls a back end. Each step is a generator that yields a `Batch` and is sent its boxes, so
the same steps serve one process and a cluster, and give the same result.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from skysift.core.candidates import Candidates
from skysift.core.detections import Detections
from skysift.core.window import Window
from skysift.pipeline.pyramid import Batch, Crop, Pyramid
from skysift.pipeline.recentre import only_large, windows_around_cut
from skysift.pipeline.request import Request
from skysift.pipeline.seams import WindowResults, join_windows

T = TypeVar("T")
Steps = Generator[Batch, Sequence[Candidates], T]
Windows = Mapping[float, Sequence[Window]]
ByZoom = dict[float, Detections]
"""Each pass's boxes, with the columns that `merge_passes` needs."""

ZONE_MARGIN = 192
"""Pixels of a view. An object that is centred in a zone reaches at most this far out of it, in a pass that suits it."""


class Passes:
    """The passes over one image, or over the `zones` in it. A pass runs once, however often it is asked for."""

    def __init__(self, pyramid: Pyramid, request: Request, zones: np.ndarray | None = None) -> None:
        """`zones` are shapely geometries in the image's pixels."""
        self.pyramid, self.request, self.zones = pyramid, request, zones
        self.side = max(pyramid.view(1).width, pyramid.view(1).height)
        self.done: ByZoom = {}

    def cover(self, zooms: Iterable[float], is_last: bool = False) -> Steps[ByZoom]:
        """The boxes of a whole pass at each zoom."""
        zooms = sorted(zooms, reverse=True)
        windows = {zoom: self._windows(zoom) for zoom in zooms if zoom not in self.done}
        # Small windows cut many objects, and most of those are too small for a coarser pass to see well.
        recentres = self.request.tile <= self.request.manifest.tile and any(len(grid) > 1 for grid in windows.values())
        results = yield from self._run(windows, self.zones is not None, is_last and not recentres)
        joined = {zoom: self._joined(zoom, results[zoom]) for zoom in results}
        if recentres:
            centred = {zoom: windows_around_cut(joined[zoom], self._size(zoom), self.request) for zoom in joined}
            for zoom, more in (yield from self._run(centred, True, is_last)).items():
                if more:
                    joined[zoom] = self._joined(zoom, results[zoom] + only_large(more, self.request.overlap))
        self.done |= {zoom: self._in_image(zoom, found) for zoom, found in joined.items()}
        return {zoom: self.done[zoom] for zoom in zooms}

    def probe(self, windows: Windows) -> Steps[ByZoom]:
        """The boxes in those windows of each zoom's view."""
        results = yield from self._run(windows, is_partial=True, is_last=False)
        return {zoom: self._in_image(zoom, self._joined(zoom, results[zoom])) for zoom in results}

    def _windows(self, zoom: float) -> list[Window]:
        view = self.pyramid.view(zoom)
        if self.zones is None:
            return list(self.request.grid(view.width, view.height))
        from skysift.pipeline.regions import windows_over  # shapely is slow to load

        longest_m = self.request.sizes.length_m[self.request.wanted, 1].max(initial=0)
        margin = min(ZONE_MARGIN, longest_m / view.gsd) if view.gsd else ZONE_MARGIN
        return windows_over(self.zones, margin, view, self.request)

    def _run(self, windows: Windows, is_partial: bool, is_last: bool) -> Steps[dict[float, WindowResults]]:
        for zoom in windows:
            self.pyramid.view(zoom)
        crops = self.pyramid.in_reading_order(Crop(zoom, window) for zoom in windows for window in windows[zoom])
        found = dict(zip(crops, (yield Batch(crops, is_partial, is_last)), strict=True)) if crops else {}
        return {zoom: [(window, found[Crop(zoom, window)]) for window in windows[zoom]] for zoom in windows}

    def _size(self, zoom: float) -> tuple[int, int]:
        return self.pyramid.view(zoom).width, self.pyramid.view(zoom).height

    def _joined(self, zoom: float, results: WindowResults) -> Detections:
        return join_windows(results, self._size(zoom), self.request)

    def _in_image(self, zoom: float, found: Detections) -> Detections:
        view = self.pyramid.view(zoom)
        sides = np.sort(found.boxes[:, 2:4])[:, ::-1] * (self.pyramid.view(1).zoom / view.zoom)
        return replace(found, boxes=view.to_image(found.boxes)).with_columns(zoom=float(zoom), sides=sides)
