"""Seeded damage to each kind of file that skysift parses itself. Any error but a `SkysiftError` is a fault."""

import os
import random
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tests.datasets.exports import SETS, write_set
from tests.pipeline.test_seams import Outliner, draw

from skysift import Detector, SkysiftError, ops
from skysift.backends.gpu.probe import Probe
from skysift.backends.tensorrt.recipe import RECIPES, Recipe, load_recipe
from skysift.backends.tensorrt.stored import Engine
from skysift.bench.claims import load_claims
from skysift.core.manifest import Manifest
from skysift.datasets import load_dataset
from skysift.evaluation.submission import read_submission
from skysift.imagery import vrt
from skysift.imagery.scene import image_size
from skysift.jobs import ledger

ROUNDS = int(os.environ.get("SKYSIFT_TEST_FUZZ", "60"))
VALUES = rb'0 -1 1.5 8.0 1e-320 1e999 NaN nan inf null true [] {} [[]] [1] "" "a" "\ud800" "\u0000" , : < &'.split()
VALUES += [b"", b"\0", b"\xff", b"\n", b"9" * 30, b"9" * 400, b"9" * 5000, b"a" * 300, b"[\n" * 1100]
TOKEN = re.compile(rb'"[^"]*"|\[[^][]*\]|[\w.-]+')
MANIFEST = Manifest(("red", "green", "blue"), (8,), ((8, 8),), tile=64, overlap=32, gsd=(0.5, 2))
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def damaged(content, rng):
    start = rng.randrange(len(content))
    if rng.random() < 0.75:
        start, end = rng.choice(list(TOKEN.finditer(content))).span()
        return content[:start] + rng.choice(VALUES) + content[end:]
    rest = rng.choice([b"", content[start + 1 :], content[rng.randrange(len(content)) :]])
    return content[:start] + rng.randbytes(rng.randrange(3)) + rest


def fuzz(path, read):
    """`read` also uses what it has parsed, since a value that should have been refused fails only then."""
    content, rng, faults = path.read_bytes(), random.Random(0), {}
    read()
    for _ in range(ROUNDS):
        path.write_bytes(sample := damaged(content, rng))
        try:
            with suppress(SkysiftError):
                read()
        except Exception as error:
            faults.setdefault(repr(error)[:60], sample[:400])
    path.write_bytes(content)
    assert not faults, "\n".join(map(str, faults.items()))


KINDS = ["dota", "vedai", "yolo", "yolo-obb", "yolo-cvat-1.1", "coco-cvat", "coco-polygon", "coco-cvat-mask", "voc"]
KINDS += ["geojson", "cvat-mask", "cvat-video", "datumaro", "labelme", "label-studio", "label-studio-min"]
KINDS += ["label-studio-csv", "create-ml", "tensorflow-csv", "keras"]


@pytest.mark.parametrize("kind", KINDS)
def test_labels(tmp_path, kind):
    def read():
        assert all(np.isfinite(scene.boxes).all() for scene in load_dataset(tmp_path).scenes)

    for name in SETS[kind]:
        fuzz(write_set(tmp_path, kind) / name, read)


def test_submissions(tmp_path):
    dataset = load_dataset(write_set(tmp_path, "dota"))
    (path := tmp_path / "Task1_car.txt").write_text("a 0.9 10 20 50 20 50 40 10 40\n")
    fuzz(path, lambda: read_submission(tmp_path, dataset))


def test_manifests(tmp_path):
    (path := tmp_path / "manifest.json").write_text(MANIFEST.to_json())
    backend, image = Outliner(), draw(96, 64, [[30, 30, 20, 10, 0]])

    def read():
        backend.manifest = manifest = Manifest.from_json(path.read_text(errors="replace"), path)
        ops.decode([np.zeros((1, 1, 7 + len(manifest.classes)), np.float32)] * len(manifest.strides), manifest, 0)
        Detector(backend=backend).detect(image, gsd=1).save(tmp_path / "a.csv")

    fuzz(path, read)


def test_engine_descriptions(tmp_path):
    probe = Probe(np.zeros((32, 32, 3), np.uint8), [np.zeros((4, 4, 10), np.float32)])
    manifest = replace(MANIFEST, precision="fp16")
    Engine(b"plan", manifest, Recipe((7, 5)), "tensorrt", "11", (), "", probe).save(tmp_path / "a.engine")
    fuzz(tmp_path / "a.engine.json", lambda: Engine.load(tmp_path / "a.engine").probe.error(probe.heads))


def test_recipes(tmp_path):
    def read():
        recipe = load_recipe(str(path))
        assert recipe.batch * recipe.max_tile**2 * 3 < 2**63 and recipe.workspace_mib << 20 < 2**63

    (path := tmp_path / "a.toml").write_bytes((RECIPES / "jetson-orin.toml").read_bytes().split(b"\n", 1)[1])
    fuzz(path, read)


def test_claims(tmp_path):
    (path := tmp_path / "a.toml").write_text('[[claim]]\nname = "a"\nfps = 40\nmap50 = 0.9\ntile = 512\n')
    fuzz(path, lambda: [f"{claim.fps:g}" for claim in load_claims(path)])


def test_vrts(tmp_path):
    def read():
        vrt.sources(path)
        with ExitStack() as resources:
            vrt.local_copy(path, resources, str)

    source = '<SimpleSource><SourceFilename relativeToVRT="1">images/a.png</SourceFilename></SimpleSource>'
    path = write_set(tmp_path, "dota") / "a.vrt"
    path.write_text(f'<?xml version="1.0" encoding="UTF-8"?><VRTDataset rasterXSize="9">{source}</VRTDataset>')
    fuzz(path, read)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_image_headers(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (8, 16)).save(path := tmp_path / f"a{suffix}", exif=exif)
    fuzz(path, lambda: image_size(path))


def test_records_of_results(tmp_path):
    with ledger.recording(tmp_path / "a.csv", Path("a.tif"), "stamp", print) as scratch:
        scratch.write_text("boxes")
    fuzz(next(tmp_path.rglob("*.record")), lambda: ledger.read(tmp_path / "a.csv"))
