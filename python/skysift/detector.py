"""The detector: a model on a back end, and the calls that run it."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from types import TracebackType
from typing import Any

from skysift.backends import open_backend
from skysift.backends.protocol import Backend, Settings
from skysift.backends.shared import SharedBackend
from skysift.core.cores import usable_cores
from skysift.core.detections import Detections
from skysift.errors import InputError
from skysift.imagery.scene import Source
from skysift.pipeline.feed import feed, is_one_source, names_video
from skysift.pipeline.options import Options
from skysift.pipeline.request import Request
from skysift.pipeline.stream import Stream
from skysift.zoo import catalog


class Detector:
    """Finds objects in images of any size. One detector can be shared between threads.

    Args:
        model: A shipped model's name, a run folder or a model file. By default, `aerial`.
        backend: auto, cpu, cuda or tensorrt.
        precision: int8, bf16 or fp32 on the CPU; fp16 or fp32 on a GPU. By default, the fastest that the model has.
        threads: CPU threads. By default, one for each core.
        device: Which GPU.

    Raises:
        ModelError: The model is missing or damaged.
        BackendError: The back end cannot run here.
        OptionError: An argument is impossible.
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
        self._readers = threads or usable_cores()
        self.backend = backend.name
        self.description = f"{backend.name} back end, {backend.description}"
        self.manifest = backend.manifest
        self.class_names = backend.manifest.classes

    def detect(
        self,
        image: Source,
        score: float | None = None,
        *,
        options: Options | None = None,
        progress: Callable[[float], None] | None = None,
        **changes: Any,
    ) -> Detections:
        """Finds the objects in one image.

        Args:
            image: A path or URL, an array, bytes, a binary file, a PIL image, a rasterio dataset or a DataArray.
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
        if names_video(image):
            raise InputError(f"{os.fspath(image)} is a video: Detector.stream gives a result for each frame")
        (found,) = self.stream([image], score, options=options, progress=progress, **changes)
        return found

    def stream(
        self,
        images: Iterable[Source] | str | os.PathLike[str],
        score: float | None = None,
        *,
        options: Options | None = None,
        progress: Callable[[float], None] | None = None,
        **changes: Any,
    ) -> Iterator[Detections]:
        """`detect` for each image, or each frame of a video, in order.

        A list, or any other collection, is read a few images ahead. An iterator may be a live source, so each of its
        images is copied, and its result is given before the next is asked for.

        Args:
            images: Images and videos, or just one. A pair of an image and an `Options` gives that image its own
                options, all but `score` and `nms`.

        The other arguments and the errors are those of `detect`. The images before a bad one get their results.
        """
        sources: Any = [images] if is_one_source(images) else images
        options = _combined(options, score, changes)
        return _raising(self.attempt(sources, options, progress, is_live=not isinstance(sources, Collection)))

    def track(
        self,
        video: Iterable[Source] | str | os.PathLike[str],
        score: float | None = None,
        *,
        fps: float | None = None,
        options: Options | None = None,
        **changes: Any,
    ) -> Iterator[Detections]:
        """Follows each object through a video, with the camera's own motion taken out.

        Args:
            video: A video file, or its frames: images, or `skysift.imagery.video.Frame`s with their times. An iterator
                is a live source, and each of its results is given before the next frame is asked for.
            score: The score that a box needs to start a track. Weaker boxes may continue one.
            fps: Frames filmed each second. It times plain images, and overrides a video's timestamps.

        Yields:
            For each frame, its objects, with `track_ids` and the columns `time_s`, `speed_kmh`, `heading`, `ground_x`
            and `ground_y`. `gsd` and `zones` are those of the first frame, and zones do not limit the search.

        The other arguments and the errors are those of `detect`.
        """
        from skysift.pipeline.tracking import track_objects  # OpenCV and shapely are slow to load

        options = _combined(options, score, changes)
        return track_objects(self.stream, self.manifest, video, options, fps)

    def attempt(
        self,
        images: Iterable[Source],
        options: Options,
        progress: Callable[[float], None] | None = None,
        is_live: bool = False,
    ) -> Generator[Detections | Exception, None, None]:
        """Like `stream`, but an image that fails gives its error in place of a result, and the rest go on."""
        self._backend.check_open()
        request = self.resolve(options)
        stream = Stream(feed(images, request, self.resolve, is_live), self._readers, progress)
        return stream.outcomes(self._backend, request)

    def resolve(self, options: Options) -> Request:
        """Fills in what the options leave open. Raises `OptionError` if they do not suit the model."""
        return Request(options, self.manifest, self._backend.max_tile, self._backend.tile_step)

    def close(self) -> None:
        """Frees the model and its threads. Detection under way in another thread ends with an error."""
        self._backend.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()


def _combined(options: Options | None, score: float | None, changes: dict[str, Any]) -> Options:
    return replace(options or Options(), **(changes if score is None else changes | {"score": score}))


def _raising(outcomes: Generator[Detections | Exception, None, None]) -> Iterator[Detections]:
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome
