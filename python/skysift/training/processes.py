"""The processes that train one network together: those that torchrun started, or this one alone."""

from __future__ import annotations

import os

import torch
import torch.distributed as distributed
from torch import nn

from skysift.errors import OptionError
from skysift.models.config import NetworkConfig

CPU_BATCH_SIZE, MAX_GPU_BATCH_SIZE = 4, 32
BYTES_PER_PIXEL_AND_CHANNEL = 32
"""What a step needs for each input pixel and each channel at stride 4, with room to spare."""


class ProcessGroup:
    def __init__(self, gpu: int | None) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.device = torch.device("cpu")
        if gpu is not None and not 0 <= gpu < torch.cuda.device_count():
            raise OptionError(f"there is no GPU {gpu}: PyTorch sees {torch.cuda.device_count()}")
        if torch.cuda.is_available():
            self.device = torch.device("cuda", (gpu or 0) + int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True  # every batch has the same shape
        if self.size > 1:
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")

    @property
    def is_leader(self) -> bool:
        """Only the leader validates and writes files."""
        return self.rank == 0

    def fitting_batch_size(self, config: NetworkConfig, side: int) -> int:
        """Mosaics a step. Launching a step's kernels takes a GPU as long as a small batch does, so it gets more."""
        if self.device.type != "cuda":
            return CPU_BATCH_SIZE
        mosaic_bytes = BYTES_PER_PIXEL_AND_CHANNEL * config.width_at(4) * side * side
        fitting = torch.cuda.get_device_properties(self.device).total_memory // 2 // mosaic_bytes
        return min(max(fitting, 1), MAX_GPU_BATCH_SIZE)

    def wrap(self, network: nn.Module) -> nn.Module:
        """The network, wrapped so that each backward pass averages gradients over all processes."""
        return nn.parallel.DistributedDataParallel(network) if self.size > 1 else network

    def broadcast(self, value: float) -> float:
        """The leader's value. Clocks differ, and all must stop at the same step."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return shared.item()

    def close(self) -> None:
        if self.size > 1:
            distributed.destroy_process_group()
