import tracemalloc

import cv2
import numpy as np
import pytest
import torch

from skysift.core.boxes import to_corners
from skysift.datasets import load_dataset
from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.imagery import chunks
from skysift.training import augment, store
from skysift.training.corpus import Corpus
from skysift.training.loss import detection_loss
from skysift.training.mosaic import MosaicSampler
from skysift.training.recipe import Recipe

STRIDES = (8, 16, 32)


@pytest.fixture
def sampler_of(tmp_path):
    def make(datasets, classes, side=256, scales=(0.7, 1.4)):
        pixels = store.PixelStore(tmp_path / "pixels")
        pixels.fill(scene.image for dataset in datasets for scene in dataset.scenes)
        recipe = Recipe(side=side, scales=scales)
        return MosaicSampler(Corpus(datasets, classes, pixels, recipe), recipe, seed=0)

    return make


def one_scene(folder, boxes, names, difficult=None):
    """White boxes on a dark image."""
    image, corners = np.full((700, 700, 3), 30, np.uint8), to_corners(boxes)
    cv2.fillPoly(image, list(np.rint(corners - 0.5).astype(np.int32)), (255, 255, 255))
    cv2.imwrite(str(folder / "a.png"), image)
    flags = np.array(difficult or [False] * len(names))
    return Dataset(folder, [LabelledImage(folder / "a.png", corners, np.array(names), flags)])


def class_gradients(batch, class_count):
    """How hard the loss pushes on each class's score in each stride-8 cell."""
    count, side = batch.images.shape[:2]
    heads = [torch.zeros(count, side // s, side // s, 7 + class_count, requires_grad=True) for s in STRIDES]
    sum(detection_loss(heads, batch, STRIDES).values()).backward()
    return [head.grad[..., 7:] for head in heads]


def test_labels_sit_on_their_objects(sampler_of, toy_set, monkeypatch):
    monkeypatch.setattr(augment, "recolour", lambda image, rng: image)
    sampler, shares = sampler_of([load_dataset(toy_set())], ("bar", "slab")), []
    for batch in map(sampler.__getitem__, range(4)):
        for corners, class_id, index in zip(to_corners(batch.boxes), batch.class_ids, batch.image_ids, strict=True):
            inside = cv2.fillConvexPoly(np.zeros((256, 256), np.uint8), np.rint(corners - 0.5).astype(np.int32), 1)
            shares.append((batch.images[index, ..., 2 * class_id].numpy()[inside > 0] > 150).mean())
    assert len(shares) > 20 and min(shares) > 0.5 and np.median(shares) > 0.9


def test_warping_keeps_the_pixel_convention():
    image = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    quarter_turn = np.array([[0.0, -1], [1, 0]])
    np.testing.assert_array_equal(augment.warp(image, quarter_turn, np.array([6, 0]), 6, 9), np.rot90(image, -1))


def test_an_object_as_large_as_the_mosaic_is_taught_at_its_own_size(sampler_of, tmp_path):
    sampler = sampler_of([one_scene(tmp_path, [[350, 350, 510, 250, 0.4]], ["track"])], ("track",), 512, (1, 1))
    lengths = torch.cat([sampler[step].boxes[:, 2] for step in range(3)])
    assert len(lengths) >= 3 and (lengths > 450).all()


@pytest.mark.parametrize("height", [40, 16])
def test_upright_labels_stay_upright(sampler_of, tmp_path, height):
    """Round objects may turn freely; upright boxes around oblong ones fit only after quarter turns."""
    sampler = sampler_of([one_scene(tmp_path, [[350, 350, 40, height, 0]], ["thing"])], ("thing",))
    angles = torch.cat([sampler[step].boxes[:, 4] for step in range(3)])
    assert len(angles) > 5 and torch.sin(2 * angles).abs().max() < 1e-5
    assert sampler.corpus.sources[0].any_angle == (height == 40)


def test_a_difficult_object_is_neither_taught_nor_background(sampler_of, tmp_path, monkeypatch):
    monkeypatch.setattr(augment, "recolour", lambda image, rng: image)
    dataset = one_scene(tmp_path, [[350, 300, 20, 10, 0.3], [350, 370, 90, 70, 0.3]], ["a", "a"], [False, True])
    batch = sampler_of([dataset], ("a",))[0]
    assert (batch.boxes[:, 2] < 40).all()
    white = -torch.nn.functional.max_pool2d(-batch.images[..., 0].float(), 25, 1, 12)[:, 4::8, 4::8] > 200
    assert white.sum() > 10 and not class_gradients(batch, 1)[0][white].any()


def test_a_class_that_one_set_does_not_label_gets_no_loss_there(sampler_of, toy_set, monkeypatch):
    both, bars_only = load_dataset(toy_set()), load_dataset(toy_set(seed=1, labelled=["bar"]))
    sampler = sampler_of([both, bars_only], ("bar", "slab"))
    # Paint each crop in its set's own grey, to tell afterwards which set each cell shows.
    grey = {scene.image: level for level, dataset in ((100, both), (200, bars_only)) for scene in dataset.scenes}
    monkeypatch.setattr(sampler.corpus, "pixels", lambda source: np.full((192, 192, 3), grey[source.image], np.uint8))
    monkeypatch.setattr(augment, "recolour", lambda image, rng: image)
    batch = sampler[0]
    shown = batch.images[:, 4::8, 4::8, 0]
    bar, slab = class_gradients(batch, 2)[0].unbind(-1)
    assert (shown == 200).sum() > 200 and (shown == 100).sum() > 200
    assert not (slab[shown == 200] > 0).any()
    assert (bar[shown == 200] > 0).float().mean() > 0.7 and (slab[shown == 100] > 0).float().mean() > 0.7


def test_a_scene_far_larger_than_what_is_kept_in_memory(sampler_of, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "STRIP_PIXELS", 1 << 20)
    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    monkeypatch.setattr(augment, "recolour", lambda image, rng: image)
    image = np.full((600, 40_000, 3), 30, np.uint8)  # 72 MB, and wider than OpenCV can warp
    image[290:310, 38_980:39_020] = 255
    cv2.imwrite(str(tmp_path / "a.tif"), image)
    scene = LabelledImage(tmp_path / "a.tif", to_corners([39_000, 300, 40, 20, 0]), np.array(["a"]), np.array([False]))
    tracemalloc.start()
    batch = sampler_of([Dataset(tmp_path, [scene])], ("a",))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    x, y = batch.boxes[:, :2].long().T
    assert peak < 20e6 and len(x) and (batch.images[batch.image_ids, y, x] == 255).all()
