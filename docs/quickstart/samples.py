"""Writes the quickstart's sample files into the current folder. All are made from the demo's drawn scene."""

import json
from pathlib import Path

import av
import numpy as np
import rasterio
import shapely.affinity
from rasterio.warp import transform_geom

from skysift.imagery.synthetic import draw_scene

GSD = 0.3  # metres a pixel
CRS, TRANSFORM = "EPSG:32633", rasterio.Affine(GSD, 0, 500_000, 0, -GSD, 5_800_000)  # a made-up position
AREAS = {"apron": (30, 40, 680, 330), "tank farm": (50, 440, 310, 660), "anchorage": (770, 40, 1000, 730)}  # pixels

FRAMES, FPS, FRAME_WIDTH, FRAME_HEIGHT = 30, 10, 672, 384
STEP = 3  # pixels a frame, which is 32.4 km/h
TAXIWAY = np.s_[45:325, 185:280]  # the second plane, and the apron behind it
GATE = shapely.LineString([(150, 175), (290, 175)])  # across the taxiway, in the first frame's pixels


def write_features(path: str, shapes: dict[str, dict]) -> None:
    features = [{"type": "Feature", "properties": {"name": name}, "geometry": shape} for name, shape in shapes.items()]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def in_degrees(left: int, top: int, right: int, bottom: int) -> dict:
    area = shapely.affinity.affine_transform(shapely.box(left, top, right, bottom), TRANSFORM.to_shapely())
    return transform_geom(CRS, "EPSG:4326", area)


def write_flight(path: str, scene: np.ndarray) -> None:
    """One plane taxis south to its place in the scene, while the camera drifts east."""
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", FPS, {"crf": "16"}, width=FRAME_WIDTH, height=FRAME_HEIGHT)
        for number in range(FRAMES):
            ground = scene.copy()
            ground[TAXIWAY] = np.roll(scene[TAXIWAY], STEP * (number - FRAMES), axis=0)
            pixels = ground[:FRAME_HEIGHT, number : number + FRAME_WIDTH]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.copy(), "rgb24")))
        video.mux(stream.encode(None))


if __name__ == "__main__":
    scene = draw_scene()
    height, width, bands = scene.shape
    with rasterio.open("scene.tif", "w", "GTiff", width, height, bands, CRS, TRANSFORM, "uint8") as raster:
        raster.write(scene.transpose(2, 0, 1))
    write_features("areas.geojson", {name: in_degrees(*bounds) for name, bounds in AREAS.items()})
    write_flight("flight.mp4", scene)
    write_features("gate.geojson", {"gate": GATE.__geo_interface__})
    print("wrote scene.tif, areas.geojson, flight.mp4 and gate.geojson")
