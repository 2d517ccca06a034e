"""Measuring set-ups on a labelled set. Each gets fresh processes, so none inherits another's memory or warmth."""

from __future__ import annotations

import hashlib
import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from skysift.bench import machine
from skysift.bench.setups import SetUp
from skysift.datasets.dataset import Dataset, LabelledImage, class_key
from skysift.detector import Detector
from skysift.errors import BackendError, OptionError, SkysiftError
from skysift.evaluation import Rules, scored_part
from skysift.imagery.scene import image_size
from skysift.imagery.synthetic import draw_scene
from skysift.pipeline.options import Options

COLD_SIDE = 1024


def runnable(
    set_ups: Sequence[SetUp], options: Options, dataset: Dataset, rules: Rules, say: Callable[[str], None]
) -> list[SetUp]:
    """Refuses mistakes before the long part, and has any engine built before a cold start is timed.

    A combination that cannot be, such as a float model in int8, is left out if each of its choices is in another.
    """
    kept, refused = [], {}
    for set_up in dict.fromkeys(set_ups):
        own = set_up.with_tile(options)
        try:
            backend = set_up.open()
        except OptionError as error:
            refused[set_up] = error
            continue
        with Detector(backend=backend) as detector:
            detector.resolve(own)
            scored_part(dataset, backend.manifest.classes, rules)
        kept.append(set_up)
    used = {choice for set_up in kept for choice in enumerate(astuple(set_up))}
    for set_up, reason in refused.items():
        if not used.issuperset(enumerate(astuple(set_up))):
            raise reason
    for set_up, reason in refused.items():
        say(f"leaving out {set_up}: {reason}")
    return kept


def benchmark(
    set_ups: Sequence[SetUp], options: Options, dataset: Dataset, rules: Rules, rounds: int, say: Callable[[str], None]
) -> dict[str, Any]:
    """docs/bench.md lists the keys of the result."""
    about = describe_set(scored_part(dataset, dataset.classes, rules))
    runs = []
    with tempfile.TemporaryDirectory(prefix="skysift-") as folder:
        reply, image = Path(folder, "reply.json"), Path(folder, "scene.jpg")
        Image.fromarray(draw_scene(COLD_SIDE, COLD_SIDE)).save(image, quality=90)
        for number, set_up in enumerate(set_ups, 1):
            say(f"measuring {number} of {len(set_ups)}: {set_up}")
            own = set_up.with_tile(options)
            run = _in_fresh_process(set_up, reply, options=own, dataset=dataset, rules=rules, rounds=rounds)
            run["megapixels_per_second"] = run["fps"] * about["megapixels"] / about["images"]
            runs.append(run | _cold_start(set_up, replace(own, bands=None), reply, image, rounds))
    return {"data": about, "machine": machine.describe(), "rounds": rounds, "runs": runs}


def describe_set(dataset: Dataset) -> dict[str, Any]:
    """`id` comes from the images' sizes and labels alone, so a copy in another place or order has the same one."""
    sizes = [image_size(scene.image) for scene in dataset.scenes]
    digests = sorted(map(_digest, dataset.scenes, sizes))
    return {
        "name": str(dataset),
        "id": hashlib.sha256(b"".join(digests)).hexdigest()[:12],
        "images": len(sizes),
        "objects": len(dataset.objects.corners),
        "megapixels": sum(width * height for width, height in sizes) / 1e6,
    }


def _digest(scene: LabelledImage, size: tuple[int, int]) -> bytes:
    corners = np.rint(scene.corners).astype(int).tolist()
    labels = zip(map(class_key, scene.names.tolist()), map(sorted, corners), scene.difficult.tolist(), strict=True)
    return hashlib.sha256(json.dumps([size, sorted(labels)]).encode()).digest()


def _cold_start(set_up: SetUp, options: Options, reply: Path, image: Path, rounds: int) -> dict[str, Any]:
    seconds = []
    for _ in range(rounds):
        started = time.time()
        first = _in_fresh_process(set_up, reply, options=options, image=image)
        seconds.append(first["finished"] - started)
    return {"cold_start_seconds": statistics.median(seconds), "cold_start_mb": first["peak_mb"]}


def _in_fresh_process(set_up: SetUp, reply: Path, **job: object) -> dict[str, Any]:
    # -P keeps the user's folder off the import path. Stdout is for the results, whatever a library prints.
    command = [sys.executable, "-P", "-m", "skysift.bench.worker", str(reply)]
    request = pickle.dumps({"set_up": set_up, **job})
    if status := subprocess.run(command, input=request, stdout=subprocess.DEVNULL).returncode:
        raise BackendError(f"the process that measured {set_up} ended with status {status}")
    answer = json.loads(reply.read_text())
    if "error" in answer:
        raise SkysiftError(answer["error"])
    return answer
