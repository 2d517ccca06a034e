"""One detector in a program that runs for long, on several threads."""

import ctypes
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from tests.pipeline.test_seams import Outliner, draw

from skysift import Detector, SkysiftError

FRAMES = int(os.environ.get("SKYSIFT_TEST_FRAMES", "800"))
needs_glibc = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def resident_mb():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def content(found):
    return found.boxes.tobytes(), found.scores.tobytes(), found.class_ids.tobytes()


@needs_glibc
def test_frames_from_four_threads_give_the_results_of_one_in_flat_memory(detector, scene):
    frames = [scene[140:236, left : left + 96] for left in range(70, 220, 6)]

    def run(thread, total):
        """Two threads stream, and two detect frame by frame."""
        images = (frames[(number + thread) % len(frames)].copy() for number in range(total))
        results = detector.stream(images, 0.05) if thread % 2 else (detector.detect(image, 0.05) for image in images)
        return map(content, results)

    alone = [list(run(thread, len(frames))) for thread in range(4)]
    assert len(set(alone[0])) > len(frames) / 2

    def matches(thread, total):
        return sum(found == alone[thread][number % len(frames)] for number, found in enumerate(run(thread, total)))

    memory = []
    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            assert list(pool.map(matches, range(4), [FRAMES // 16] * 4)) == [FRAMES // 16] * 4
            memory.append(resident_mb())
    print("MB after each quarter:", memory)
    assert memory[-1] - memory[0] < 4  # 150 frames that were kept would be more


@needs_glibc
def test_closing_frees_memory_and_threads(scene):
    closed, memory, threads = [], [], set(threading.enumerate())
    for _ in range(3):
        with Detector("vhr10", "cpu", threads=1) as detector:
            assert len(list(detector.stream([scene[:256, :256]] * 2))) == 2
        closed.append(detector)
        memory.append(resident_mb())
    print("MB after each close:", memory)
    assert memory[-1] - memory[0] < 8 and set(threading.enumerate()) <= threads


def test_closing_ends_the_streams_of_other_threads_with_an_error(scene):
    detector, under_way = Detector("vhr10", "cpu"), threading.Barrier(4, timeout=100)

    def frames():
        for number in count():
            if number == 12:
                under_way.wait()
            yield scene[140:236, 100:196]

    def run(thread):
        with pytest.raises(SkysiftError, match="this detector is closed"):
            for _ in detector.stream(frames()) if thread else map(detector.detect, frames()):
                pass

    with ThreadPoolExecutor(3) as pool:
        results = pool.map(run, range(3))
        under_way.wait()
        detector.close()
        assert len(list(results)) == 3


def test_a_back_end_is_closed_once_and_only_when_no_thread_is_in_it():
    backend, closes = Outliner(lag=0), []
    backend.close = lambda: closes.append(1)
    detector = Detector(backend=backend)

    def frames():
        detector.close()
        assert not closes
        yield from [draw(64, 64, [[30, 30, 20, 10, 0]])] * 2

    with pytest.raises(SkysiftError, match="closed"):
        list(detector.stream(frames()))
    detector.close()
    assert closes == [1]


def test_how_far_a_back_end_runs_ahead_changes_nothing():
    class Tied(Outliner):
        def _outline(self, tile):
            found = super()._outline(tile)
            return found._replace(scores=np.ones_like(found.scores))

    image = draw(700, 700, [[x, y, 200, 20, 0.4] for x in (200, 480) for y in range(90, 650, 110)])
    assert len({content(Detector(backend=Tied(lag)).detect(image)) for lag in (0, 3, 100)}) == 1
