"""Puts each library of the base install to work in the current folder: a still, a map and a video, in and out."""

import csv
import importlib
import pkgutil
from pathlib import Path

import av
import pyogrio
import rasterio
from PIL import Image

import skysift
from skysift.cli import main
from skysift.imagery.synthetic import draw_scene

FRAMES, LEAST_OBJECTS = 6, 3
OPTIONAL = {"torch", "safetensors", "matplotlib", "distributed", "dask", "fastapi", "starlette", "uvicorn", "anyio"}


def run(command: str) -> None:
    assert main([*command.split(), "--model", "vhr10"]) == 0, command


def rows(path: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


for module in pkgutil.walk_packages(skysift.__path__, "skysift."):
    try:
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        assert error.name in OPTIONAL, f"{module.name} needs {error.name}"

scene = draw_scene()
height, width = scene.shape[:2]
Image.fromarray(scene).save("still.jpg", quality=95)
run("detect still.jpg -o still.csv -o boxes.jpg")
assert len(rows("still.csv")) >= LEAST_OBJECTS

place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)}
with rasterio.open("map.tif", "w", "GTiff", width, height, 3, dtype="uint8", tiled=True, **place) as raster:
    raster.write(scene.transpose(2, 0, 1))
run("detect map.tif -o map.gpkg -o map.geojson -o map.html")
assert pyogrio.read_info("map.gpkg")["features"] == pyogrio.read_info("map.geojson")["features"] >= LEAST_OBJECTS
run("detect still.jpg map.tif -o results/")
assert len(list(Path("results").glob("[!.]*"))) >= 2

with av.open("flight.mp4", "w") as video:
    stream = video.add_stream("libx264", 10, width=width, height=height)
    for frame in [av.VideoFrame.from_ndarray(scene, "rgb24") for _ in range(FRAMES)] + [None]:
        video.mux(stream.encode(frame))
run("detect flight.mp4 -o flight.csv")
assert len({row["frame"] for row in rows("flight.csv")}) == FRAMES
run("track flight.mp4 -o tracks.csv -o tracks.mp4")
assert len({row["track"] for row in rows("tracks.csv")}) >= LEAST_OBJECTS
