"""A stage of gpu.py: the ASFF and CBAM kernels in FP16, against a plain copy, eager PyTorch and torch.compile."""

import json
import math
from collections.abc import Callable, Iterator

import torch
from timer import time_side_by_side
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from skysift.backends.gpu.cudnn import KernelOps
from skysift.models.fused import FusedOps

BATCH, TILE = 8, 1024
COLD_BYTES = 512 << 20
"""A timed graph goes through this much distinct memory, several times any card's L2 cache."""


def noise(channels: int, side: int) -> Tensor:
    return torch.randn(BATCH, side, side, channels, device="cuda", dtype=torch.float16).permute(0, 3, 1, 2)


def cases() -> Iterator[tuple[str, str, tuple]]:
    """The shipped network's steps for a batch of tiles, and a CBAM large enough for bandwidth to be what counts."""
    for stride, channels, factors in (8, 64, [1, 2, 4]), (16, 128, [1, 1, 2]), (32, 128, [1, 1, 1]):
        sides = [TILE // stride // factor for factor in factors]
        sources, logits = ([noise(width, side) for side in sides] for width in (channels, 1))
        yield "asff_fuse", f"stride {stride}", (sources, logits, factors)
    for label, stride, channels in ("large", 8, 128), ("stride 16", 16, 32), ("stride 32", 32, 64):
        side, cell = TILE // stride, 32 // stride
        x, gate = noise(channels, side), noise(channels, side // cell).sigmoid()
        yield "cbam_channel_pool", label, (x, cell, 7)
        yield "cbam_spatial_pool", label, (x, gate, cell)
        yield "cbam_gate", label, (x, gate, noise(1, side), cell)
    yield "cbam_channel_pool", "large, whole map", (noise(128, TILE // 8), 1, 0)


def graphed(function: Callable, inputs: list[tuple]) -> Callable[[], None]:
    """Replays `function` on each of `inputs`, and waits. All outputs live at once, so none reuses cached memory."""
    function(*inputs[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [function(*arguments) for arguments in inputs]
    del outputs  # the graph keeps their memory

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def seconds_per_call(contenders: dict[str, Callable], arguments: tuple, size: int) -> dict[str, float]:
    inputs = [tree_map_only(Tensor, torch.clone, arguments) for _ in range(max(math.ceil(COLD_BYTES / size), 8))]
    times = time_side_by_side({name: graphed(function, inputs) for name, function in contenders.items()}, 20, 3)
    return {name: seconds["median"] / len(inputs) for name, seconds in times.items()}


def copy_bandwidth() -> float:
    """Bytes read and written in a second."""
    source = torch.empty(COLD_BYTES // 2, device="cuda", dtype=torch.uint8)
    return COLD_BYTES / seconds_per_call({"copy": torch.clone}, (source,), COLD_BYTES)["copy"]


def measure(name: str, arguments: tuple, bandwidth: float) -> dict[str, object]:
    ours, plain = getattr(KernelOps(), name), getattr(FusedOps(), name)
    results, exact = ours(*arguments), plain(*tree_map_only(Tensor, Tensor.float, arguments))
    torch.testing.assert_close(results, exact, rtol=1e-3, atol=1e-4, check_dtype=False)
    size = sum(leaf.nbytes for leaf in tree_leaves((arguments, results)) if isinstance(leaf, Tensor))
    contenders, notes = {"skysift": ours, "eager": plain}, {}
    try:
        torch.compiler.reset()
        compiled = torch.compile(plain, dynamic=False, fullgraph=True)
        torch.testing.assert_close(compiled(*arguments), exact, rtol=1e-2, atol=1e-2, check_dtype=False)
        contenders["compiled"] = compiled
    except Exception as error:  # it needs Triton and a C compiler, and the other figures stand without it
        notes["compile_error"] = str(error)[:300]
    seconds = seconds_per_call(contenders, arguments, size)
    return {
        "bytes": size,
        "microseconds": {who: round(each * 1e6, 2) for who, each in seconds.items()},
        "share_of_copy_bandwidth": round(size / seconds["skysift"] / bandwidth, 3),
        "speed_up": {who: round(each / seconds["skysift"], 2) for who, each in seconds.items() if who != "skysift"},
        **notes,
    }


def main() -> None:
    bandwidth = copy_bandwidth()
    print(json.dumps({"copy_gigabytes_per_second": round(bandwidth / 1e9, 1)}), flush=True)
    for name, label, arguments in cases():
        print(
            json.dumps({"op": name, "case": label, "batch": BATCH, **measure(name, arguments, bandwidth)}), flush=True
        )


if __name__ == "__main__":
    main()
