"""The checkpoint that `--resume` continues from."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
from torch import Tensor

from skysift.core.manifest import Manifest
from skysift.errors import ModelError
from skysift.models import checkpoint
from skysift.models.network import Network
from skysift.training.learner import Learner
from skysift.training.recipe import Recipe

STATE_FILE = "state.safetensors"


@dataclass
class Progress:
    """A run's budget and recipe, how much of the budget is spent, and what has been measured so far."""

    seed: int
    minutes: float | None
    steps: int | None
    recipe: Recipe
    seconds: float = 0.0
    best_map50: float | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    """A row for each checkpoint: `step`, `seconds`, the loss's terms, and `map50` where it was measured."""
    holds_out: bool = False
    """Whether a slice of the data is kept back to measure on."""
    measures_scores: bool = False
    """Whether validation sets the default scores."""
    kept_classes: int = 0
    """How many of the last classes come from the parent model, and have no labels."""

    def fraction(self, steps_done: int) -> float:
        """Of whichever limit is nearer."""
        by_time = self.seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(1.0, max(by_time, steps_done / self.steps if self.steps else 0.0))


def save_state(run: Path, learner: Learner, manifest: Manifest, progress: Progress) -> None:
    metadata = checkpoint.describe(learner.network, manifest) | {"progress": json.dumps(asdict(progress))}
    checkpoint.write_tensors(run / STATE_FILE, learner.state(), metadata)


def load_state(run: Path) -> tuple[Network, Manifest, Progress, dict[str, Tensor]]:
    """An untrained network of the run's shape, and the tensors for `Learner.restore`."""
    path = run / STATE_FILE
    if not path.is_file():
        raise ModelError(f"there is nothing to resume: {path} does not exist")
    tensors, metadata = checkpoint.read_tensors(path)
    network, manifest = checkpoint.build(metadata, path)
    try:
        return network, manifest, msgspec.convert(json.loads(metadata["progress"]), Progress), tensors
    except (KeyError, ValueError, msgspec.ValidationError) as error:
        raise ModelError(f"{path} is not a training checkpoint") from error
