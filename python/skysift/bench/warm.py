"""One set-up's figures once it is warm, measured in this process."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from skysift.backends.cpu.backend import CpuBackend
from skysift.backends.gpu.driver import Driver
from skysift.backends.protocol import Backend
from skysift.bench import machine
from skysift.bench.setups import SetUp
from skysift.bench.stages import STAGES, StageClock
from skysift.datasets.dataset import Dataset
from skysift.detector import Detector
from skysift.evaluation import Evaluation, Results, Rules, detect_all
from skysift.evaluation.results import MIN_SCORE
from skysift.pipeline.options import Options

MAX_SAMPLE = 200
"""Images, spread evenly over the set, for warming up and for latency."""


def measure(set_up: SetUp, options: Options, dataset: Dataset, rules: Rules, rounds: int) -> dict[str, Any]:
    """All figures of a run but the cold start's. docs/bench.md lists them."""
    backend = set_up.open()
    sample = replace(dataset, scenes=dataset.scenes[:: math.ceil(len(dataset.scenes) / MAX_SAMPLE)])
    clock = StageClock(backend)
    with Detector(backend=clock) as detector:
        # A back end compiles for each shape when it first comes, and for a lone tile apart from a stream.
        first_seconds, _ = _streamed(detector, sample, options)
        passes = sorted((_streamed(detector, dataset, options) for _ in range(rounds)), key=lambda timed: timed[0])
        _one_by_one(detector, clock, sample, options)
        stages = np.vstack([_one_by_one(detector, clock, sample, options) for _ in range(rounds)]) * 1000
        peak = machine.peak_megabytes()  # before scoring, which is no part of detection
    seconds, results = passes[rounds // 2]
    scored = Evaluation(results, dataset, rules).summary()
    return {
        "model": set_up.model,
        "backend": backend.name,
        "precision": backend.description.split()[0],
        "tile": set_up.tile or backend.max_tile,
        "hardware": _hardware(backend, set_up.device),
        **{key: scored[key] for key in ("map50", "ap50", "f1", "score")},
        "fps": len(dataset.scenes) / seconds,
        "fps_range": [len(dataset.scenes) / passes[index][0] for index in (-1, 0)],
        "first_pass_fps": len(sample.scenes) / first_seconds,
        "latency_ms": dict(zip(("median", "p99"), np.percentile(stages.sum(1), [50, 99]).tolist(), strict=True)),
        "stage_ms": dict(zip(STAGES, stages.mean(0).tolist(), strict=True)),
        "peak_mb": peak,
    }


def _streamed(detector: Detector, dataset: Dataset, options: Options) -> tuple[float, Results]:
    started = time.perf_counter()
    results = detect_all(detector, dataset, options=options)
    return time.perf_counter() - started, results


def _one_by_one(detector: Detector, clock: StageClock, dataset: Dataset, options: Options) -> list[list[float]]:
    """The seconds of each image and stage."""
    laps = []
    for scene in dataset.scenes:
        clock.lap()
        detector.detect(scene.image, MIN_SCORE, options=options, gsd=options.gsd or scene.fallback_gsd)
        laps.append(list(clock.lap().values()))
    return laps


def _hardware(backend: Backend, device: int) -> str:
    if isinstance(backend, CpuBackend):
        return f"{machine.processor()}, {backend.threads} thread{'s' * (backend.threads > 1)}"
    return Driver(device).gpu
