"""Exports that reach their destination only after they have been run and compared with the float model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from skysift.backends.cpu.backend import CpuBackend
from skysift.backends.protocol import Settings
from skysift.core.boxes import Floats
from skysift.core.files import atomic_path
from skysift.datasets.dataset import Dataset
from skysift.detector import Detector
from skysift.errors import ModelError
from skysift.evaluation import Rules, evaluate
from skysift.export.graph import to_onnx
from skysift.export.int8 import calibration_crops, quantise
from skysift.imagery.synthetic import draw_scene
from skysift.models.checkpoint import load_weights
from skysift.models.reference import ReferenceBackend
from skysift.zoo import ultralytics

MAX_OUTPUT_ERROR = 0.02
"""As a share of the outputs' spread. Storing filters in float16 costs about a tenth of this."""
MAX_INT8_LOSS = 1.0
"""In points of mAP50."""
CHECKED_SCENES = 150


class Int8Rejected(ModelError):
    """Quantisation cost more accuracy than is allowed."""


@dataclass(frozen=True)
class Int8Report:
    float_map50: float
    int8_map50: float
    scenes: int

    def __str__(self) -> str:
        return f"mAP50 on {self.scenes} scenes is {self.int8_map50:.3f} in INT8 and {self.float_map50:.3f} in float"


def output_error(ours: Floats, exact: Floats) -> float:
    """The largest difference, as a share of the spread."""
    return float(np.abs(ours - exact).max() / exact.std()) if np.isfinite(ours).all() else math.inf


class Exporter:
    """Exports a run folder, a checkpoint or an ONNX file, such as one of Ultralytics', which can only be quantised."""

    def __init__(self, model: Path, threads: int | None = None) -> None:
        self._settings = Settings(threads=threads)
        self._reference: ReferenceBackend | CpuBackend
        if model.suffix.lower() == ".onnx":
            self._onnx, self._manifest = ultralytics.load(model)
            if self._manifest.precision == "int8":
                raise ModelError(f"{model} is in INT8 already")
            self._reference, self._rules = CpuBackend(model, self._settings), Rules()
        else:
            network, self._manifest = load_weights(model)
            self._reference, self._rules = ReferenceBackend(network, self._manifest), Rules(task=network.config.task)
            self._onnx = to_onnx(network, self._manifest)

    def write_float(self, path: Path) -> float:
        """Returns the worst head's `output_error`."""
        tile = draw_scene(416, 352)  # not the size that was traced
        with self._on_trial(self._onnx, path) as backend:
            pairs = zip(backend.heads(tile), self._reference.heads(tile), strict=True)
            error = float(np.max([output_error(*pair) for pair in pairs]))
            if not error <= MAX_OUTPUT_ERROR:
                raise ModelError(f"{path} was not written: its outputs differ from PyTorch's by {error:.1%}")
        return error

    def write_int8(
        self, path: Path, calibration: list[Dataset], check: Dataset | None = None, max_loss: float = MAX_INT8_LOSS
    ) -> Int8Report:
        """Calibrates on `calibration` alone. Accuracy is compared on `check`, or else on the largest of those sets."""
        scenes = [scene for dataset in calibration for scene in dataset.scenes]
        quantised = quantise(self._onnx, self._manifest, calibration_crops(scenes, self._manifest))
        labelled = check or max(calibration, key=lambda dataset: len(dataset.scenes))
        sample = replace(labelled, scenes=labelled.scenes[:: math.ceil(len(labelled.scenes) / CHECKED_SCENES)])
        with self._on_trial(quantised, path) as backend:
            exact, ours = (evaluate(Detector(backend=b), sample, self._rules).map50 for b in (self._reference, backend))
            report = Int8Report(exact, ours, len(sample.scenes))
            if not 100 * (exact - ours) <= max_loss:
                raise Int8Rejected(f"{path} was not written: {report}, a loss of more than {max_loss:g} in 100")
        return report

    @contextmanager
    def _on_trial(self, model: onnx.ModelProto, path: Path) -> Iterator[CpuBackend]:
        """The model as users would run it. It becomes `path` unless the block raises."""
        with atomic_path(path) as scratch:
            scratch.write_bytes(model.SerializeToString())
            with closing(CpuBackend(scratch, self._settings)) as backend:
                yield backend
