import pytest

from skysift.datasets import load_dataset
from skysift.models.config import NetworkConfig
from skysift.training.loop import Job, Training
from skysift.training.presets import Preset
from skysift.training.processes import ProcessGroup
from skysift.training.recipe import Recipe

_RUNS = []


@pytest.fixture(scope="session")
def tiny():
    network = NetworkConfig(widths=(16, 16, 32, 32), depths=(0, 1, 1, 0), head_widths=(16,) * 3, head_depths=(1,) * 3)
    return Preset(network, Recipe(side=192, batch_size=4, scales=(0.9, 1.1), learning_rate=0.02))


@pytest.fixture(scope="session")
def trained(tiny, toy_set, tmp_path_factory):
    """A finished run of the tiny network on toy scenes."""
    if _RUNS:  # pytest makes a fixture anew for each folder that imports it
        return _RUNS[0]
    validation = load_dataset(toy_set(seed=1))
    job = Job([load_dataset(toy_set())], tiny, tmp_path_factory.mktemp("run"), validation, steps=300)
    training = Training(job, ProcessGroup(None))
    training.run()
    _RUNS.append((job, training))
    return job, training
