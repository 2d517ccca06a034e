"""A training run, from labelled scenes to a folder of weights."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from skysift.core.cores import usable_cores
from skysift.core.files import failing_to_write
from skysift.core.manifest import Manifest
from skysift.datasets import Dataset, require_disjoint
from skysift.detector import Detector
from skysift.errors import ModelError, OptionError
from skysift.evaluation import Evaluation, Rules, evaluate
from skysift.models.checkpoint import save_weights
from skysift.models.network import Network
from skysift.models.reference import ReferenceBackend
from skysift.training.corpus import Corpus
from skysift.training.holdout import hold_out
from skysift.training.learner import Learner
from skysift.training.mosaic import MosaicSampler
from skysift.training.presets import Preset
from skysift.training.processes import ProcessGroup
from skysift.training.profiles import with_scores, with_sizes
from skysift.training.sources import Sampling
from skysift.training.start import classes_of, new_model
from skysift.training.state import STATE_FILE, Progress, load_state, save_state
from skysift.training.store import PixelStore
from skysift.zoo import catalog

DEFAULT_MINUTES = 60.0
CHECKPOINT_SECONDS = 60.0
VALIDATIONS = 8
"""How many times in a run the validation set is scored."""
MAX_LOADERS = 16
PIXELS_FOLDER, LOCK_FILE = ".pixels", ".lock"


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
    hold_out: bool = False
    """Whether, with no `validation`, to measure on a slice of the data that is not trained on."""
    keep_classes: bool = False
    """Whether the parent's classes stay in the model where no data set labels them."""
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
    def __init__(self, job: Job, group: ProcessGroup) -> None:
        self._job, self._group = job, group
        torch.manual_seed(job.seed)
        network, self.manifest, self.progress, tensors = _resumed(job) if job.resume else (*_fresh(job, group), None)
        self.datasets, self.validation = list(job.datasets), job.validation
        """What is trained on, and what is measured on."""
        if self.progress.holds_out:
            self.datasets, self.validation = hold_out(job.datasets)
        self.evaluation: Evaluation | None = None
        """Of the weights that were last kept."""
        self.learner = Learner(network, self.progress.recipe, group, self.progress.kept_classes)
        if tensors is not None:
            self.learner.restore(tensors)
        self._losses: list[dict[str, torch.Tensor]] = []  # since the last checkpoint

    @property
    def fraction(self) -> float:
        return self.progress.fraction(self.learner.steps)

    def run(self, on_step: Callable[[Training], None] = lambda _: None) -> None:
        """Train until the budget is spent. Only learning counts against it, not validation or saving."""
        recipe, config = self.progress.recipe, self.learner.network.config
        infers = not config.anchors and recipe.box_loss != "squared"
        with self._owning_the_folder() as store:
            corpus = Corpus(self.datasets, self.manifest.classes, store, recipe, self._job.samplings, infers)
            self.manifest = with_sizes(self.manifest, corpus)
            self._learn(corpus, on_step)

    @contextmanager
    def _owning_the_folder(self) -> Iterator[PixelStore]:
        """Keeps any other run out of the folder, and clears the decoded images away afterwards."""
        run = self._job.run
        store, lock = PixelStore(run / PIXELS_FOLDER), FileLock(run / LOCK_FILE, blocking=False)
        if not self._group.is_leader:
            yield store
            return
        with failing_to_write(run):
            try:
                lock.acquire()
            except Timeout:
                raise OptionError(f"another training is using {run}: wait for it, or choose another folder") from None
        try:
            yield store
        finally:
            store.remove()
            lock.release()
            with suppress(OSError):
                (run / LOCK_FILE).unlink(missing_ok=True)
                run.rmdir()  # only if nothing was written there

    def _learn(self, corpus: Corpus, on_step: Callable[[Training], None]) -> None:
        progress, batches = self.progress, iter(self._batches(corpus))
        saved_at = progress.seconds
        while (before := self.fraction) < 1:
            started = time.monotonic()
            self._losses.append(self.learner.step(next(batches), before))
            progress.seconds = self._group.broadcast(progress.seconds + time.monotonic() - started)
            milestone = int(self.fraction * VALIDATIONS) > int(before * VALIDATIONS)
            if self._group.is_leader and (milestone or progress.seconds - saved_at >= CHECKPOINT_SECONDS):
                self._checkpoint(validate=milestone)
                saved_at = progress.seconds
            on_step(self)

    def _batches(self, corpus: Corpus) -> torch.utils.data.DataLoader:
        sampler, group = MosaicSampler(corpus, self.progress.recipe, self.progress.seed), self._group
        numbers = itertools.count(self.learner.steps * group.size + group.rank, group.size)
        on_gpu, loaders = group.device.type == "cuda", self._job.loaders
        if loaders is None:
            loaders = min(MAX_LOADERS, usable_cores() // group.size) if on_gpu else 0
        return torch.utils.data.DataLoader(sampler, None, sampler=numbers, num_workers=loaders, pin_memory=on_gpu)

    def _checkpoint(self, validate: bool) -> None:
        job, progress, average = self._job, self.progress, self.learner.average
        if not all(tensor.isfinite().all() for tensor in average.state_dict().values()):
            raise ModelError(f"training diverged at step {self.learner.steps}; {job.run} keeps its last good weights")
        row = {"step": self.learner.steps, "seconds": progress.seconds}
        row |= {name: torch.stack([terms[name] for terms in self._losses]).mean().item() for name in self._losses[0]}
        self._losses.clear()
        # A held-out slice is too small to choose weights by, so only a validation set of the user's does that.
        keep = job.validation is None or progress.best_map50 is None
        if validate and self.validation is not None:
            detector = Detector(backend=ReferenceBackend(average, self.manifest))
            evaluation = evaluate(detector, self.validation, Rules(task=average.config.task))
            row["map50"] = evaluation.map50
            if keep := keep or evaluation.map50 >= (progress.best_map50 or 0.0):
                progress.best_map50, self.evaluation = evaluation.map50, evaluation
                self.manifest = with_scores(self.manifest, evaluation) if progress.measures_scores else self.manifest
        progress.history.append(row)
        if keep:
            for outdated in (catalog.INT8_FILE, catalog.FLOAT_FILE):  # exports of earlier weights
                (job.run / outdated).unlink(missing_ok=True)
            save_weights(job.run / catalog.WEIGHTS_FILE, average, self.manifest)
        save_state(job.run, self.learner, self.manifest, progress)


def _fresh(job: Job, group: ProcessGroup) -> tuple[Network, Manifest, Progress]:
    if job.run.exists() and not job.run.is_dir():
        raise OptionError(f"{job.run} is a file, and a run needs a folder")
    files = STATE_FILE, catalog.WEIGHTS_FILE, catalog.FLOAT_FILE, catalog.INT8_FILE
    if any((job.run / name).exists() for name in files):
        raise OptionError(f"{job.run} already holds a run: add --resume, or choose another folder")
    network, manifest = new_model(job.datasets, job.preset, job.parent, job.keep_classes)
    recipe = job.preset.recipe
    progress = Progress(
        seed=job.seed,
        minutes=DEFAULT_MINUTES if job.minutes is None and job.steps is None else job.minutes,
        steps=job.steps,
        recipe=replace(recipe, batch_size=recipe.batch_size or group.fitting_batch_size(network.config, recipe.side)),
        holds_out=job.hold_out and job.validation is None,
        measures_scores=job.preset.detection.score is None,
        kept_classes=len(manifest.classes) - len(classes_of(job.datasets)),
    )
    return network, manifest, progress


def _resumed(job: Job) -> tuple[Network, Manifest, Progress, dict[str, torch.Tensor]]:
    network, manifest, progress, tensors = load_state(job.run)
    labelled = manifest.classes[: len(manifest.classes) - progress.kept_classes]
    if classes_of(job.datasets) != labelled:
        raise OptionError(f"{job.run} was started on other data, with the classes {', '.join(labelled)}")
    if job.minutes is not None or job.steps is not None:
        progress.minutes, progress.steps = job.minutes, job.steps
    return network, manifest, progress, tensors
