import torch
from torch.utils._python_dispatch import TorchDispatchMode

from skysift.models.fused import FusedOps


class FaultyPooling(TorchDispatchMode):
    """The CUDA kernel of pytorch/pytorch#188344: for channels-last input, it forgets the padding's offset."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if operation is torch.ops.aten.avg_pool2d_backward.default and not arguments[1].is_contiguous():
            return result.roll(tuple(arguments[4]) or (0, 0), (2, 3))
        return result


def gradient(pool):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, 8, 16, 20, generator=generator).to(memory_format=torch.channels_last).requires_grad_()
    mean = pool(x)
    (mean * torch.randn(mean.shape, generator=generator)).sum().backward()
    return x.grad


def test_cbam_has_right_gradients_where_channels_last_pooling_has_wrong_ones():
    def plain(x):
        return torch.nn.functional.avg_pool2d(torch.nn.functional.avg_pool2d(x, 2), 7, 1, 3, count_include_pad=False)

    expected = gradient(plain)
    with FaultyPooling():
        assert not torch.allclose(gradient(plain), expected, atol=1e-3)
        torch.testing.assert_close(gradient(lambda x: FusedOps().cbam_channel_pool(x, 2, 7)[0]), expected)
