import numpy as np
import rasterio

from skysift import Detector
from skysift.datasets import load_dataset
from skysift.evaluation import evaluate
from skysift.models.checkpoint import load_weights
from skysift.models.reference import ReferenceBackend
from skysift.training.corpus import Corpus
from skysift.training.recipe import Recipe
from skysift.training.store import PixelStore
from skysift.zoo import catalog


class Recording(ReferenceBackend):
    def run(self, tiles, min_score, nms):
        tiles = list(tiles)
        self.seen += [tile.pixels.copy() for tile in tiles]
        return super().run(tiles, min_score, nms)


def test_detect_train_and_eval_give_the_network_the_same_pixels(scene, tmp_path):
    """A 16-bit BGR-NIR scene in EPSG:4326 at 60 degrees north, where a pixel is twice as tall as wide."""
    rgb = scene[100:228, 100:400].astype(np.uint16)
    bands = np.moveaxis(np.dstack([rgb[..., ::-1], 255 - rgb[..., 0]]) * 9 + 300, -1, 0)
    for folder in ("images", "labelTxt"):
        (tmp_path / folder).mkdir()
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 60)}
    with rasterio.open(image := tmp_path / "images/a.tif", "w", "GTiff", 300, 128, 4, dtype="uint16", **place) as file:
        file.write(bands)
    (tmp_path / "labelTxt/a.txt").write_text("10 20 70 20 70 35 10 35 ship 0\n")
    dataset = load_dataset(tmp_path).with_bands((3, 2, 1))

    backend = Recording(*load_weights(catalog.locate("vhr10")))
    backend.seen, detector = [], Detector(backend=backend)
    detector.detect(image, bands=(3, 2, 1))
    evaluate(detector, dataset)
    (source,) = Corpus([dataset], ("ship",), PixelStore(tmp_path / "pixels"), Recipe()).sources

    detected, evaluated = backend.seen
    assert detected.shape == (256, 300, 3)
    np.testing.assert_array_equal(evaluated, detected)
    np.testing.assert_array_equal(source.image.pixels(), detected)
    np.testing.assert_allclose(source.boxes, [[40, 55, 60, 30, 0]], atol=1e-6)
    redness, expected = (pixels[..., 0].astype(int) - pixels[..., 2] for pixels in (detected[::2], rgb))
    assert np.corrcoef(redness.ravel(), expected.ravel())[0, 1] > 0.5  # red and blue are not swapped
