"""Files as release 0.1.0 wrote them. format1/state.safetensors is three steps of a tiny network on `toy_set`."""

import json
import shutil
from pathlib import Path

import torch

from skysift import Detector
from skysift.datasets import load_dataset
from skysift.models.checkpoint import load_weights, read_tensors
from skysift.models.reference import ReferenceBackend
from skysift.training.loop import Job, Training
from skysift.training.presets import Preset
from skysift.training.processes import ProcessGroup
from skysift.zoo import catalog, onnx_model


def test_a_training_state_resumes_whole(toy_set, tmp_path):
    shutil.copy(Path(__file__).with_name("format1") / "state.safetensors", tmp_path)
    tensors, metadata = read_tensors(tmp_path / "state.safetensors")
    assert json.loads(metadata["skysift"])["format_version"] == 1
    job = Job([load_dataset(toy_set(count=2))], Preset(), tmp_path, steps=5, resume=True, hold_out=True)
    training = Training(job, ProcessGroup(None))
    torch.testing.assert_close(training.learner.state(), tensors, atol=0, rtol=0, check_device=False)
    assert (training.progress.recipe.side, training.progress.recipe.batch_size) == (128, 2)
    assert training.validation is None  # it has trained on every image already
    training.run()
    assert [row["step"] for row in training.progress.history] == [1, 2, 3, 4, 5]
    assert load_weights(tmp_path)[1].classes == ("bar", "slab")


def test_a_checkpoint_and_its_models_give_the_same_objects(scene):
    run = catalog.locate("vhr10")
    files = run / catalog.FLOAT_FILE, run / catalog.INT8_FILE
    stored = [read_tensors(run / catalog.WEIGHTS_FILE)[1], *(onnx_model.read(file)[1] for file in files)]
    assert [json.loads(metadata["skysift"])["format_version"] for metadata in stored] == [1, 1, 1]
    detectors = [Detector(backend=ReferenceBackend(*load_weights(run))), *(Detector(file, "cpu") for file in files)]
    for detector in detectors:
        with detector:
            assert detector.detect(scene).counts() == {"plane": 5, "storage-tank": 6, "tennis-court": 3, "ship": 3}
