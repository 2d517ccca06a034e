"""A training run, from labelled scenes to a folder of weights."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from skysift.core.manifest import Manifest
from skysift.datasets import Dataset, require_disjoint
from skysift.detector import Detector
from skysift.errors import ModelError, OptionError
from skysift.evaluation import Rules, evaluate
from skysift.models.checkpoint import save_weights
from skysift.models.network import Network
from skysift.models.reference import ReferenceBackend
from skysift.training.corpus import Corpus
from skysift.training.learner import Learner
from skysift.training.mosaic import MosaicSampler
from skysift.training.presets import Preset
from skysift.training.sources import Sampling
from skysift.training.start import classes_of, new_model
from skysift.training.state import STATE_FILE, Progress, load_state, save_state
from skysift.training.store import PixelStore
from skysift.training.team import Team
from skysift.zoo import catalog

DEFAULT_MINUTES = 60.0
CHECKPOINT_SECONDS = 60.0
VALIDATIONS = 8
"""How many times in a run the validation set is scored."""
MAX_LOADERS = 12
PIXELS_FOLDER = ".pixels"


@dataclass(frozen=True)
class Job:
    datasets: Sequence[Dataset]
    preset: Preset
    run: Path
    validation: Dataset | None = None
    parent: Path | None = None
    """A trained model to start from."""
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    resume: bool = False
    samplings: Sequence[Sampling] = ()
    """One for each of `datasets`, or none."""
    loaders: int | None = None
    """Processes that cut batches. By default there are none on a CPU, where they would take the network's cores."""

    def __post_init__(self) -> None:
        for name, limit in (("minutes", self.minutes), ("steps", self.steps)):
            if limit is not None and not 0 < limit < math.inf:
                raise OptionError(f"{name} must be above 0, not {limit}")
        if not 0 <= self.seed < 2**32:
            raise OptionError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}")
        if self.validation is not None:
            require_disjoint(self.datasets, self.validation)


class Training:
    def __init__(self, job: Job, team: Team) -> None:
        self._job, self._team = job, team
        torch.manual_seed(job.seed)
        network, self.manifest, self.progress, tensors = _resumed(job) if job.resume else (*_fresh(job), None)
        self._store = PixelStore(job.run / PIXELS_FOLDER)
        infers = not network.config.anchors and self.progress.recipe.box_loss != "squared"
        self._corpus = Corpus(job.datasets, self.manifest.classes, self._store, self.progress.recipe, job.samplings, infers)
        self.learner = Learner(network, self.progress.recipe, team)
        if tensors is not None:
            self.learner.restore(tensors)
        self._losses: list[dict[str, float]] = []  # since the last checkpoint

    @property
    def fraction(self) -> float:
        return self.progress.fraction(self.learner.steps)

    def run(self, on_step: Callable[[Training], None] = lambda _: None) -> None:
        """Train until the budget is spent. Only learning counts against it, not validation or saving."""
        try:
            self._store.fill(source.scene for source in self._corpus.sources)
            self._learn(on_step)
        finally:
            if self._team.leads:
                self._store.remove()

    def _learn(self, on_step: Callable[[Training], None]) -> None:
        progress, batches = self.progress, iter(self._batches())
        saved_at = progress.seconds
        while (before := self.fraction) < 1:
            started = time.monotonic()
            self._losses.append(self.learner.step(next(batches), before))
            progress.seconds = self._team.agree(progress.seconds + time.monotonic() - started)
            milestone = int(self.fraction * VALIDATIONS) > int(before * VALIDATIONS)
            if self._team.leads and (milestone or progress.seconds - saved_at >= CHECKPOINT_SECONDS):
                self._checkpoint(validate=milestone)
                saved_at = progress.seconds
            on_step(self)

    def _batches(self) -> torch.utils.data.DataLoader:
        sampler, team = MosaicSampler(self._corpus, self.progress.recipe, self.progress.seed), self._team
        numbers = itertools.count(self.learner.steps * team.size + team.rank, team.size)
        on_gpu = team.device.type == "cuda"
        loaders = min(MAX_LOADERS, (os.cpu_count() or 1) // team.size) if on_gpu else 0
        loaders = loaders if self._job.loaders is None else self._job.loaders
        return torch.utils.data.DataLoader(sampler, None, sampler=numbers, num_workers=loaders, pin_memory=on_gpu)

    def _checkpoint(self, validate: bool) -> None:
        job, progress, average = self._job, self.progress, self.learner.average
        if not all(tensor.isfinite().all() for tensor in average.state_dict().values()):
            raise ModelError(f"training diverged at step {self.learner.steps}; {job.run} keeps its last good weights")
        row = {"step": self.learner.steps, "seconds": progress.seconds}
        row |= {name: float(np.mean([losses[name] for losses in self._losses])) for name in self._losses[0]}
        self._losses.clear()
        keep = job.validation is None or progress.best_map50 is None
        if validate and job.validation is not None:
            detector = Detector(backend=ReferenceBackend(average, self.manifest))
            row["map50"] = evaluate(detector, job.validation, Rules(task=average.config.task)).map50
            if keep := row["map50"] >= (progress.best_map50 or 0.0):
                progress.best_map50 = row["map50"]
        progress.history.append(row)
        if keep:
            for outdated in (catalog.INT8_FILE, catalog.FLOAT_FILE):  # exports of earlier weights
                (job.run / outdated).unlink(missing_ok=True)
            save_weights(job.run / catalog.WEIGHTS_FILE, average, self.manifest)
        save_state(job.run, self.learner, self.manifest, progress)


def _fresh(job: Job) -> tuple[Network, Manifest, Progress]:
    if job.run.exists() and not job.run.is_dir():
        raise OptionError(f"{job.run} is a file, and a run needs a folder")
    files = STATE_FILE, catalog.WEIGHTS_FILE, catalog.FLOAT_FILE, catalog.INT8_FILE
    if any((job.run / name).exists() for name in files):
        raise OptionError(f"{job.run} already holds a run: add --resume, or choose another folder")
    minutes = DEFAULT_MINUTES if job.minutes is None and job.steps is None else job.minutes
    return *new_model(job.datasets, job.preset, job.parent), Progress(job.seed, minutes, job.steps, job.preset.recipe)


def _resumed(job: Job) -> tuple[Network, Manifest, Progress, dict[str, torch.Tensor]]:
    network, manifest, progress, tensors = load_state(job.run)
    if classes_of(job.datasets) != manifest.classes:
        raise OptionError(f"{job.run} was started on other data, with the classes {', '.join(manifest.classes)}")
    if job.minutes is not None or job.steps is not None:
        progress.minutes, progress.steps = job.minutes, job.steps
    return network, manifest, progress, tensors
