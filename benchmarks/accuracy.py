"""The default model beside the peer's published weights, on other people's imagery.

python benchmarks/accuracy.py SHARED CORPUS [--model M] [--kept-out] [-o FILE]

Both are scored by the same code: all-point AP and F1 at an IoU of 0.3. Where a label is upright, it is compared with
the upright box around each detection. The peer is fed in tiles and resized, and its better way counts, set by set.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from published_peer import SCORE, PublishedPeer
from timer import record

from skysift import Detections, Detector, ops
from skysift.core.boxes import bounds
from skysift.datasets import load_dataset
from skysift.datasets.dataset import LabelledImage
from skysift.evaluation.curves import Curve
from skysift.evaluation.matching import FALSE
from skysift.imagery.scene import read_image
from skysift.training.sources import UPRIGHT_RADIANS

MATCH_IOU, MIN_SCORE = 0.3, 0.02
SETS = {
    **{"cars-minsk": "vehicle", "cars-munich": "vehicle", "planes-airbus": "plane", "tanks-airbus": "storage-tank"},
    **dict.fromkeys(("ships-hrsc", "ships-masati", "ships-chips"), "ship"),
    **dict.fromkeys(("courts", "courts-dota"), "tennis-court"),
}


def validation_sets(corpus: Path) -> dict[str, tuple[str, list[LabelledImage]]]:
    return {name: (kind, load_dataset(corpus / name / "val").scenes) for name, kind in SETS.items()}


def kept_out_sets(shared: Path, corpus: Path) -> dict[str, tuple[str, list[LabelledImage]]]:
    """The sets that the recipe's trial rounds never saw. Their `train` images say nothing of a later model."""
    vedai = [scene.take(scene.names != "boat") for scene in load_dataset(shared / "data/vedai").scenes]
    return {
        "cars-minsk": ("vehicle", load_dataset(corpus / "cars-minsk/train").scenes),
        "ships-chips": ("ship", load_dataset(corpus / "ships-chips/train").scenes[::4]),
        "vedai": ("vehicle", vedai),
    }


def matches(found: Detections, scene: LabelledImage) -> np.ndarray:
    """For each detection, best first, the best label that is still free, or FALSE."""
    extents = bounds(found.boxes).reshape(-1, 2, 2)
    enclosing = np.column_stack([extents.mean(1), np.ptp(extents, axis=1), np.zeros(len(found))])
    is_upright = np.abs(scene.boxes[:, 4]) < UPRIGHT_RADIANS
    overlaps = np.where(is_upright, ops.iou(enclosing, scene.boxes), ops.iou(found.boxes, scene.boxes))
    result = np.full(len(found), FALSE)
    for index, row in enumerate(overlaps):
        if row.max(initial=0) >= MATCH_IOU:
            result[index] = row.argmax()
            overlaps[:, row.argmax()] = 0
    return result


def curve(results: Sequence[Detections], scenes: Sequence[LabelledImage], kind: str) -> Curve:
    results = [found[kind] for found in results]
    scores = np.concatenate([found.scores for found in results])
    matched, order = np.concatenate(list(map(matches, results, scenes))), np.argsort(-scores, kind="stable")
    return Curve(scores[order], matched[order], sum(len(scene.names) for scene in scenes))


def score_ours(detector: Detector, kind: str, scenes: Sequence[LabelledImage]) -> dict[str, float]:
    images = [scene.image for scene in scenes]
    ranked, chosen = (curve(list(detector.stream(images, score)), scenes, kind) for score in (MIN_SCORE, None))
    return {"ap": ranked.all_point_ap(), **chosen.at(0)}


def score_peer(peer: PublishedPeer, kind: str, scenes: Sequence[LabelledImage]) -> dict[str, float]:
    ways = [curve([way(read_image(s.image)) for s in scenes], scenes, kind) for way in (peer.tiled, peer.resized)]
    best = max(ways, key=Curve.all_point_ap)
    return {"ap": best.all_point_ap(), **best.at(SCORE)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--kept-out", action="store_true", help="score the sets that the trial rounds left out")
    parser.add_argument("-o", dest="output", type=Path)
    arguments = parser.parse_args()
    sets = (
        kept_out_sets(arguments.shared, arguments.corpus) if arguments.kept_out else validation_sets(arguments.corpus)
    )
    peer, results = PublishedPeer(arguments.shared / "peers/yolo26n-obb-dota-int8.tflite"), {}
    with Detector(arguments.model) as detector:
        for side, score, model in (("skysift", score_ours, detector), ("peer", score_peer, peer)):
            rows = {name: score(model, *labelled) for name, labelled in sets.items()}
            rows["mean"] = {key: np.mean([row[key] for row in rows.values()]) for key in ("ap", "f1")}
            results[side] = {name: {k: round(float(v), 3) for k, v in row.items()} for name, row in rows.items()}
    record(results, arguments.output)


if __name__ == "__main__":
    main()
