"""The network and manifest that a new run starts with: fresh, or carried over from a trained model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch

from skysift.core.manifest import ClassProfile, Manifest
from skysift.datasets.dataset import Dataset, class_key
from skysift.errors import OptionError
from skysift.models.checkpoint import load_weights
from skysift.models.network import Network
from skysift.training.presets import Preset


def classes_of(datasets: Sequence[Dataset], more: Iterable[str] = ()) -> tuple[str, ...]:
    """In the sets' own order, and then `more`. A class that they spell differently keeps its first spelling."""
    spellings: dict[str, str] = {}
    for name in (*(name for dataset in datasets for name in dataset.classes), *more):
        spellings.setdefault(class_key(name), name)
    return tuple(spellings.values())


def new_model(
    datasets: Sequence[Dataset], preset: Preset, parent: Path | None, keep_classes: bool = False
) -> tuple[Network, Manifest]:
    """With a `parent` model, its network's shape replaces the preset's, and `keep_classes` adds its classes."""
    classes, profiles = classes_of(datasets), {}
    # Two folder names tell sets apart without putting the user's own paths into a model that may be shared.
    sources = ["/".join(dataset.root.resolve().parts[-2:]) for dataset in datasets]
    if parent is None:
        network = Network(preset.network, len(classes))
    else:
        trained, inherited = load_weights(parent)
        if keep_classes and trained.config.anchors:
            raise OptionError("classes can be kept only from a model without anchors, such as the shipped ones")
        if keep_classes:
            for name, profile in zip(inherited.classes, inherited.class_profiles(), strict=True):
                if class_key(name) not in map(class_key, classes):
                    profiles[name] = replace(profile, score=profile.score or inherited.score)
            classes = classes_of(datasets, profiles)
        network = _with_classes(trained, [*map(class_key, inherited.classes)], [*map(class_key, classes)])
        sources.append(f"starting from a model of {inherited.training_data}")
    return network, Manifest(
        classes=classes,
        strides=tuple(stride for stride, _ in network.levels()),
        anchors=tuple((side, side) for _, side in network.levels()),
        profiles=tuple(profiles.get(name, ClassProfile()) for name in classes),
        training_data=", ".join(sources),
        **{name: value for name, value in asdict(preset.detection).items() if value is not None},
    )


@torch.no_grad()
def _with_classes(trained: Network, known: Sequence[str], classes: Sequence[str]) -> Network:
    """A copy of `trained` that scores `classes`. Those that it knows by name keep their outputs."""
    network = Network(trained.config, len(classes))
    shared = [name for name in classes if name in known]
    network.load_state_dict({k: v for k, v in trained.state_dict().items() if ".predict." not in k}, strict=False)
    for head, source in zip(network.each_head(), trained.each_head(), strict=True):
        fields = head.fields
        old, new = ([*range(fields), *(fields + names.index(name) for name in shared)] for names in (known, classes))
        for name in ("weight", "bias"):
            head.by_anchor(name)[:, new] = source.by_anchor(name)[:, old]
    return network
