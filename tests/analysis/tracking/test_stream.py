import gc
import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.clips import texture
from tests.traffic import CLASSES, HEIGHT, THRESHOLDS, WIDTH, Traffic, driving, wandering

from skysift.analysis.tracking.smoothing import smooth
from skysift.analysis.tracking.stream import CAMERA_LOST, track
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
KMH = 0.15 * 3.6  # for a pixel a second


def follow(traffic, **options):
    return traffic.by_car(list(track(traffic.results(), THRESHOLDS, **options)))


def assert_one_id_each(cars):
    ids = [set(car["track_ids"]) for car in cars]
    assert [len(own) for own in ids] == [1] * len(cars) and len(set.union(*ids)) == len(cars)


@pytest.mark.parametrize("live", [False, True])
def test_speeds_and_headings_are_over_the_ground(live):
    moving = [driving(90, 100, 80, 0), driving(400, 130, -60, 0), driving(250, 280, 0, -30)]
    parked = [driving(140, 200 + 16 * bay) for bay in range(4)]
    traffic = Traffic(moving + parked, wandering)
    cars = follow(traffic, live=live)
    assert_one_id_each(cars)
    settled = slice(8 * live, None)  # a live track knows only its past
    for car, speed, heading in zip(cars, (80, 60, 30), (90, 270, 0), strict=False):
        assert car["speed_kmh"][settled] == pytest.approx(speed * KMH, rel=0.05 if speed > 30 else 0.08)
        assert np.abs((car["heading"][settled] - heading + 180) % 360 - 180).max() < 5
    for car, path in zip(cars, traffic.paths, strict=True):
        assert len(car["frame"]) == 45 and car["error"][settled].mean() < 0.4  # 0.63 before smoothing
        ground = np.column_stack([car["ground_x"], car["ground_y"]])
        assert ground == pytest.approx(np.array([path(time) for time in car["time_s"]]), abs=2)
    assert all((car["speed_kmh"] == 0).all() and np.isnan(car["heading"]).all() for car in cars[3:])


def test_a_wide_object_has_its_speed_before_it_has_travelled_its_own_width():
    ships = Traffic([driving(150, 100, 6, 0), driving(150, 200)], seconds=2, gsd=1.5, jitter=0.2)  # 45 by 20 m
    sailing, moored = follow(ships)
    assert sailing["speed_kmh"] == pytest.approx(6 * 1.5 * 3.6, rel=0.1) and not moored["speed_kmh"].any()


@pytest.mark.parametrize("fps", [10, 60])
def test_a_wide_box_that_jumps_once_is_not_moving(fps):
    times = np.arange(fps) / fps - 0.5
    for jump in times[1:]:
        centres = np.outer(times >= jump, [20.0, 0])  # 6 m, on an object 24 m wide
        one, whole = np.zeros(fps, int), np.ones(fps, bool)
        assert not smooth(one, times, centres, whole, np.array([80.0]), np.array([False]), 0.3)[1].any()


def test_crossing_paths_and_a_queue():
    def queueing(place):
        return lambda time: np.array([300 - 36 * place + 12 * (time - 2) * abs(time - 2), 260.0])

    crossing = [driving(100, 100, 70, 0), driving(240, 20, 0, 52), driving(420, 116, -90, 0)]
    cars = follow(Traffic([*crossing, *map(queueing, range(5))], seconds=4))
    assert_one_id_each(cars)
    assert cars[3]["speed_kmh"][30] < 4 and cars[3]["speed_kmh"][50] == pytest.approx(32 * KMH, rel=0.05)


def test_a_bridge_hides_cars_for_over_a_second():
    paths = [driving(150 - 55 * place, 100, 75, 0) for place in range(3)] + [driving(400, 118, -70, 0)]
    cars = follow(Traffic(paths, wandering, seconds=5, bridge=(200, 300)))
    assert_one_id_each(cars)
    assert all(np.diff(car["time_s"]).max() > 1 for car in cars)
    assert np.percentile(cars[1]["speed_kmh"], [5, 95]) == pytest.approx(75 * KMH, rel=0.05)


def test_two_frames_a_second():
    lanes = [driving(30 + 90 * place, 100, 80, 0) for place in range(2)] + [driving(440, 120, -80, 0)]
    cars = follow(Traffic([*lanes, driving(200, 140)], wandering, seconds=4, fps=2))
    assert_one_id_each(cars)
    assert cars[0]["speed_kmh"] == pytest.approx(80 * KMH, rel=0.05)


def test_weak_boxes_continue_a_track_but_start_none():
    traffic = Traffic([driving(50, 100, 60), driving(50, 200, 60)], score=lambda car, n: 0.9 if car and n < 5 else 0.2)
    never_strong, once_strong = follow(traffic)
    assert not never_strong and len(once_strong["frame"]) == 45


def test_flicker_is_filled_in_and_a_flash_is_no_object():
    def score(car, number):
        return 0.9 * (number % 5 not in (2, 3) if car else number in (20, 21))

    flash, flickering = follow(Traffic([driving(50, 100), driving(50, 200, 60)], score=score))
    assert not flash and flickering["frame"].tolist() == list(range(45)) and flickering["error"].max() < 1
    assert (flickering["score"] == 0).sum() == 18


def test_a_glimpse_of_a_moving_car_is_not_a_stop():
    (car,) = follow(Traffic([driving(50, 100, 60)], score=lambda car, number: 0.9 * (number < 15 or number == 30)))
    assert car["frame"][-1] == 30 and len(set(car["track_ids"])) == 1 and np.isnan(car["speed_kmh"][-1])


def test_a_track_has_the_class_of_most_of_its_boxes():
    (car,) = follow(Traffic([driving(50, 100, 60)], class_id=lambda car, number: number % 3 == 0))
    assert set(car["class"]) == {"car"} and len(set(car["track_ids"])) == 1


def test_one_object_with_a_box_of_each_class_is_one_track():
    def doubled(found):
        return Detections.concatenate([found, replace(found, scores=found.scores - 0.1, class_ids=found.class_ids + 1)])

    results = track(map(doubled, Traffic([driving(50, 100, 60)], seconds=1).results()), THRESHOLDS)
    assert [found.names for found in results] == [["car"]] * 15


def test_a_parked_car_is_the_same_when_the_camera_returns():
    def away_and_back(time):
        return np.array([[1, 0, -300 * np.sin(time * np.pi / 8) ** 2], [0, 1, 0], [0, 0, 1]])

    cars = follow(Traffic([driving(90, 100), driving(90, 116)], away_and_back, seconds=8))
    assert_one_id_each(cars)
    assert np.diff(cars[0]["time_s"]).max() > 4 and cars[0]["speed_kmh"].max() < 1


def test_no_speed_without_a_scale_or_a_time():
    traffic = Traffic([driving(50, 100, 60)], seconds=1, gsd=None)
    assert np.isnan(follow(traffic)[0]["speed_kmh"]).all()
    untimed = (replace(found, origin=replace(found.origin, time=None, gsd=0.1)) for found in traffic.results())
    (car,) = traffic.by_car(list(track(untimed, THRESHOLDS)))
    assert np.isnan(car["speed_kmh"]).all() and car["heading"] == pytest.approx(90, abs=5)


@pytest.mark.parametrize("waves", [False, True])
def test_over_ground_that_cannot_be_followed(waves):
    def over(found):
        pixels = texture(HEIGHT, WIDTH, found.origin.frame) if waves else np.full((HEIGHT, WIDTH, 3), 90, np.uint8)
        return replace(found, origin=replace(found.origin, image=pixels))

    last = list(track(map(over, Traffic([driving(50, 100, 60)], seconds=1).results()), THRESHOLDS))[-1]
    assert last.track_ids.tolist() == [1] and (CAMERA_LOST in last.origin.notes) == waves
    assert last.columns["speed_kmh"] == pytest.approx(np.nan if waves else 60 * KMH, rel=0.05, nan_ok=True)


def test_a_live_result_comes_before_the_next_frame():
    traffic = Traffic([driving(50, 100, 60)], seconds=1)
    for number, found in enumerate(track(traffic.results(), THRESHOLDS, live=True)):
        assert len(traffic.truth) == number + 1 and found.track_ids.tolist() == [1]


def test_memory_stays_flat_as_objects_come_and_go():
    pixels = texture(64, 640)

    def results():
        for number in itertools.count():
            x = 64 * np.arange(10) + 32 * (number % 2) + 16  # a stream of cars
            boxes = np.column_stack([x, np.tile([32, 20, 9, 0], (10, 1))]).astype(float)
            origin = Origin(pixels.copy(), 640, 64, frame=number, time=number / 2)
            yield Detections(boxes, np.ones(10), np.zeros(10, int), CLASSES, origin)

    tracked, used = track(results(), THRESHOLDS), []
    next(itertools.islice(tracked, 30, None))
    tracemalloc.start()
    for _ in range(2):
        last = next(itertools.islice(tracked, 40, None))
        gc.collect()
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] < used[0] + 20_000 and last.track_ids.max() > 50  # a frame is 120,000 bytes, its boxes 1,000


BOXES = st.lists(
    st.tuples(*[st.floats(-5, 70, width=32)] * 2, *[st.floats(0, 40, width=32)] * 2, st.floats(-4, 4)), max_size=5
)


@settings(max_examples=40)
@given(st.lists(BOXES, max_size=6), st.sampled_from([1e-3, 0.04, 90]), st.sampled_from([1, 64]), st.booleans())
def test_any_boxes_give_a_result_for_each_frame_with_distinct_ids(frames, period, side, live):
    def result(number, boxes):
        origin = Origin(texture(side, 64), 64, side, gsd=0.1, frame=number, time=number * period)
        return Detections(np.reshape(boxes, (-1, 5)), np.ones(len(boxes)), np.zeros(len(boxes), int), CLASSES, origin)

    results = list(track(itertools.starmap(result, enumerate(frames * 2)), THRESHOLDS, live=live))
    assert [found.origin.frame for found in results] == list(range(2 * len(frames)))
    for found in results:
        assert len(set(found.track_ids)) == len(found) and np.isfinite(found.boxes).all()


def test_frames_of_different_sizes():
    results = [Detections.empty(CLASSES, Origin(texture(side, side), side, side)) for side in (32, 48)]
    with pytest.raises(InputError, match="frame 1 differs in size"):
        list(track(results, THRESHOLDS))
