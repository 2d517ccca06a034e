"""Turning what a caller gives `stream` into tasks."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from skysift.core.detections import Detections
from skysift.core.scale import Scale
from skysift.imagery.arrays import MAX_UNNAMED_BANDS
from skysift.imagery.images import is_url
from skysift.imagery.scene import Source
from skysift.imagery.video import Frame, Video, is_video
from skysift.pipeline.options import Options
from skysift.pipeline.request import Request
from skysift.pipeline.search import needs_estimate
from skysift.pipeline.task import ImageTask

Feed = Generator[ImageTask | None, None, None]
"""None asks that all earlier tasks be finished, and their results given out, before the next is taken."""

RETRY_FRAMES = 30
"""Until a frame of a video shows its scale, every so many frames are tried."""


def feed(sources: Iterable[Source], request: Request, resolve: Callable[[Options], Request], is_live: bool) -> Feed:
    """A task for each image, and for each frame of a video.

    Args:
        sources: Images, videos or `Frame`s, each alone or in a pair with its own `Options`.
        request: For those without. Its score and NMS threshold hold for all, since one run of a back end serves them.
        resolve: Makes a request of options.
        is_live: Whether asking for the next source may block, or overwrite the last.
    """
    frames = _FrameScale()
    for source in sources:
        own = request
        if isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Options):
            source, own = source[0], resolve(replace(source[1], score=request.options.score, nms=request.options.nms))
        if isinstance(source, Frame):
            yield from frames.tasks(replace(source, pixels=source.pixels.copy()) if is_live else source, own)
        elif names_video(source):
            with Video(Path(source)) as video:
                for frame in video:
                    yield from frames.tasks(frame, own)
        else:
            yield ImageTask(source.copy() if is_live and isinstance(source, np.ndarray) else source, own)
        if is_live:
            yield None


def is_one_source(given: object) -> bool:
    """Whether that is one image or video, and not several. An image's array, bytes and file can be iterated too."""
    if (shape := getattr(given, "shape", None)) is not None:
        return len(shape) == 2 or (len(shape) == 3 and shape[2] <= MAX_UNNAMED_BANDS)
    is_file = isinstance(given, str | os.PathLike | bytes | bytearray | io.IOBase)
    return is_file or not (isinstance(given, Iterable) or hasattr(given, "__getitem__"))


def names_video(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and not is_url(source) and is_video(Path(source))


class _FrameScale:
    """Finds a video's scale once, and gives it to the later frames."""

    def __init__(self) -> None:
        self._scale: Scale | None = None

    def tasks(self, frame: Frame, request: Request) -> Iterator[ImageTask | None]:
        is_settled = self._scale is not None and (self._scale.estimated_gsd or self._scale.zooms[:1] != (1,))
        if frame.number == 0 or (not is_settled and frame.number % RETRY_FRAMES == 0):
            self._scale = None
        task = ImageTask(frame, request, self._scale)
        yield task
        if self._scale is None and needs_estimate(request, request.options.gsd):
            yield None
            self._scale = task.outcome.scale if isinstance(task.outcome, Detections) else None
