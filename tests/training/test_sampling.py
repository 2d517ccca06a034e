import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
import torch

from skysift.core.boxes import half_axes, to_corners
from skysift.datasets import load_dataset
from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.imagery import chunks
from skysift.training import augment, store
from skysift.training.corpus import Corpus
from skysift.training.degrade import degrade
from skysift.training.loss import detection_loss
from skysift.training.mosaic import MosaicSampler
from skysift.training.recipe import Recipe
from skysift.training.sources import Sampling

STRIDES = (8, 16, 32)


@pytest.fixture
def sampler_of(tmp_path):
    def make(datasets, classes, side=256, scales=(0.7, 1.4), samplings=(), infers=True, **settings):
        pixels = store.PixelStore(tmp_path / "pixels")
        recipe = Recipe(side=side, scales=scales, **settings)
        return MosaicSampler(Corpus(datasets, classes, pixels, recipe, samplings, infers), recipe, seed=0)

    return make


def one_scene(folder, boxes, names, difficult=None):
    """White boxes on a dark image."""
    image, corners = np.full((700, 700, 3), 30, np.uint8), to_corners(boxes)
    cv2.fillPoly(image, list(np.rint(corners - 0.5).astype(np.int32)), (255, 255, 255))
    cv2.imwrite(str(folder / "a.png"), image)
    flags = np.array(difficult or [False] * len(names), bool)
    return Dataset(folder, [LabelledImage(folder / "a.png", corners, np.array(names, str), flags)])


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
    """Under a loss that takes labels as they are, round objects turn freely, and oblong ones only by quarters."""
    sampler = sampler_of([one_scene(tmp_path, [[350, 350, 40, height, 0]], ["thing"])], ("thing",), infers=False)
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
    grey = {source.image.file: 200 if source.unlabelled.any() else 100 for source in sampler.corpus.sources}
    assert list(grey.values()) == [100] * len(both.scenes) + [200] * len(bars_only.scenes)
    monkeypatch.setattr(store.StoredImage, "pixels", lambda image: np.full((192, 192, 3), grey[image.file], np.uint8))
    monkeypatch.setattr(augment, "recolour", lambda image, rng: image)
    sampler.batch_size = 12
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


@pytest.mark.parametrize("zoom", [0.06, 0.2, 0.45, 1.7])
def test_shrinking_averages_pixels_and_keeps_their_place(zoom):
    image = np.zeros((801, 803, 3), np.uint8)
    image[300:500:2, 351:551] = 200  # stripes, which skipping rows would turn black or white
    linear, shift = zoom * np.eye(2), 200 - zoom * np.array([451, 399.5])
    view = augment.warp(image, linear, shift, 400, 400)[..., 0].astype(float)
    centre = (np.indices(view.shape)[::-1] * view).sum((1, 2)) / view.sum() + 0.5
    np.testing.assert_allclose(centre, 200, atol=0.25)
    assert view.sum() == pytest.approx(100 * 200 * 200 * zoom**2, rel=0.03)


def test_objects_are_zoomed_to_their_classs_lengths(sampler_of, tmp_path):
    dataset = one_scene(tmp_path, [[350, 350, 100, 40, 0.3]], ["car"])
    sampler = sampler_of([dataset], ("car",), lengths=(("car", 20, 30, 45),))
    lengths = torch.cat([sampler[step].boxes[:, 2] for step in range(4)])
    assert len(lengths) > 10 and lengths.min() > 18 and lengths.max() < 49


def test_an_axial_objects_long_side_is_its_first_side_even_if_it_is_wider(sampler_of, tmp_path, monkeypatch):
    monkeypatch.setattr(augment, "recolour", lambda image, rng: image)
    dataset = one_scene(tmp_path, [[350, 350, 40, 60, 0.3]], ["glider"])
    batch = sampler_of([dataset], ("glider",), scales=(1, 1), axial_classes=("glider",))[0]
    assert len(batch.boxes) and batch.is_axial.all()
    assert (batch.boxes[:, 2] > batch.boxes[:, 3]).all() and (batch.boxes[:, 2] - 40).abs().max() < 4
    x, y = (batch.boxes[:, :2] + 1.35 * torch.tensor(half_axes(batch.boxes.numpy())[:, 0])).long().clamp(0, 255).T
    assert (batch.images[batch.image_ids, y, x] < 100).float().mean() > 0.7  # just past the nose, not the wing tip


def test_ground_outside_the_labelled_region_is_not_background(sampler_of, tmp_path, monkeypatch):
    monkeypatch.setattr(augment, "recolour", lambda image, rng: image)
    dataset = one_scene(tmp_path, [[330, 350, 20, 10, 0.3], [530, 350, 340, 700, 0]], ["a", "a"])
    dataset.scenes[0] = replace(dataset.scenes[0].take(np.array([0])), region=shapely.box(0, 0, 350, 700))
    batch = sampler_of([dataset], ("a",))[0]
    white = -torch.nn.functional.max_pool2d(-batch.images[..., 0].float(), 25, 1, 12)[:, 4::8, 4::8] > 200
    gradients, grey = class_gradients(batch, 1)[0], batch.images[:, 4::8, 4::8, 0] == 30
    assert white.sum() > 30 and not gradients[white].any() and (gradients[grey] > 0).float().mean() > 0.8


def test_an_empty_set_is_background_and_its_hard_negatives_are_favoured(sampler_of, toy_set, tmp_path):
    empty = one_scene(tmp_path, np.empty((0, 5)), [])
    hard = Sampling(hard_negatives={empty.scenes[0].image: np.array([[123.0, 456, 1]])})
    corpus = sampler_of([load_dataset(toy_set()), empty], ("bar", "slab"), samplings=[Sampling(), hard]).corpus
    rng = np.random.default_rng(0)
    spots = [spot for _ in range(200) if (spot := corpus.draw_ground(0, 1, rng)).source is corpus.sources[-1]]
    assert not corpus.sources[-1].unlabelled.any()
    assert 90 < len(spots) < 150 and 30 < sum(spot.focus.tolist() == [123, 456] for spot in spots) < 70


@pytest.mark.parametrize("seed", range(20))
def test_degrading_leaves_an_object_where_it_is(seed, monkeypatch):
    monkeypatch.setattr(cv2, "putText", lambda *arguments: None)
    image = np.zeros((96, 120, 3), np.uint8)
    image[20:44, 70:94] = 255
    result = degrade(image, np.random.default_rng(seed), 3).mean(2)
    rows, columns = np.nonzero(result > np.median(result) + 0.5 * (result[24:40, 74:90].min() - np.median(result)))
    assert result.shape == (96, 120) and abs(np.median(rows) - 31.5) <= 1.5 and abs(np.median(columns) - 81.5) <= 1.5
