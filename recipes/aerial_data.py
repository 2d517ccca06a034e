"""The data of the model `aerial`: public sets under VHR-10's class names, and what each leaves unlabelled."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from skysift.datasets import Dataset, load_dataset
from skysift.datasets.dataset import Label, LabelledImage
from skysift.training.sources import Sampling

FIELDS = ("baseball-diamond", "basketball-court", "ground-track-field")
WATERSIDE = ("bridge", "harbor", "storage-tank")
CLASSES = tuple(sorted((*FIELDS, *WATERSIDE, "plane", "ship", "tennis-court", "vehicle")))
DOUBTFUL_VEHICLES = ("motorbike", "motorcycle", "other")
HELD_BACK = 14
"""One training image in this many is not trained on, but sets the default scores."""


@dataclass(frozen=True)
class Part:
    """One set of images, and how it is used."""

    name: str
    dataset: Dataset
    sampling: Sampling
    car_zooms: tuple[float, ...] = ()
    """The zooms at which a model looks for the cars that its labels leave out. Empty: there are none to find."""


def _use(weight: float = 1.0, ground: float = 0.0, unlabelled: tuple[str, ...] = (), slack: float = 1.0) -> Sampling:
    return Sampling(weight, ground, slack, unlabelled)


CORPUS = {
    "cars-madison": (_use(0.9, 0.3, slack=1.05), ()),
    "cars-minsk": (_use(0.9, 0.4, slack=1.1), ()),
    "cars-munich": (_use(0.5, 0.1, slack=1.15), ()),
    "cars-india": (_use(0.5, 0.1, ("vehicle",)), (0.5, 0.7)),
    "ships-hrsc": (_use(2.2, 0.5, ("vehicle", "storage-tank")), ()),
    "ships-masati": (_use(1.1, 0.5, WATERSIDE, slack=1.35), ()),
    "ships-chips": (_use(1.1, 0.2, ("vehicle", *WATERSIDE), slack=1.15), ()),
    "planes-airbus": (_use(0.7, 0.8, ("vehicle", "storage-tank"), slack=1.1), (2.0,)),
    "tanks-airbus": (_use(1.3, 1.5, ("ship", "bridge", "harbor", "tennis-court", *FIELDS)), ()),
    "courts": (_use(1.1, 0.4, ("vehicle", *FIELDS), slack=1.05), (1.0, 2.0)),
    "courts-dota": (_use(0.5, 0.6, ("vehicle", "ship", "bridge", "harbor", *FIELDS)), (0.8, 1.2)),
    "pools": (_use(0.03, 0.4, ("vehicle", "tennis-court")), (0.35, 0.6)),
    "empty-land": (_use(0, 0.8, ("bridge",)), ()),
    "empty-coasts": (_use(0, 0.4, ("vehicle", *WATERSIDE)), ()),
    "empty-airfields": (_use(0, 0.2, ("vehicle", "storage-tank")), ()),
    "unlabelled-towns": (_use(0.8, 1.5, ("vehicle", "storage-tank", "tennis-court", "basketball-court")), (1.2, 2.2)),
    "unlabelled-nepal": (_use(0.3, 1.0, ("vehicle",)), (1.0, 1.4)),
    "unlabelled-japan": (_use(0.5, 0.7, ("vehicle",)), (1.2, 1.8)),
    "unlabelled-estonia": (_use(0.6, 0.9, ("vehicle",)), (1.0, 1.6)),
    "unlabelled-geneva": (_use(0.4, 0.3, ("vehicle",)), (1.2, 1.8)),
}
CAR_LENGTHS = {"unlabelled-nepal": 30, "unlabelled-japan": 18, "unlabelled-estonia": 23, "unlabelled-geneva": 19}
CAR_LENGTHS["pools"] = 80
"""In pixels, for the sets of one resolution."""


def renamed(scene: LabelledImage) -> LabelledImage:
    """Under the model's class names. Every name that it lacks is a kind of vehicle, but for boats and pools."""
    scene = scene.take(scene.names != "swimming-pool")
    names = [name if name in CLASSES else "ship" if name == "boat" else "vehicle" for name in scene.names.tolist()]
    difficult = scene.difficult | np.isin(scene.names, DOUBTFUL_VEHICLES)
    return replace(scene, names=np.array(names, np.str_), difficult=difficult)


def load_vhr10(data: Path, split: str) -> Dataset:
    """With its planes' boxes turned to their fuselages."""
    dataset = load_dataset(data / "vhr10" / split)
    scenes = []
    for scene in dataset.scenes:
        if (file := data / "vhr10-planes" / split / f"{scene.image.stem}.txt").exists():
            rows = map(str.split, file.read_text().splitlines())
            scene = LabelledImage.of(scene.image, [Label(np.float64(row[:8]), row[8], row[9] == "1") for row in rows])
        scenes.append(scene)
    return replace(dataset, scenes=scenes)


def load_parts(data: Path, corpus: Path) -> list[Part]:
    """Every training image. `data` holds vhr10, vhr10-planes, dota and vedai, and `corpus` the other sets."""

    def part(name: str, scenes: list[LabelledImage], sampling: Sampling, car_zooms: tuple[float, ...] = ()) -> Part:
        return Part(name, Dataset(Path(name), [*map(renamed, scenes)], CLASSES), sampling, car_zooms)

    def having(scenes: list[LabelledImage], name: str, wanted: bool = True) -> list[LabelledImage]:
        return [scene for scene in scenes if (name in scene.names) == wanted]

    vhr10, dota = load_vhr10(data, "train").scenes, load_dataset(data / "dota").scenes
    coarse = having(vhr10, "vehicle", False)  # VHR-10 labels cars only in its finest images, and no boats in marinas
    return [
        part("vhr10-coarse", having(coarse, "harbor", False), _use(0.8, 0.8, ("vehicle",)), (2.0,)),
        part("vhr10-marinas", having(coarse, "harbor"), _use(0.4, 0.1, ("vehicle", "ship"))),
        part("vhr10-fine", having(vhr10, "vehicle"), _use(0.8, 0.3)),
        part("dota-depots", having(dota, "harbor", False), _use(0.7, 0.3), (0.7, 1.0)),
        part("dota-marinas", having(dota, "harbor"), _use(0.45, 0.2), (1.0, 1.5)),
        part("vedai", load_dataset(data / "vedai").scenes, _use(0.6, 0.5)),
        *(part(name, load_dataset(corpus / name / "train").scenes, *use) for name, use in CORPUS.items()),
    ]


def held_back(part: Part, wanted: bool = True) -> Part:
    """The images that set the default scores, or else the others. The few DOTA scenes are all trained on."""

    def is_held(scene: LabelledImage) -> bool:
        return not part.name.startswith("dota") and zlib.crc32(scene.image.stem[::-1].encode()) % HELD_BACK == 0

    scenes = [scene for scene in part.dataset.scenes if is_held(scene) == wanted]
    return replace(part, dataset=replace(part.dataset, scenes=scenes))
