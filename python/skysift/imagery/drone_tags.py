"""What a drone writes of its camera in EXIF and XMP: DJI's, Autel's, Parrot's and Skydio's tags."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from skysift.core.boxes import Floats
from skysift.imagery.camera import Lens, rotation_of
from skysift.imagery.exif import Header, to_stored

_MODEL, _FOCAL_LENGTH, _FOCAL_LENGTH_35, _DIGITAL_ZOOM = 272, 37386, 41989, 41988
_TAGGED_SIZE, _PLANE_RESOLUTION, _PLANE_UNIT = (40962, 40963), 41486, 41488
_MILLIMETRES_BY_UNIT = {2: 25.4, 3: 10, 4: 1, 5: 0.001}
_FILM_DIAGONAL = math.hypot(36, 24)  # mm
_WIDE_ASPECT, _THREE_BY_TWO_WIDTH = 1.55, 5472
"""A wider photo is cut from a sensor of 4:3; or of 3:2, if it has the width of the usual one-inch sensor."""
_FOCAL_RANGE = (0.2, 100)  # in widths of the picture: from a fisheye to a long telephoto
_DRONE_PREFIXES = ("drone-dji", "drone", "drone-parrot", "drone-skydio")
_ANGLES = (
    "drone-dji:Gimbal{}Degree",
    "drone:Gimbal{}Degree",  # Autel
    "drone-parrot:Camera{}Degree",
    "CameraOrientationNED:{}",  # Skydio
    "Camera:{}",  # Pix4D's scheme, which Autel, Parrot and mapping cameras write. Its pitch is 0 straight down
)
_FIXED_GIMBALS = ("FC7203", "FC7303", "FC7503", "FC3582", "FC3682")
"""DJI's Minis, whose cameras turn only with the aircraft, and which may write a gimbal yaw of 0."""
_VALUE = re.compile(r"""(?<![\w/-])([\w-]{1,32}:\w{1,64})(?:\s?=\s?["']([^"']{0,512})["']|>([^<]{1,512})<)""")
_NESTED = re.compile(r"<drone-skydio:(CameraOrientationNED)\b(.{0,512}?)(?:/>|</drone-skydio:\1>)", re.DOTALL)


class DroneTags:
    """Each reading is None where its tags are missing, damaged or absurd."""

    def __init__(self, header: Header) -> None:
        self._header = header
        text = header.xmp.decode("utf-8", "replace")  # searched, not parsed: drones write XML that parsers refuse
        self._xmp = {name: (quoted or enclosed).strip() for name, quoted, enclosed in _VALUE.findall(text)}
        if nested := _NESTED.search(text):
            for name, quoted, enclosed in _VALUE.findall(nested[2] + "<"):
                self._xmp[f"{nested[1]}:{name.partition(':')[2]}"] = quoted or enclosed

    @property
    def is_from_drone(self) -> bool:
        return any(name.partition(":")[0] in _DRONE_PREFIXES or name == "Camera:Pitch" for name in self._xmp)

    def position(self) -> tuple[float, float] | None:
        """Longitude and latitude. (0, 0) is what a drone writes when it has no fix."""
        from_xmp = (
            self._of_drone("GpsLongitude", "GpsLongtitude", "Longitude"),
            self._of_drone("GpsLatitude", "Latitude"),
        )
        for longitude, latitude in ((self._gps_angle(4, "EW"), self._gps_angle(2, "NS")), from_xmp):
            if abs(longitude) <= 180 and abs(latitude) <= 90 and (longitude or latitude):
                return longitude, latitude
        return None

    def height(self) -> float | None:
        """Metres above the take-off point."""
        return _first_finite(self._of_drone("RelativeAltitude"), _number(self._xmp.get("Camera:AboveGroundAltitude")))

    def altitude(self) -> float | None:
        """Metres above sea level, or above the ellipsoid where the drone has RTK."""
        sign = -1 if self._header.gps.get(5) in (1, b"\x01") else 1
        return _first_finite(self._of_drone("AbsoluteAltitude"), sign * _number(self._header.gps.get(6)))

    def rotation(self) -> tuple[Floats, bool] | None:
        """From the camera's axes to the ground's; and whether the yaw is known, which the scale does not need."""
        for pattern in _ANGLES:
            yaw, pitch = (_number(self._xmp.get(pattern.format(name))) for name in ("Yaw", "Pitch"))
            roll = _number(self._xmp.get(pattern.format("Roll"), 0))
            if abs(pitch) <= 180 and abs(roll) <= 360:
                if yaw == 0 and str(self._header.exif.get(_MODEL)).startswith(_FIXED_GIMBALS):
                    yaw = self._of_drone("FlightYawDegree")
                has_yaw = abs(yaw) <= 360
                return rotation_of(yaw if has_yaw else 0, pitch, roll, pattern == _ANGLES[-1]), has_yaw
        return None

    def is_cropped(self, width: int, height: int) -> bool:
        """Whether the stored picture has another shape than its tags say. A smaller copy of all of it is no harm."""
        tagged_width, tagged_height = (_number(self._header.exif.get(tag)) for tag in _TAGGED_SIZE)
        return tagged_width > 0 and tagged_height > 0 and abs(tagged_width / tagged_height * height / width - 1) > 0.01

    def lens(self, width: int, height: int) -> Lens | None:
        """For a picture that is stored with that size."""
        tagged_width = _number(self._header.exif.get(_TAGGED_SIZE[0]))
        resized = width / tagged_width if tagged_width > 0 else 1
        calibration = [
            _number(part) for part in self._xmp.get("drone-dji:DewarpData", "").rpartition(";")[2].split(",")
        ]
        is_distorted = (
            self._xmp.get("drone-dji:DewarpFlag") == "0" and np.isfinite(calibration).sum() == len(calibration) == 9
        )
        measured = calibration[0] if is_distorted else self._measured_focal_length()
        nominal = self._nominal_focal_length(max(width, height), min(width, height))
        # A focal length in pixels is the more exact, but an editor that resizes a photo seldom updates it.
        focal = nominal if abs(measured * resized / nominal - 1) > 0.15 or math.isnan(measured) else measured * resized
        if not _FOCAL_RANGE[0] <= focal / width <= _FOCAL_RANGE[1]:
            return None
        centre = np.array([width, height]) / 2
        if is_distorted:  # DJI's are fx, fy, the optical centre's offset from the middle, and then OpenCV's five
            centre += np.array(calibration[2:4]) * focal / calibration[0]
        from_stored = np.array([[1 / focal, 0, -centre[0] / focal], [0, 1 / focal, -centre[1] / focal], [0, 0, 1]])
        from_upright = from_stored @ to_stored(self._header.orientation, width, height)
        return Lens(from_upright, tuple(calibration[4:]) if is_distorted else ())

    def _measured_focal_length(self) -> float:
        exif, unit = self._header.exif, _number(self._header.exif.get(_PLANE_UNIT, 2))
        per_millimetre = _number(exif.get(_PLANE_RESOLUTION)) / _MILLIMETRES_BY_UNIT.get(unit, math.nan)  # type: ignore[call-overload]
        on_sensor = _number(exif.get(_FOCAL_LENGTH)) * per_millimetre
        return _first_finite(self._of_drone("CalibratedFocalLength"), on_sensor) or math.nan

    def _nominal_focal_length(self, long_side: int, short_side: int) -> float:
        """In pixels, from the 35 mm equivalent, which compares the diagonals of the film and of the whole sensor."""
        aspect = long_side / short_side
        if aspect > _WIDE_ASPECT:
            aspect = 3 / 2 if long_side == _THREE_BY_TWO_WIDTH else 4 / 3
        zoom = _number(self._header.exif.get(_DIGITAL_ZOOM))
        equivalent = (_number(self._header.exif.get(_FOCAL_LENGTH_35)) or math.nan) * (zoom if zoom > 1 else 1)
        return equivalent * math.hypot(long_side, long_side / aspect) / _FILM_DIAGONAL

    def _of_drone(self, *names: str) -> float:
        values = (self._xmp.get(f"{prefix}:{name}") for name in names for prefix in _DRONE_PREFIXES)
        return _number(next(filter(None, values), None))

    def _gps_angle(self, tag: int, sides: str) -> float:
        """EXIF has degrees, minutes and seconds, and the side of the equator or the meridian in the tag before."""
        parts, side = self._header.gps.get(tag), str(self._header.gps.get(tag - 1))[:1].upper()
        if not isinstance(parts, tuple) or len(parts) != 3 or side not in tuple(sides):
            return math.nan
        return sum(_number(part) / 60**place for place, part in enumerate(parts)) * (1 if side == sides[0] else -1)


def _number(value: Any) -> float:
    """NaN for what is not one. Parrot and Autel write fractions, as in 11485529/262144."""
    try:
        numerator, _, denominator = value.partition("/") if isinstance(value, str) else (value, "", "")
        number = float(numerator) / float(denominator or 1)
    except (TypeError, ValueError, ZeroDivisionError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def _first_finite(*values: float) -> float | None:
    return next(filter(math.isfinite, values), None)
