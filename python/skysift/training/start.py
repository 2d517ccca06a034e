"""The network and manifest that a new run starts with: fresh, or carried over from a trained model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from skysift.core.manifest import Manifest
from skysift.datasets.dataset import Dataset, class_key
from skysift.models.checkpoint import load_weights
from skysift.models.network import Network
from skysift.training.presets import Preset


def classes_of(datasets: Sequence[Dataset]) -> tuple[str, ...]:
    """In the sets' own order. A class that they spell differently keeps its first spelling."""
    spellings: dict[str, str] = {}
    for name in (name for dataset in datasets for name in dataset.classes):
        spellings.setdefault(class_key(name), name)
    return tuple(spellings.values())


def new_model(datasets: Sequence[Dataset], preset: Preset, parent: Path | None) -> tuple[Network, Manifest]:
    """With a `parent` model, its network's shape replaces the preset's."""
    classes = classes_of(datasets)
    # Two folder names tell sets apart without putting the user's own paths into a model that may be shared.
    sources = ["/".join(dataset.root.resolve().parts[-2:]) for dataset in datasets]
    if parent is None:
        network = Network(preset.network, len(classes))
    else:
        trained, inherited = load_weights(parent)
        network = _with_classes(trained, [*map(class_key, inherited.classes)], [*map(class_key, classes)])
        sources.append(f"starting from a model of {inherited.training_data}")
    resolutions = [scene.gsd or 0.0 for dataset in datasets for scene in dataset.scenes]
    return network, Manifest(
        classes=classes,
        strides=tuple(stride for stride, _ in network.levels()),
        anchors=tuple((side, side) for _, side in network.levels()),
        gsd=(preset.recipe.resolutions or (min(resolutions), max(resolutions))) if all(resolutions) else None,
        training_data=", ".join(sources),
        **asdict(preset.detection),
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
