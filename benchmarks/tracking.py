"""Tracking on clips of real cars with known paths: identities, counts and speeds, and its time beside Ultralytics'."""

import argparse
import json
import statistics
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment
from timer import machine, record, time_side_by_side
from traffic_clips import CAMERAS, GSD, counting_lines, make_clip

from skysift import Detections, Detector, Options, ops
from skysift.analysis.tracking.counts import TrackCounts
from skysift.imagery.video import Video
from skysift.pipeline.request import class_scores
from skysift.pipeline.tracking import track_objects

FRAME, ID, BOX, VISIBLE, KMH, PARKED, GROUND = 0, 1, slice(2, 7), 7, 8, 9, slice(10, 12)
MATCH_IOU = 0.5
LEAST_VISIBLE = 0.75
"""A car of which less is in view is neither asked for nor held against a tracker."""
LEAST_KMH = 10
"""Speeds are compared from here up, since 5% of less is below what a pixel resolves."""
PEER_SCORE = 0.25


def matches(truth: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, int]:
    """The pairs of indexes of a car and a tracked box that overlap, and how many boxes are to be judged."""
    pairs, judged = [], 0
    for number in np.unique(truth[:, FRAME]):
        cars, boxes = np.flatnonzero(truth[:, FRAME] == number), np.flatnonzero(rows[:, FRAME] == number)
        overlaps, asked = ops.iou(truth[cars, BOX], rows[boxes, BOX]), truth[cars, VISIBLE] >= LEAST_VISIBLE
        hits = (overlaps >= MATCH_IOU) & asked[:, None]
        judged += np.count_nonzero(hits.any(0) | ~(overlaps[~asked] > 0.1).any(0))
        pairs += [(cars[car], boxes[box]) for car, box in zip(*np.nonzero(hits), strict=True)]
    return np.reshape(pairs, (-1, 2)).astype(int), judged


def identity(truth: np.ndarray, rows: np.ndarray) -> dict[str, float]:
    """IDF1 (Ristani et al., 2016), and the F1 of the boxes alone, which is the most that it could be."""
    pairs, judged = matches(truth, rows)
    cars, tracks = truth[pairs[:, 0], ID].astype(int), rows[pairs[:, 1], ID].astype(int)
    together = np.zeros((cars.max() + 1, tracks.max() + 1))
    np.add.at(together, (cars, tracks), 1)
    total = judged + np.count_nonzero(truth[:, VISIBLE] >= LEAST_VISIBLE)
    return {
        "IDF1": round(2 * together[linear_sum_assignment(together, maximize=True)].sum() / total, 4),
        "F1 of boxes": round(2 * len(set(pairs[:, 0])) / total, 4),
        "cars": len(set(truth[truth[:, VISIBLE] >= LEAST_VISIBLE, ID])),
        "tracks": len(set(rows[:, ID])),
        "cars with several ids": int(((together > 0).sum(1) > 1).sum()),
    }


def true_crossings(truth: np.ndarray, name: str) -> Counter[str]:
    """Between the first and the last sight of each car."""
    counts: Counter[str] = Counter()
    for car in np.unique(truth[:, ID]):
        points = truth[(truth[:, ID] == car) & (truth[:, VISIBLE] >= LEAST_VISIBLE)][:, GROUND]
        for line, ends in counting_lines(name).items() if len(points) > 1 else ():
            moves = shapely.linestrings(np.stack([points[:-1], points[1:]], 1))
            for x, y in np.diff(points, axis=0)[shapely.intersects(moves, shapely.linestrings(ends))][:1]:
                counts[
                    f"{line}: {('left', 'right')[int(x > 0)] if abs(x) > abs(y) else ('up', 'down')[int(y > 0)]}"
                ] += 1
    return counts


def accuracy(results: Iterator[Detections], truth: np.ndarray, clip: Path) -> dict[str, object]:
    counts, parts = TrackCounts(lines=clip.with_suffix(".geojson")), []
    for found in results:
        counts.add(found)
        numbers = np.full(len(found), found.origin.frame)
        parts.append(np.column_stack([numbers, found.track_ids, found.boxes, found.columns["speed_kmh"]]))
    rows = np.vstack(parts)
    pairs, _ = matches(truth, rows)
    cars, speeds = truth[pairs[:, 0]], rows[pairs[:, 1], -1]
    moving = cars[:, KMH] >= LEAST_KMH
    errors, wanted = np.abs(speeds[moving] / cars[moving, KMH] - 1), true_crossings(truth, clip.stem)
    return identity(truth, rows) | {
        "crossings": wanted.total(),
        "crossings missed or added": sum(abs(sum(counts.at(at).values()) - wanted[at]) for at in counts.places[1:]),
        "speed error, median": round(float(np.nanmedian(errors)), 4),
        "speed error, 95th percentile": round(float(np.nanpercentile(errors, 95)), 4),
        "speeds within 5%": round(float(np.mean(errors <= 0.05)), 4),
        "top speed of a parked car, km/h": float(np.nanmax(speeds[cars[:, PARKED] == 1])),
    }


def ask_peer(python: str, *arguments: object) -> dict[str, float]:
    command = [python, Path(__file__).with_name("tracking_peer.py"), *map(str, arguments)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def compare(detector: Detector, clip: Path, truth: np.ndarray, python: str | None) -> dict[str, object]:
    """skysift's tracker and Ultralytics', on the same boxes."""
    threshold, parts = class_scores(detector.manifest)[detector.class_names.index("vehicle")], []

    def stream(video: Path, options: Options) -> Iterator[Detections]:
        for found in detector.stream(video, options=options):
            boxes = found.boxes.copy()
            tall = boxes[:, 3] > boxes[:, 2]
            boxes[tall] = boxes[tall][:, [0, 1, 3, 2, 4]] + (0, 0, 0, 0, np.pi / 2)
            scores = np.interp(found.scores, (0, threshold, 1), (0, PEER_SCORE, 1))
            parts.append(np.column_stack([np.full(len(found), found.origin.frame), boxes, scores, found.class_ids]))
            yield found

    tracked = track_objects(stream, detector.manifest, clip, Options(gsd=GSD, classes=["vehicle"]))
    results = {"skysift": accuracy(tracked, truth, clip)}
    np.save(given := clip.with_suffix(".boxes.npy"), np.vstack(parts))
    for name in ("bytetrack", "botsort") if python else ():
        times = ask_peer(python, "boxes", clip, given, out := clip.with_suffix(f".{name}.npy"), name)
        results[name] = identity(truth, np.load(out)) | times
    return results


def speed(detector: Detector, clip: Path, options: argparse.Namespace) -> dict[str, object]:
    """From the file to tracks, with every pixel seen at full resolution."""
    frames, peer_seconds = Video(clip).frame_count, []
    contenders = {
        "detect": lambda: sum(map(len, detector.stream(clip, zoom=1))),
        "track": lambda: sum(map(len, detector.track(clip, zoom=1))),
    }
    if options.peer_weights:
        contenders["peer"] = lambda: peer_seconds.append(
            ask_peer(options.peer_python, "video", clip, options.peer_weights, "botsort")["seconds"]
        )
    detector.detect(next(iter(Video(clip))).pixels, zoom=1)
    seconds = {name: times["median"] for name, times in time_side_by_side(contenders, options.rounds, 0).items()}
    results = {"time added by tracking": round(seconds["track"] / seconds["detect"] - 1, 3)}
    if peer_seconds:
        seconds["peer"] = statistics.median(peer_seconds)  # its own clock, which leaves out its start
        results["times as fast as the peer"] = round(seconds["peer"] / seconds["track"], 2)
    return {"frames a second": {name: round(frames / taken, 1) for name, taken in seconds.items()}, **results}


def clip_of(name: str, seconds: float, options: argparse.Namespace) -> tuple[Path, np.ndarray]:
    """Made once, and kept."""
    clip = options.work / f"{seconds:g}s" / f"{name}.mp4"
    if not (truth := clip.with_suffix(".npy")).exists():
        clip.parent.mkdir(parents=True, exist_ok=True)
        np.save(truth, make_clip(options.dota, name, clip, seconds))
    return clip, np.load(truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "speed"])
    parser.add_argument("dota", type=Path, help="a folder with DOTA's first scenes, as JPEG")
    parser.add_argument("--model")
    parser.add_argument("--seconds", type=float, help="of each clip: by default, 12 for accuracy and 3 for speed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", help="of an environment with ultralytics and lap")
    parser.add_argument("--peer-weights", type=Path, help="for speed: a YOLO OBB model")
    parser.add_argument("--work", type=Path, default=Path("build/tracking"), help="keeps the clips")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    results: dict[str, object] = {"machine": machine()}
    with Detector(options.model, "cpu") as detector:
        if options.measure == "speed":
            results |= speed(detector, clip_of("turning", options.seconds or 3, options)[0], options)
        for name in CAMERAS if options.measure == "accuracy" else ():
            clip, truth = clip_of(name, options.seconds or 12, options)
            results[name] = compare(detector, clip, truth, options.peer_python)
    record(results, options.output)


if __name__ == "__main__":
    main()
