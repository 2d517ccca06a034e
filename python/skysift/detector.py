"""The pipeline: read, tile, run, merge."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import TracebackType

from skysift.backends import open_backend
from skysift.backends.protocol import Backend, Settings
from skysift.backends.shared import SharedBackend
from skysift.core.detections import Detections
from skysift.errors import InputError
from skysift.imagery.images import ImageLike
from skysift.imagery.video import is_video
from skysift.pipeline.request import Request
from skysift.pipeline.sweep import Sweeps
from skysift.zoo import catalog


class Detector:
    """Finds objects in images of any size. One detector can be shared between threads.

    `model` is a shipped model's name, a run folder or a model file. Where an option is None,
    the model or the back end chooses.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        backend: str | Backend = "auto",
        *,
        precision: str | None = None,
        threads: int | None = None,
        device: int = 0,
    ) -> None:
        if isinstance(backend, str):
            backend = open_backend(backend, catalog.locate(model), Settings(precision, threads, device))
        self._backend = SharedBackend(backend)
        self.backend = backend.name
        self.description = f"{backend.name} back end, {backend.description}"
        self.manifest = backend.manifest
        self.class_names = backend.manifest.classes

    def detect(
        self,
        image: ImageLike,
        score: float | None = None,
        *,
        tile: int | None = None,
        overlap: int | None = None,
        gsd: float | None = None,
        zoom: float = 1,
        bands: Sequence[int] | None = None,
        classes: Sequence[str] | None = None,
        nms: float | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Detections:
        """The objects in an image file or an H x W x 3 RGB array that score at least `score`, best first.

        `tile` and `overlap` are in pixels, `gsd` is metres a pixel and overrides the file's own, `zoom` shrinks
        or enlarges what the network sees, `bands` are red, green and blue counted from 1, `classes` are the names
        to keep, and `nms` is the overlap at which the weaker of two boxes goes. `progress` is called with the share
        of the image that is done, 0 to 1.
        """
        if isinstance(image, str | os.PathLike) and is_video(Path(image)):
            raise InputError(f"{os.fspath(image)} is a video: Detector.stream gives a result for each frame")
        (found,) = self.stream(
            [image],
            score,
            tile=tile,
            overlap=overlap,
            gsd=gsd,
            zoom=zoom,
            bands=bands,
            classes=classes,
            nms=nms,
            progress=progress,
        )
        return found

    def stream(
        self,
        images: Iterable[ImageLike] | str | os.PathLike[str],
        score: float | None = None,
        *,
        tile: int | None = None,
        overlap: int | None = None,
        gsd: float | None = None,
        zoom: float = 1,
        bands: Sequence[int] | None = None,
        classes: Sequence[str] | None = None,
        nms: float | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Iterator[Detections]:
        """`detect` for each image, or each frame of a video, in turn, reading the next few while these are run."""
        self._backend.check_open()
        if isinstance(images, str | os.PathLike):
            images = [images]
        request = Request.of(self.manifest, score, tile, overlap, gsd, zoom, bands, classes, nms, progress)
        return Sweeps(images, request).results(self._backend)

    def close(self) -> None:
        """Frees the model and its threads. Detection under way in another thread ends with an error."""
        self._backend.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()
