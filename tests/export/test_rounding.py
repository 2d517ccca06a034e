import numpy as np
import pytest
import torch
from onnx import helper

from skysift.export import rounding


def output_error(weights, rounded, inputs):
    return np.linalg.norm((weights - rounded) @ inputs)


@pytest.mark.parametrize("seed", range(5))
def test_errors_cancel_where_inputs_are_alike(seed):
    rng = np.random.default_rng(seed)
    mixing, weights = rng.normal(size=(27, 4)), rng.uniform(-64, 64, (8, 27))
    seen, unseen = (mixing @ rng.normal(size=(4, 500)) + rng.normal(0, 0.1, (27, 500)) for _ in range(2))
    rounded = rounding.compensated(weights, seen @ seen.T, 64)
    assert (rounded == np.rint(rounded)).all() and np.abs(rounded).max() <= 64
    assert output_error(weights, rounded, unseen) < 0.5 * output_error(weights, np.rint(weights), unseen)


@pytest.mark.parametrize("moments", [np.eye(9), np.zeros((9, 9))])
def test_unrelated_or_dead_inputs_give_the_nearest_whole_number(moments):
    weights = np.random.default_rng(0).uniform(-70, 70, (4, 9))
    np.testing.assert_array_equal(rounding.compensated(weights, moments, 64), np.rint(weights).clip(-64, 64))


@pytest.mark.parametrize(("channels", "groups", "side", "dilation"), [(6, 1, 1, 1), (6, 6, 3, 2), (384, 2, 3, 1)])
def test_patches_are_what_pytorch_convolves(channels, groups, side, dilation):
    rng = np.random.default_rng(0)
    feature_map, filters = rng.normal(size=(channels, 2, 5)), rng.normal(size=(6, channels // groups, side, side))
    node = helper.make_node("Conv", ["x", "w"], ["y"], dilations=[dilation] * 2)
    patches = rounding._patches(feature_map, node, filters.shape)
    ours = np.einsum("gfbn,gbnp->gfp", filters.reshape(groups, -1, *patches.shape[1:3]), patches)
    expected = torch.conv2d(torch.tensor(feature_map), torch.tensor(filters), None, 1, "same", dilation, groups)
    np.testing.assert_allclose(ours.reshape(expected.shape), expected, atol=1e-9)
    assert patches.shape[2] <= rounding.MAX_BLOCK
