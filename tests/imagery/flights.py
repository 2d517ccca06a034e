"""Photos of flat ground through a known camera, with a DJI drone's tags. It shares no code with skysift."""

import cv2
import numpy as np
import pyproj
from PIL import Image

LONGITUDE, LATITUDE = 15, 45
CRS = f"+proj=tmerc +lon_0={LONGITUDE} +lat_0={LATITUDE} +datum=WGS84"
TO_DEGREES = pyproj.Proj(CRS)
FOCAL_35 = 24


def projection(place, yaw, pitch, size):
    """The 3 x 4 matrix from east, north, up and 1 to pixels, for a level camera with a 4:3 sensor."""
    yaw, pitch = np.radians([yaw, pitch])
    ahead = np.array([np.sin(yaw) * np.cos(pitch), np.cos(yaw) * np.cos(pitch), np.sin(pitch)])
    right = np.array([np.cos(yaw), -np.sin(yaw), 0])
    axes, focal = np.array([right, np.cross(ahead, right), ahead]), FOCAL_35 / 43.267 * size[0] * 1.25
    lens = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
    return lens @ np.column_stack([axes, -axes @ place])


def project(matrix, points):
    """(..., 2) points of level ground, or (..., 3), to pixels."""
    pixels = points @ matrix[:, : points.shape[-1]].T + matrix[:, 3]
    return pixels[..., :2] / pixels[..., 2:]


def render(ground, gsd, matrix, size):
    """`ground` has north up, and its top-left corner at (0, 0)."""
    from_ground = np.array([[gsd, 0, gsd / 2], [0, -gsd, -gsd / 2], [0, 0, 1]])
    to_centres = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    return cv2.warpPerspective(ground, to_centres @ matrix[:, [0, 1, 3]] @ from_ground, size, flags=cv2.INTER_CUBIC)


def dji(height, yaw, pitch, **more):
    values = {"RelativeAltitude": height, "GimbalYawDegree": yaw, "GimbalPitchDegree": pitch, "GimbalRollDegree": 0}
    attributes = (f'drone-dji:{name}="{value}"' for name, value in (values | more).items() if value is not None)
    return f"<rdf:Description {' '.join(attributes)}/>"


def save(path, pixels, place, xmp, tags=(), orientation=1):
    """`place` is metres east and north, or None for no GPS."""
    exif = Image.Exif()
    exif[274] = orientation
    exif.get_ifd(0x8769).update({41989: FOCAL_35, 40962: pixels.shape[1], 40963: pixels.shape[0], **dict(tags)})
    if place is not None:
        longitude, latitude = ((int(a), int(a * 60 % 60), a * 3600 % 60) for a in TO_DEGREES(*place[:2], inverse=True))
        exif.get_ifd(0x8825).update({1: "N", 2: latitude, 3: "E", 4: longitude})
    Image.fromarray(pixels).save(path, exif=exif, xmp=xmp.encode(), quality=92)
    return path


def to_metres(degrees):
    return np.stack(TO_DEGREES(degrees[..., 0], degrees[..., 1]), -1)
