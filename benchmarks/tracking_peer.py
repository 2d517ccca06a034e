"""Runs Ultralytics' trackers for tracking.py, in the peer's own environment.

    boxes VIDEO BOXES.npy OUT.npy TRACKER     tracks the boxes that it is given
    video VIDEO WEIGHTS TRACKER               file to tracks, at the video's own resolution

It prints its times as JSON.
"""

import json
import os
import sys
import time

os.environ |= {"YOLO_OFFLINE": "true", "CI": "true", "ORT_DISABLE_TELEMETRY": "1", "YOLO_AUTOINSTALL": "false"}

import cv2
import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.engine.results import OBB
from ultralytics.trackers.track import TRACKER_MAP
from ultralytics.utils import YAML, IterableSimpleNamespace
from ultralytics.utils.checks import check_yaml


def boxes(video: str, given: str, out: str, name: str) -> dict[str, float]:
    """`given` has a row of frame, box, score and class for each box, with 0.25 as the score that starts a track."""
    settings = IterableSimpleNamespace(**YAML.load(check_yaml(f"{name}.yaml")))
    settings.track_buffer = 75  # as long as skysift waits for a moving object
    tracker, table, capture, rows, seconds = TRACKER_MAP[name](settings), np.load(given), cv2.VideoCapture(video), [], 0
    for number in range(int(table[:, 0].max()) + 1):
        frame = capture.read()[1]
        started = time.process_time()
        tracks = tracker.update(OBB(table[table[:, 0] == number, 1:].astype(np.float32), frame.shape[:2]), frame)
        seconds += time.process_time() - started
        rows += [(number, track[5], *track[:5]) for track in tracks]
    np.save(out, rows)
    return {"CPU ms a frame": round(1000 * seconds / (number + 1), 2)}


def video(path: str, weights: str, name: str) -> dict[str, float]:
    model, frame = YOLO(weights, task="obb"), cv2.VideoCapture(path).read()[1]
    size = [-(-side // 32) * 32 for side in frame.shape[:2]]
    model(frame, imgsz=size, verbose=False)
    torch.set_num_threads(len(os.sched_getaffinity(0)))  # or it leaves a core idle
    started = time.perf_counter()
    frames = sum(1 for _ in model.track(path, imgsz=size, tracker=f"{name}.yaml", stream=True, verbose=False))
    return {"frames": frames, "seconds": time.perf_counter() - started}


if __name__ == "__main__":
    print(json.dumps({"boxes": boxes, "video": video}[sys.argv[1]](*sys.argv[2:])))
