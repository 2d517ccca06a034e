"""Drawn imagery for the GPU benchmarks, which need no data set."""

from pathlib import Path

import numpy as np
from PIL import Image

from skysift.imagery.synthetic import draw_scene

TILE, OVERLAP = 1024, 192


def grainy_scene(tiles_across: int) -> np.ndarray:
    """A square that so many tiles a side cover exactly. Its noise makes it about as hard to decode as a photograph."""
    side, scene = OVERLAP + tiles_across * (TILE - OVERLAP), draw_scene()
    noisy = (scene * 0.9 + np.random.default_rng(0).uniform(0, 24, (*scene.shape[:2], 1))).astype(np.uint8)
    return np.pad(noisy, [(0, max(side - length, 0)) for length in scene.shape[:2]] + [(0, 0)], "wrap")[:side, :side]


def write_jpegs(folder: Path, count: int) -> list[Path]:
    """Each is one tile."""
    paths, scene = [folder / f"{number}.jpg" for number in range(count)], grainy_scene(2)
    for number, path in enumerate(paths):
        shift = number * 37 % (TILE - OVERLAP)
        Image.fromarray(scene[shift : shift + TILE, shift : shift + TILE]).save(path, quality=90)
    return paths


def write_geotiff(path: Path, scene: np.ndarray) -> Path:
    """In deflated blocks of 512 px, as a cloud-optimised GeoTIFF has by default."""
    import rasterio

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}
    with rasterio.open(path, "w", "GTiff", *scene.shape[1::-1], 3, dtype="uint8", **place, **layout) as raster:
        raster.write(scene.transpose(2, 0, 1))
    return path
