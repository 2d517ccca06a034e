"""Detections over a whole set, from a model or from files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from skysift.core.boxes import Floats, Integers
from skysift.core.detections import Detections
from skysift.datasets.classes import find_classes, rename_classes
from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.detector import Detector
from skysift.pipeline.options import Options

if TYPE_CHECKING:
    from skysift.analysis.zones import PixelZones
    from skysift.core.origin import Origin

MIN_SCORE = 0.01
"""A model is run down to this score, so that its curves reach their ends."""
DEFAULT_SCORE = 0.25
"""The threshold for results that come with none."""


@dataclass(frozen=True, eq=False)
class Results:
    """N detections in a set's images. They are not `Detections`, since result files hold any quadrilaterals."""

    corners: Floats
    """(N, 4, 2) pixels."""
    scores: Floats
    scene_ids: Integers
    """(N,) indexes the set's scenes."""
    class_ids: Integers
    """(N,) indexes `class_names`."""
    class_names: tuple[str, ...]
    default_scores: tuple[float, ...] = ()
    """The model's threshold for each class, if it is known."""

    @classmethod
    def of(cls, per_image: Iterable[Detections], default_scores: Sequence[float] = ()) -> Results:
        """Joins one model's detections in each of a set's images, in the set's order."""
        parts = []
        for scene_id, found in enumerate(per_image):  # only arrays are kept, as a result may hold its image
            parts.append((found.corners, found.scores, np.full(len(found), scene_id), found.class_ids))
        corners, scores, scene_ids, class_ids = map(np.concatenate, zip(*parts, strict=True))
        return cls(corners, scores.astype(np.float64), scene_ids, class_ids, found.class_names, tuple(default_scores))

    def take(self, rows: np.ndarray) -> Results:
        """The detections that a mask or row numbers select."""
        columns = self.corners[rows], self.scores[rows], self.scene_ids[rows], self.class_ids[rows]
        return Results(*columns, self.class_names, self.default_scores)

    def best_first(self) -> Results:
        """Equal scores keep their order. The devkit's own sort is not stable, and differs between processors."""
        return self.take(np.argsort(-self.scores, kind="stable"))

    def class_ids_in(self, classes: Sequence[str], class_map: Mapping[str, str]) -> Integers:
        """For each of `class_names`, once it is renamed, its index in `classes`, or -1."""
        return find_classes(rename_classes(self.class_names, class_map), classes)


def detect_all(
    detector: Detector,
    dataset: Dataset,
    progress: Callable[[float], None] = lambda _: None,
    *,
    options: Options | None = None,
    **changes: Any,
) -> Results:
    """Runs a detector on each image of a set, down to `MIN_SCORE`.

    Args:
        detector: The model to run.
        dataset: The images, which are opened as `LabelledImage.open` does and searched only around their regions.
        progress: Called with the share of the images that are done.
        options: Detection's options. Their `gsd` and `bands` override the set's, and their score is not used.
        **changes: Any field of `Options`, such as `tile=512`.

    Raises:
        InputError: An image cannot be read.
    """
    options = replace(replace(options or Options(), **changes), score=MIN_SCORE)
    images = [(scene.image, _options_for(scene, options)) for scene in dataset.scenes]

    def run() -> Iterable[Detections]:
        for done, found in enumerate(detector.stream(images, options=options), 1):
            yield found
            progress(done / len(dataset.scenes))

    manifest = detector.manifest
    return Results.of(run(), [manifest.score if p.score is None else p.score for p in manifest.class_profiles()])


def _options_for(scene: LabelledImage, options: Options) -> Options:
    scene = replace(scene, bands=tuple(options.bands)) if options.bands else scene
    own: dict[str, Any] = {"gsd": options.gsd or scene.fallback_gsd, "bands": scene.bands}
    if scene.region is not None:  # a box that finds an object at the region's edge may be centred beyond it
        own["zones"] = _Region(scene.region.buffer(scene.boxes[:, 2:4].max(initial=0) / 2))
    return replace(options, **own)


@dataclass(frozen=True)
class _Region:
    """Ground in one image's pixels, in the form that detection takes zones in."""

    shape: shapely.Geometry

    def on(self, origin: Origin) -> PixelZones:
        from skysift.analysis.zones import PixelZones  # pyproj is slow to load

        return PixelZones(("labelled",), np.array([self.shape], object))
