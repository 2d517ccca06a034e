"""The limit of the check at load, against the worst rounding that a good engine can have."""

import pytest
import torch
from torch.nn import functional as F

from skysift.backends.gpu.probe import TOLERANCE
from skysift.backends.gpu.verify import cpu_probe
from skysift.models.checkpoint import load_weights
from skysift.zoo import catalog

PRODUCTS_PER_STEP = 8
"""Turing's tensor cores add this many products to a float16 sum, which is then rounded."""


def convolve_with_float16_sums(conv, inputs, exact):
    columns = F.unfold(inputs[0].half().float(), conv.kernel_size, conv.dilation, conv.padding, conv.stride)[0]
    weights, total = conv.weight.half().float().flatten(1), 0
    for left, right in zip(weights.split(PRODUCTS_PER_STEP, 1), columns.split(PRODUCTS_PER_STEP), strict=True):
        total = (total + left @ right).half().float()
    return (total + (0 if conv.bias is None else conv.bias[:, None])).half().float().view_as(exact)


@pytest.mark.parametrize("model", catalog.shipped_models())
def test_float16_sums_pass_with_room_and_a_wrong_layer_does_not(model):
    network, probe = load_weights(catalog.locate(model))[0].for_inference(), cpu_probe(catalog.locate(model), "fp32")
    convolutions = [module for module in network.modules() if isinstance(module, torch.nn.Conv2d)]

    def error():
        return probe.error([head[0].numpy() for head in network(torch.tensor(probe.tile[None]))])

    hooks = [conv.register_forward_hook(convolve_with_float16_sums) for conv in convolutions]
    assert 0 < error() < TOLERANCE["fp16"] / 2
    for hook in hooks:
        hook.remove()
    convolutions[1].weight.copy_(convolutions[1].weight.flip(1))
    assert error() > TOLERANCE["fp16"] * 2
