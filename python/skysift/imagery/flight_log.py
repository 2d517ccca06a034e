"""The scale of a DJI video, from the flight data in the subtitle file that the drone saves beside it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats
from skysift.errors import InputError

FILM_WIDTH_MM = 36.0
"""DJI states focal lengths as for 35 mm film, and its video spans the sensor's width."""
USUAL_FOCAL_LENGTH_MM = 24.0
"""That of the Minis and the Phantom 4 Pro, whose subtitles state none."""
HEIGHT_RANGE_M = (2.0, 10_000.0)
FOCAL_LENGTH_RANGE_MM = (8.0, 10_000.0)
PITCH_RANGE = (-135.0, -10.0)
"""In degrees; -90 is straight down. Nearer to the horizon, a pixel has no useful size."""
SAMPLE_SECONDS = 0.2
REACH_SECONDS = 2.0
"""A subtitle says nothing of frames further from it than this."""
MAX_LINE_LENGTH = 4096

_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,12})?)"
_CUE = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3}) *-->")
_HEIGHT = re.compile(rf"(?:rel_alt *: *|BAROMETER *[:(] *|\bHb:|\bH ){_NUMBER}(?: ?(ft))?")
_FOCAL_LENGTH = re.compile(rf"focal_len *: *{_NUMBER}")
_ZOOM = re.compile(rf"(?:dzoom_ratio *: *|DZOOM ){_NUMBER}")
_PITCH = re.compile(rf"(?:gb_pitch *: *|G\.PRY \( *){_NUMBER}")
_METRES_PER_FOOT = 0.3048


@dataclass(frozen=True, eq=False)
class FlightLog:
    """The camera's height, focal length and pitch through a video. The ground is flat, at take-off level."""

    times: Floats
    cameras: Floats
    """(N, 3) height in metres, focal length in mm with any digital zoom, and pitch in degrees."""
    note: str
    """For the user: where the scale comes from, and what had to be assumed."""

    @classmethod
    def beside(cls, video: Path, height: float | None = None) -> FlightLog | None:
        """Reads the video's subtitle file, if it has one. `height`, in metres, replaces the heights in it.

        Raises:
            InputError: The file cannot be read, or does not give a scale. The message says what it lacks.
        """
        path = next((path for end in (".SRT", ".srt") if (path := video.with_suffix(end)).is_file()), None)
        if path is None:
            return None
        try:
            with path.open(encoding="utf-8", errors="replace") as file:
                cues = _cues(iter(lambda: file.readline(MAX_LINE_LENGTH), ""))
                rows = np.array([(time, *_camera(text)) for time, text in cues]).reshape(-1, 4)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        if not len(rows):
            raise InputError(f"{path} is damaged: it has no timed subtitles")
        if height is not None:
            rows[:, 1] = height
        note = f"the scale is from {path}"
        if np.isnan(rows[:, 3]).all():
            rows[:, 3], note = -90, f"{note}, which has no camera angle: the camera is taken to point straight down"
        limits = {"height above take-off": HEIGHT_RANGE_M, "focal length": FOCAL_LENGTH_RANGE_MM}
        for column, (name, (low, high)) in enumerate({**limits, "downward camera angle": PITCH_RANGE}.items(), 1):
            rows = rows[(low <= rows[:, column]) & (rows[:, column] <= high)]
            if not len(rows):
                raise InputError(f"{path} has no usable {name}")
        return cls(rows[:, 0], rows[:, 1:], note)

    def to_metres(self, time: float, width: int, height: int) -> Floats | None:
        """The homography from the pixels of the frame at `time` to metres on the ground, if the log covers it."""
        index = np.searchsorted(self.times, time)
        if np.abs(self.times[max(index - 1, 0) : index + 1] - time).min() > REACH_SECONDS:
            return None
        above, focal_length, pitch = (np.interp(time, self.times, column) for column in self.cameras.T)
        focal_px = focal_length / FILM_WIDTH_MM * max(width, height)
        to_ray = np.array([[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, focal_px]])
        cos, sin = math.cos(math.radians(90 + pitch)), math.sin(math.radians(90 + pitch))
        to_level = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])  # gives right, back and down
        return np.diag([above, above, 1]) @ to_level @ to_ray

    def typical_gsd(self, width: int, height: int) -> float:
        """Metres a pixel across the middle of a frame: the median over the flight."""
        above, focal_length, pitch = self.cameras.T
        distances = above / np.sin(np.radians(-pitch))
        return float(np.median(distances * FILM_WIDTH_MM / focal_length) / max(width, height))


def _cues(lines: Iterable[str]) -> Iterator[tuple[float, str]]:
    """The start and text of subtitles, `SAMPLE_SECONDS` or more apart. Newer drones write one for every frame."""
    start, text = -math.inf, None
    for line in lines:
        if cue := _CUE.search(line):
            if text:
                yield start, text
            time = 3600 * int(cue[1]) + 60 * int(cue[2]) + float(f"{cue[3]}.{cue[4]}")
            start, text = (time, "") if time >= start + SAMPLE_SECONDS else (start, None)
        elif text is not None and len(text) < MAX_LINE_LENGTH:
            text += line
    if text:
        yield start, text


def _camera(text: str) -> tuple[float, float, float]:
    """A subtitle's height, focal length and pitch, or NaN. An `altitude` is not used: some are above sea level."""
    height = focal_length = pitch = math.nan
    if found := _HEIGHT.search(text):
        height = float(found[1]) * (_METRES_PER_FOOT if found[2] else 1)
    if found := _FOCAL_LENGTH.search(text):
        focal_length = float(found[1]) / (10 if found[1].isdigit() and int(found[1]) >= 100 else 1)  # 240 is 24.0
    elif "H.S " in text:
        focal_length = USUAL_FOCAL_LENGTH_MM
    if found := _ZOOM.search(text):
        focal_length *= max(float(found[1]) / (10_000 if float(found[1]) >= 1000 else 1), 1)  # 20000 is 2 times
    if found := _PITCH.search(text):
        pitch = float(found[1])
    return height, focal_length, pitch
