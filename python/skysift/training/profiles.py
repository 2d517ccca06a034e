"""What a run measures of each class for the manifest: the sizes that it learns, and a default score."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skysift.core.manifest import ClassProfile, Manifest
from skysift.datasets.dataset import class_key
from skysift.evaluation import Evaluation
from skysift.evaluation.curves import Curve
from skysift.training.corpus import Corpus

DRAWS = 4000
LENGTH_PERCENTILES = (1, 99)
MIN_OBJECTS = 10
"""A class with fewer held-out objects takes the threshold of all classes together."""
F1_TOLERANCE = 0.02
THRESHOLDS = np.arange(2, 91) / 100


def with_sizes(manifest: Manifest, corpus: Corpus) -> Manifest:
    """With the resolutions and the lengths at which `corpus` shows things. A class that it lacks keeps its profile."""
    rng = np.random.default_rng(0)
    class_ids, pixels, metres = np.zeros((3, DRAWS))
    for draw in range(DRAWS):
        (source, _, zoom), index, _ = corpus.draw_object(rng)
        length = source.boxes[index, 2]
        class_ids[draw], pixels[draw], metres[draw] = (
            source.class_ids[index],
            length * zoom,
            length * (source.image.gsd or 0),
        )

    def measured(profile: ClassProfile, drawn: np.ndarray) -> ClassProfile:
        if not drawn.any():
            return profile
        low, high = np.percentile(pixels[drawn], LENGTH_PERCENTILES).tolist()
        typical = float(np.median(metres[drawn])) if metres[drawn].all() else None
        return ClassProfile(profile.score, length_px=(low, high), typical_length_m=typical)

    profiles = (measured(profile, class_ids == index) for index, profile in enumerate(manifest.class_profiles()))
    known = [source.image.gsd or 0.0 for source in corpus.sources]
    gsd = (corpus.recipe.resolutions or (min(known), max(known))) if all(known) else None
    return replace(manifest, profiles=tuple(profiles), gsd=gsd)


def with_scores(manifest: Manifest, evaluation: Evaluation) -> Manifest:
    """With a default score for each class that `evaluation`'s set labels, and one for all the rest."""
    overall = threshold(Curve(evaluation.results.scores, evaluation.matches, sum(evaluation.counts.values())))
    if overall is None:
        return manifest
    scores = dict.fromkeys(map(class_key, evaluation.dataset.classes), overall)
    for name, curve in evaluation.curves.items():
        if curve.objects >= MIN_OBJECTS:
            scores[class_key(name)] = threshold(curve) or overall
    pairs = zip(manifest.classes, manifest.class_profiles(), strict=True)
    profiles = (replace(profile, score=scores.get(class_key(name), profile.score)) for name, profile in pairs)
    return replace(manifest, score=overall, profiles=tuple(profiles))


def threshold(curve: Curve) -> float | None:
    """A score with nearly the best F1, or None if nothing was found.

    The very best often lies at the edge of a plateau, just above one lucky object. The plateau's middle carries
    over better to other images.
    """
    f1 = np.array([curve.at(score)["f1"] for score in THRESHOLDS])
    plateau = THRESHOLDS[f1 >= (1 - F1_TOLERANCE) * f1.max()]
    return float(plateau[(len(plateau) - 1) // 2]) if f1.any() else None
