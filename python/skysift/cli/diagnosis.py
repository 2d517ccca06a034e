"""What works on this machine, found by running it and comparing with a reference."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal, NamedTuple

from skysift import ops
from skysift.backends.gpu import install
from skysift.backends.tensorrt.library import RTX
from skysift.core.detections import Detections
from skysift.detector import Detector
from skysift.errors import CheckError, SkysiftError
from skysift.imagery.synthetic import draw_scene
from skysift.zoo import catalog

CANDIDATES = (("cpu", "int8"), ("cpu", "fp32"), ("cuda", "fp16"), ("tensorrt", "fp16"))
SURE, FAINT = 0.5, 0.2
"""Each side's boxes that score `SURE` must be among the other's that score `FAINT`."""
TILE = 512  # so that the scene takes several tiles, and batching and seams are checked too


class Finding(NamedTuple):
    subject: str
    state: Literal["ok", "unavailable", "WRONG"]
    detail: str


def diagnose() -> Iterator[Finding]:
    """A finding for the reference, the driver, each back end and precision, and each optional part."""
    scene = draw_scene()
    with _reference() as detector:
        expected = detector.detect(scene, FAINT, tile=TILE)
        sure = int((expected.scores >= SURE).sum())
        yield Finding(
            "reference", "ok" if sure else "WRONG", f"{detector.description}: {sure} objects in a drawn scene"
        )
    yield _driver()
    for backend, precision in CANDIDATES:
        subject = f"{backend} {precision}"
        try:
            with Detector(backend=backend, precision=precision) as detector:
                found = detector.detect(scene, FAINT, tile=TILE)
        except SkysiftError as error:
            yield Finding(subject, "WRONG" if isinstance(error, CheckError) else "unavailable", str(error))
            continue
        if differing := _unmatched(expected, found) + _unmatched(found, expected):
            yield Finding(subject, "WRONG", f"{detector.description}: {differing} boxes differ from the reference")
        else:
            yield Finding(subject, "ok", f"{detector.description}: matches the reference")
    yield _installed("training", ("torch", "safetensors", "onnxscript", "nncf"), "train")
    yield _installed("cross-building", (RTX,), "tensorrt-rtx")


def _driver() -> Finding:
    if (version := install.driver_cuda_version()) is None:
        return Finding("NVIDIA driver", "unavailable", f"for a GPU back end, {install.install_advice()}")
    detail = "it runs CUDA {}.{}; for a GPU back end, {}".format(*version, install.install_advice())
    return Finding("NVIDIA driver", "ok" if version >= (12, 0) else "unavailable", detail)


def _reference() -> Detector:
    """Plain PyTorch where it is installed, or else the CPU in float32."""
    if not find_spec("torch") or not find_spec("safetensors"):
        return Detector(backend="cpu", precision="fp32")
    from skysift.models.checkpoint import load_weights
    from skysift.models.reference import ReferenceBackend

    return Detector(backend=ReferenceBackend(*load_weights(catalog.locate(None))))


def _unmatched(ours: Detections, theirs: Detections) -> int:
    sure = ours[ours.scores >= SURE]
    overlaps = ops.iou(sure.boxes, theirs.boxes) * (sure.class_ids[:, None] == theirs.class_ids)
    return int((overlaps.max(1, initial=0) < 0.5).sum())


def _installed(subject: str, packages: tuple[str, ...], extra: str) -> Finding:
    if missing := [package for package in packages if not find_spec(package)]:
        return Finding(subject, "unavailable", f"no {', '.join(missing)}: in a clone, run `pip install '.[{extra}]'`")
    return Finding(subject, "ok", f"found {', '.join(packages)}")
