"""The training images, indexed so that any object or any patch of ground can be drawn at random."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from skysift.core.boxes import Floats
from skysift.datasets.dataset import Dataset
from skysift.errors import InputError
from skysift.training.augment import log_uniform
from skysift.training.recipe import Recipe
from skysift.training.sources import Sampling, Source, sources_of
from skysift.training.store import PixelStore

BALANCE = 0.2
"""Each class of each set is drawn in proportion to its count to this power: 0 is even, 1 is as labelled."""
OTHER_GROUND_SHARE = 0.6
"""The share of ground that comes from the sets that supply it, where there are any."""
HARD_NEGATIVE_SHARE = 0.4
"""The share of a set's ground that is cut around its hard negatives, where it has any."""
SMALL_OBJECT_ZOOMS = (0.8, 2.5)
"""For an object that is shorter than the length drawn for it. Enlarging adds no detail, so it goes part of the way."""
MIN_IMAGE_PIXELS = 96
"""An image is not shrunk below this to bring an object to length: the crop would be mostly padding."""


class Spot(NamedTuple):
    """A place to cut a crop around."""

    source: Source
    focus: Floats
    """x, y in the image."""
    zoom: float


class Corpus:
    """Draws from `datasets`, whose images it decodes into `store`. See `sources_of` for `infers`."""

    def __init__(
        self,
        datasets: Sequence[Dataset],
        classes: Sequence[str],
        store: PixelStore,
        recipe: Recipe,
        samplings: Sequence[Sampling] = (),
        infers: bool = True,
    ) -> None:
        samplings = samplings or [Sampling()] * len(datasets)
        self.class_count, self.recipe = len(classes), recipe
        self._sets = sources_of(datasets, samplings, classes, store, recipe, infers)
        self.sources = [source for sources in self._sets for source in sources]
        self._lengths = {classes.index(name): sizes for name, *sizes in recipe.lengths if name in classes}

        self._objects = np.array(  # (N, 4): set, image, object and class
            [
                (set_id, image_id, index, source.class_ids[index])
                for set_id, sources in enumerate(self._sets)
                for image_id, source in enumerate(sources)
                for index in np.flatnonzero(~source.difficult)
            ]
        )
        if not len(self._objects):
            raise InputError(f"{', '.join(map(str, datasets))} has no labelled object to learn from")
        set_ids, class_ids = self._objects[:, 0], self._objects[:, 3]
        _, groups, counts = np.unique(set_ids * len(classes) + class_ids, return_inverse=True, return_counts=True)
        emphasis = np.array([dict(recipe.emphasis).get(name, 1.0) for name in classes])
        weights = np.array([sampling.weight for sampling in samplings])
        self._object_chances = np.cumsum(weights[set_ids] * emphasis[class_ids] * counts[groups] ** (BALANCE - 1))
        self._ground_chances = np.cumsum(
            [i not in set_ids if s.ground_weight is None else s.ground_weight for i, s in enumerate(samplings)]
        )
        self._hard_negatives = [
            [Spot(source, row[:2], row[2]) for source in sources for row in source.hard_negatives]
            for sources in self._sets
        ]

    def draw_object(self, rng: np.random.Generator) -> tuple[Spot, int, int]:
        """An object's spot, its index in its image, and its set's index. Rare classes are favoured."""
        set_id, image_id, index, class_id = self._objects[_choose(self._object_chances, rng)]
        source = self._sets[set_id][image_id]
        if class_id in self._lengths:
            low, usual, high = np.log(self._lengths[class_id])
            zoom = math.exp(rng.triangular(low, usual, high)) / source.boxes[index, 2]
            zoom = max(zoom, MIN_IMAGE_PIXELS / min(source.image.size))
            if zoom > 1:
                zoom = log_uniform(rng, SMALL_OBJECT_ZOOMS[0], min(zoom, SMALL_OBJECT_ZOOMS[1]))
        else:
            zoom = self._any_zoom(source, rng)
        return Spot(source, source.boxes[index, :2], zoom), index, set_id

    def draw_ground(self, set_id: int, zoom: float, rng: np.random.Generator) -> Spot:
        """Anywhere, in place of an object of that set at that zoom.

        Much of it comes from the same set at the same zoom, since a set's look must not say that objects are near.
        """
        elsewhere = self._ground_chances[-1] > 0 and rng.random() < OTHER_GROUND_SHARE
        if elsewhere:
            set_id = _choose(self._ground_chances, rng)
        if (hard := self._hard_negatives[set_id]) and rng.random() < HARD_NEGATIVE_SHARE:
            spot = hard[rng.integers(len(hard))]
            return spot._replace(zoom=spot.zoom * log_uniform(rng, 0.8, 1.25))
        source = self._sets[set_id][rng.integers(len(self._sets[set_id]))]
        if elsewhere or not self._lengths:
            zoom = self._any_zoom(source, rng)
        return Spot(source, _anywhere_in(source, rng), zoom)

    def _any_zoom(self, source: Source, rng: np.random.Generator) -> float:
        gsd, resolutions = source.image.gsd, self.recipe.resolutions
        if gsd is None or resolutions is None:
            return log_uniform(rng, *self.recipe.scales)
        return gsd / log_uniform(rng, *resolutions)


def _anywhere_in(source: Source, rng: np.random.Generator) -> Floats:
    """x, y of a point in its labelled part."""
    if source.region is None:
        return rng.uniform(0.05, 0.95, 2) * source.image.size
    # Each zone gets the same chance, however far apart they lie in a large raster.
    zones = shapely.get_parts(source.region)
    corners = np.clip(np.reshape(zones[rng.integers(len(zones))].bounds, (2, 2)), 0, source.image.size)
    return rng.uniform(*corners)


def _choose(cumulative_chances: Floats, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_chances, rng.random() * cumulative_chances[-1], "right"))
