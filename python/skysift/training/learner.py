"""A network, its optimisers and its moving average: all that one training step changes."""

from __future__ import annotations

import copy
from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from skysift.models.network import Network
from skysift.training.anchor_loss import anchor_loss
from skysift.training.loss import detection_loss, distillation_loss
from skysift.training.mosaic import Batch
from skysift.training.optimizer import make_optimizers
from skysift.training.processes import ProcessGroup
from skysift.training.recipe import Recipe

WARM_UP_STEPS = 60
DECAY_FROM = 0.3
"""The share of the budget after which the learning rate falls, in a straight line."""
FINAL_RATE = 0.02
MAX_GRADIENT_NORM = {"muon": 10.0, "sgd": 300.0}
"""SGD's step is as long as its gradient, so only spikes are cut."""


def compute_dtype(device: torch.device) -> torch.dtype:
    """The narrow type that this device multiplies natively, or float32 if it has none."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


class Learner:
    """The last `kept_classes` classes have no labels, so a copy of the network as it starts goes on teaching them."""

    def __init__(self, network: Network, recipe: Recipe, group: ProcessGroup, kept_classes: int = 0) -> None:
        device = group.device
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average: Network = copy.deepcopy(self.network).eval().requires_grad_(False)
        self._networks = {"network": self.network, "average": self.average}
        if kept_classes:
            self._networks["parent"] = copy.deepcopy(self.average)
        self.steps, self._kept_classes = 0, kept_classes
        self._shared = group.wrap(self.network)
        self._recipe, self._device, self._dtype = recipe, device, compute_dtype(device)
        self._optimizers = make_optimizers(self.network, recipe, self._dtype)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._followed, self._following = (
            [tensor for tensor in net.state_dict().values() if tensor.is_floating_point()]
            for net in (self.network, self.average)
        )

    def step(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Learn from one batch, `progress` (0 to 1) of the way through the run. Returns the loss's terms."""
        batch = batch.to(self._device)
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            heads = self._shared(batch.images)
            parents = self._networks["parent"](batch.images) if self._kept_classes else None
        config, box_loss = self.network.config, self._recipe.box_loss
        if config.anchors:
            terms = anchor_loss(heads, batch, config, box_loss)
        else:
            terms = detection_loss(heads, batch, config.head_strides, box_loss)
        if parents is not None:
            terms["kept"] = distillation_loss(heads, parents, self._kept_classes)
        self.network.zero_grad()
        self._scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        self.steps += 1
        self._update(progress)
        # The average looks back over about a twentieth of the steps so far.
        get_ema_multi_avg_fn(1 - max(20 / (19 + self.steps), 5e-4))(self._following, self._followed, self.steps)
        return {name: term.detach() for name, term in terms.items()}  # reading them would wait for a GPU

    def _update(self, progress: float) -> None:
        decay = min(1.0, max(FINAL_RATE, (1 - progress) / (1 - DECAY_FROM)))
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * decay * min(1.0, self.steps / WARM_UP_STEPS)
            self._scaler.unscale_(optimizer)
        # float16's scaled gradients overflow now and then; the scaler then lowers its scale.
        limit = MAX_GRADIENT_NORM[self._recipe.optimizer]
        if torch.nn.utils.clip_grad_norm_(self.network.parameters(), limit, foreach=True).isfinite():
            for optimizer in self._optimizers:
                optimizer.step()
        self._scaler.update()

    def state(self) -> dict[str, Tensor]:
        """Everything that `restore` needs to go on as if never stopped."""
        tensors = {"steps": torch.tensor(self.steps)}
        for name, network in self._networks.items():
            tensors |= network.state_dict(prefix=f"{name}/")
        for number, optimizer in enumerate(self._optimizers):
            for index, slots in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{index}.{name}": value for name, value in slots.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            channels_last = torch.channels_last if tensor.dim() == 4 else torch.preserve_format
            parts[part][name] = tensor.clone(memory_format=channels_last)  # fused AdamW needs the weights' layout
        self.steps = int(tensors["steps"])
        for name, network in self._networks.items():
            network.load_state_dict(parts[name])
        for number, optimizer in enumerate(self._optimizers):
            slots: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in parts[f"optimizer{number}"].items():
                index, _, name = key.partition(".")
                slots[int(index)][name] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": slots})
