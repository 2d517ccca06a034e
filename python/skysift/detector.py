"""The pipeline: read, tile, run, merge."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any

from skysift.backends import open_backend
from skysift.backends.protocol import Backend, Settings
from skysift.backends.shared import SharedBackend
from skysift.core.detections import Detections
from skysift.errors import InputError
from skysift.imagery.images import ImageLike
from skysift.imagery.video import is_video
from skysift.pipeline.options import Options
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
        options: Options | None = None,
        progress: Callable[[float], None] | None = None,
        **changes: Any,
    ) -> Detections:
        """Finds the objects in one image.

        Args:
            image: An image file or an H x W x 3 RGB array.
            score: The lowest score to keep. By default, each class has its own.
            options: All options as one object.
            progress: Called with the share of the image that is done, from 0 to 1.
            **changes: Any field of `Options`, such as `gsd=0.3` or `classes=["ship"]`. These override `options`.

        Returns:
            The boxes, best first, in pixels of the image.

        Raises:
            InputError: The image cannot be read, or is a video.
            OptionError: An option is out of range, or names a class or band that does not exist.
            BackendError: The detector is closed.
        """
        if isinstance(image, str | os.PathLike) and is_video(Path(image)):
            raise InputError(f"{os.fspath(image)} is a video: Detector.stream gives a result for each frame")
        (found,) = self.stream([image], score, options=options, progress=progress, **changes)
        return found

    def stream(
        self,
        images: Iterable[ImageLike] | str | os.PathLike[str],
        score: float | None = None,
        *,
        options: Options | None = None,
        progress: Callable[[float], None] | None = None,
        **changes: Any,
    ) -> Iterator[Detections]:
        """`detect` for each image, or each frame of a video, in turn, reading the next few while these are run."""
        self._backend.check_open()
        if isinstance(images, str | os.PathLike):
            images = [images]
        options = replace(options or Options(), **changes, **({} if score is None else {"score": score}))
        return Sweeps(images, Request.of(self.manifest, options, progress)).results(self._backend)

    def close(self) -> None:
        """Frees the model and its threads. Detection under way in another thread ends with an error."""
        self._backend.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()
