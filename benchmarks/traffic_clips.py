"""Clips of real ground and real cars, with known paths and a known camera.

The ground is a DOTA car park whose vehicles are paved over. The cars are cut from other DOTA scenes of the same
resolution. They queue at a junction with lights, cross it or turn right, and pass under a bridge. Others are parked.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from skysift.core.boxes import from_corners, to_corners
from skysift.io.video import VideoWriter

WIDTH, HEIGHT, FPS = 1920, 1080, 30
GROUND, GSD = "P0002", 0.114
CAR_SCENES = ("P0003", "P0004", "P0005", "P0008")
"""Not P0010 and P0013, which are scrapyards: their vehicles are wrecks."""
UNLABELLED = [(660, 1455, 250, 120, 0), (730, 1605, 130, 70, 0), (2103, 810, 50, 50, 0)]
"""Boxes around the vehicles there that have no label."""
JUNCTION = np.array([1080.0, 1400.0])
"""Places and lengths are in the ground's pixels."""
LANE, STOP_LINE, ARM = 16, 75, 1300
BRIDGE = (1500, 1650)
"""From and to which x: 17 m, which hides a whole car for a second at 45 km/h."""
GREEN_SECONDS, ALL_RED_SECONDS = 6.0, 2.0
WARM_UP_SECONDS = 16


def view(centre: tuple[float, float], degrees: float = 0, zoom: float = 1) -> np.ndarray:
    """The affine map from the ground to a frame."""
    matrix = cv2.getRotationMatrix2D(centre, degrees, zoom)
    matrix[:, 2] += np.array([WIDTH, HEIGHT]) / 2 - centre
    return np.vstack([matrix, [0, 0, 1]])


CAMERAS: dict[str, Callable[[float], np.ndarray]] = {
    "hovering": lambda t: view(
        (1250 + 25 * np.sin(t) + 2 * np.sin(11 * t), 1350 + 15 * np.sin(0.7 * t)), np.sin(t / 2)
    ),
    "turning": lambda t: view((1250 + 40 * np.sin(t / 2), 1330 - 6 * t), -2.5 * t),
    "climbing": lambda t: view((1150 + 14 * t, 1400 - 9 * t), 0.5 * t, 1 / (1 + 0.015 * t)),
}


@dataclass
class Car:
    picture: np.ndarray
    """RGBA, lying along x."""
    route: np.ndarray
    """Points a pixel apart."""
    arm: int = -1
    """Where it comes from, or -1 if it is parked."""
    cruise: float = 0
    distance: float = 0
    speed: float = 0

    def box(self) -> np.ndarray:
        steps = np.arange(len(self.route))
        back, front = ([np.interp(self.distance + d, steps, axis) for axis in self.route.T] for d in (-8, 8))
        (x, y), (dx, dy) = np.add(back, front) / 2, np.subtract(front, back)
        return np.array([x, y, self.picture.shape[1] - 6, self.picture.shape[0] - 6, np.arctan2(dy, dx)])


def scene(dota: Path, name: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    rows = [line.split() for line in (dota / "labelTxt" / f"{name}.txt").read_text().splitlines()[2:]]
    boxes = from_corners([[float(value) for value in row[:8]] for row in rows])
    return cv2.imread(str(dota / "images" / f"{name}.jpg"), cv2.IMREAD_COLOR_RGB), boxes, [row[8] for row in rows]


def empty_ground(dota: Path) -> np.ndarray:
    pixels, boxes, _ = scene(dota, GROUND)
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for corners in to_corners([*boxes + np.array([0, 0, 30, 30, 0]), *UNLABELLED]):
        cv2.fillConvexPoly(mask, corners.astype(np.int32), 1)
    bare = pixels[1270:1380, 900:1900]
    asphalt = cv2.copyMakeBorder(
        bare, 0, len(pixels) - len(bare), 0, pixels.shape[1] - bare.shape[1], cv2.BORDER_REFLECT
    )
    share = cv2.blur(mask.astype(np.float32), (9, 9))
    return cv2.blendLinear(asphalt, pixels, share, 1 - share)


def car_pictures(dota: Path) -> list[np.ndarray]:
    pictures = []
    for name in CAR_SCENES:
        pixels, boxes, classes = scene(dota, name)
        for (x, y, w, h, angle), kind in zip(boxes, classes, strict=True):
            w, h, angle = (w, h, angle) if w > h else (h, w, angle + np.pi / 2)
            if kind == "small-vehicle" and 32 < w < 50 and 14 < h < 22:
                size = round(w) + 6, round(h) + 6
                matrix = cv2.getRotationMatrix2D((x, y), np.degrees(angle), 1)
                matrix[:, 2] += np.array(size) / 2 - (x, y)
                alpha = cv2.blur(np.pad(np.full((size[1] - 4, size[0] - 4), 255, np.uint8), 2), (3, 3))
                pictures.append(np.dstack([cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_CUBIC), alpha]))
    return pictures


def route(arm: int, turns_right: bool) -> np.ndarray:
    """From the west, for arm 0, and then clockwise."""
    radius = STOP_LINE - LANE - 15
    points = np.arange(-ARM, ARM) + 1j * LANE
    if turns_right:
        corner = -LANE - radius + 1j * (LANE + radius)
        bend = corner + radius * np.exp(1j * np.arange(-np.pi / 2, 0, 1 / radius))
        points = np.r_[points[points.real < corner.real], bend, -LANE + 1j * np.arange(corner.imag, ARM)]
    points = points * 1j**arm
    return np.column_stack([points.real, points.imag]) + JUNCTION


def simulate(pictures: list[np.ndarray], frames: int, seed: int) -> Iterator[dict[int, Car]]:
    """The cars on the ground in each frame, by id. Each keeps its distance by the intelligent driver model."""
    rng = np.random.default_rng(seed)
    cars: dict[int, Car] = {}
    for x, y in [(x, y) for x in range(640, 940, 26) for y in (1130, 1560)]:
        cars[len(cars)] = Car(
            pictures[rng.integers(len(pictures))], np.array([(x, y + s) for s in range(-20, 21)]), distance=20
        )
    next_id, last = len(cars), dict.fromkeys(range(4))
    leaders: dict[int, Car | None] = {}
    for number in range(-WARM_UP_SECONDS * FPS, frames):
        phase, into = divmod(number / FPS, GREEN_SECONDS + ALL_RED_SECONDS)
        for arm, before in last.items():
            if rng.random() < 1.0 / FPS and (before is None or before.distance > 170):
                cruise = rng.uniform(11, 14) / GSD
                car = Car(pictures[rng.integers(len(pictures))], route(arm, rng.random() < 0.3), arm, cruise, 0, cruise)
                cars[next_id], leaders[next_id], last[arm], next_id = car, before, car, next_id + 1
        for key, car in list(cars.items()):
            if car.arm < 0:
                continue
            obstacles = [(lead.distance - car.distance - 48, lead.speed)] if (lead := leaders[key]) else []
            to_line, is_red = ARM - STOP_LINE - car.distance, phase % 2 != car.arm % 2 or into > GREEN_SECONDS
            if is_red and to_line > car.speed**2 / (2 * 6 / GSD):
                obstacles.append((to_line, 0))
            wanted = [
                (12 + max(car.speed * (0.6 + (car.speed - other) * GSD / 5.5), 0)) / max(gap, 1)
                for gap, other in obstacles
            ]
            change = 2.5 * (1 - (car.speed / car.cruise) ** 4 - max(wanted, default=0) ** 2)
            car.speed = max(car.speed + max(change, -7) / GSD / FPS, 0)
            car.distance += car.speed / FPS
            if car.distance > len(car.route) - 10:
                cars.pop(key).distance = np.inf
        if number >= 0:
            yield cars


def paste(canvas: np.ndarray, picture: np.ndarray, box: np.ndarray) -> None:
    left, top = np.floor(box[:2]).astype(int) - 36
    if min(left, top) < 0 or (patch := canvas[top : top + 72, left : left + 72]).shape[:2] != (72, 72):
        return
    middle = np.array(picture.shape[1::-1]) / 2 - 0.5
    matrix = cv2.getRotationMatrix2D(middle, -np.degrees(box[4]), 1)
    matrix[:, 2] += box[:2] - 0.5 - (left, top) - middle
    turned = cv2.warpAffine(picture, matrix, (72, 72), flags=cv2.INTER_CUBIC)
    patch[:] = patch + (turned[..., :3] - patch.astype(float)) * (turned[..., 3:] / 255)


def make_clip(dota: Path, name: str, path: Path, seconds: float) -> np.ndarray:
    """Writes the clip, and its lines beside it as GeoJSON.

    Returns a row for each car in each frame: frame, id, the box in the frame, the share of it that is visible, km/h,
    whether it is parked, and x and y in the first frame.
    """
    ground, camera, rows = empty_ground(dota), CAMERAS[name], []
    deck = np.ascontiguousarray(np.rot90(ground[90:240, 1600:2300]))  # a strip of grass and road
    from_centres = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    with path.open("wb") as file, closing(VideoWriter(file, FPS)) as writer:
        for number, cars in enumerate(simulate(car_pictures(dota), round(seconds * FPS), list(CAMERAS).index(name))):
            canvas, matrix = ground.copy(), camera(number / FPS)
            zoom, turn = np.hypot(*matrix[:2, 0]), np.arctan2(matrix[1, 0], matrix[0, 0])
            for key, car in cars.items():
                paste(canvas, car.picture, box := car.box())
                corners = to_corners(box)[0]
                samples = np.linspace(corners[[0, 3]], corners[[1, 2]], 20).reshape(-1, 2)
                seen = samples @ matrix[:2, :2].T + matrix[:2, 2]
                hidden = (samples[:, 0] > BRIDGE[0]) & (samples[:, 0] < BRIDGE[1])
                visible = (((seen > 0) & (seen < (WIDTH, HEIGHT))).all(1) & ~hidden).mean()
                x, y, _ = matrix @ (*box[:2], 1)
                framed, first = (x, y, *box[2:4] * zoom, box[4] + turn), (camera(0) @ (*box[:2], 1))[:2]
                rows.append((number, key, *framed, visible, car.speed * GSD * 3.6, car.arm < 0, *first))
            canvas[1050:1750, slice(*BRIDGE)] = deck
            warp = (np.linalg.inv(from_centres) @ matrix @ from_centres)[:2]
            writer.add(cv2.warpAffine(canvas, warp, (WIDTH, HEIGHT)))
        writer.finish()
    features = [
        {
            "type": "Feature",
            "properties": {"name": line},
            "geometry": {"type": "LineString", "coordinates": ends.tolist()},
        }
        for line, ends in counting_lines(name).items()
    ]
    path.with_suffix(".geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return np.array(rows, float)


def counting_lines(name: str) -> dict[str, np.ndarray]:
    """In the first frame's pixels: across each arm, through the queues, and one under the bridge."""
    across = np.array([-130 - 50j, -130 + 50j])
    lines = {arm: across * 1j**turns for turns, arm in enumerate(("west", "north", "east", "south"))}
    lines["bridge"] = across + 130 + np.mean(BRIDGE) - JUNCTION[0]
    matrix = CAMERAS[name](0)
    return {
        line: (np.column_stack([ends.real, ends.imag]) + JUNCTION) @ matrix[:2, :2].T + matrix[:2, 2]
        for line, ends in lines.items()
    }
