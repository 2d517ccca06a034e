import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from skysift import Detector, SkysiftError
from skysift.datasets import load_dataset, quads
from skysift.evaluation import evaluate
from skysift.models.checkpoint import load_weights
from skysift.models.reference import ReferenceBackend
from skysift.training.loop import Job, Training
from skysift.training.processes import ProcessGroup
from skysift.training.start import new_model
from skysift.zoo import catalog


@pytest.fixture
def job(tiny, toy_set, tmp_path):
    return Job([load_dataset(toy_set(count=2))], tiny, tmp_path / "run", steps=8)


def finish(job, on_step=lambda training: None):
    training = Training(job, ProcessGroup(None))
    training.run(on_step)
    return training


def test_it_learns_and_keeps_the_best_weights(trained):
    job, training = trained
    measured = [row["map50"] for row in training.progress.history if "map50" in row]
    kept = evaluate(Detector(backend=ReferenceBackend(*load_weights(job.run))), job.validation).map50
    assert len(measured) == 8 and measured[0] < kept
    assert kept == pytest.approx(max(measured), abs=0.01) and kept > 0.9


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN's sums are not repeatable")
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(job):
    def interrupt(training):
        if training.learner.steps == 3:
            raise KeyboardInterrupt

    broken = replace(job, run=job.run.with_name("broken"))
    with pytest.raises(KeyboardInterrupt):
        finish(broken, interrupt)
    resumed = finish(replace(broken, resume=True, steps=None)).learner.state()
    torch.testing.assert_close(resumed, finish(job).learner.state(), atol=0, rtol=0)
    other_seed = finish(replace(job, run=job.run.with_name("other"), seed=1)).learner.state()
    assert not torch.equal(other_seed["average/heads.0.predict.weight"], resumed["average/heads.0.predict.weight"])


def test_a_time_budget_ends_the_run(job):
    training = finish(replace(job, steps=None, minutes=0.005))
    assert training.progress.seconds >= 0.3
    assert load_weights(job.run)[1].classes == ("bar", "slab")


def test_a_run_is_never_overwritten_or_resumed_on_other_classes(job, toy_set):
    with pytest.raises(SkysiftError, match="nothing to resume"):
        finish(replace(job, resume=True))
    finish(replace(job, steps=1))
    with pytest.raises(SkysiftError, match="already holds a run"):
        finish(job)
    with pytest.raises(SkysiftError, match="other data"):
        finish(replace(job, resume=True, datasets=[load_dataset(toy_set(labelled=["bar"]))]))


def test_a_damaged_image_stops_the_run_before_it_starts(job):
    job.datasets[0].scenes[1].image.write_bytes(b"\x89PNG")
    with pytest.raises(SkysiftError, match=r"1\.png"):
        finish(job)
    assert not job.run.exists()


def test_validating_on_training_images_is_refused(job):
    with pytest.raises(SkysiftError, match="share an image"):
        replace(job, validation=job.datasets[0])


def test_fine_tuning_keeps_the_network_and_known_classes(tiny, toy_set):
    root = toy_set()
    for labels in (root / "labelTxt").iterdir():
        labels.write_text(labels.read_text().replace("slab", "ship"))
    parent, known = load_weights(catalog.locate("vhr10"))
    network, manifest = new_model([load_dataset(root)], tiny, catalog.locate("vhr10"))
    assert manifest.classes == ("bar", "ship")
    images = torch.randint(0, 256, (1, 64, 64, 3), dtype=torch.uint8)
    before, after = parent(images)[0], network.eval()(images)[0]
    torch.testing.assert_close(after[..., :7], before[..., :7], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(after[..., 8], before[..., 7 + known.classes.index("ship")], atol=1e-4, rtol=1e-4)


def test_two_processes_under_torchrun_learn_one_network_from_different_batches(tiny, toy_set, tmp_path):
    (tmp_path / "rank.py").write_text(f"""
import json
from pathlib import Path
from skysift.datasets import load_dataset, quads
from skysift.training.loop import Job, Training
from skysift.training.presets import DetectionDefaults, NetworkConfig, Preset, Recipe
from skysift.training.processes import ProcessGroup

group = ProcessGroup(None)
training = Training(Job([load_dataset(Path({str(toy_set())!r}))], {tiny!r}, Path("run"), minutes=0.02), group)
seen, step = [], training.learner.step
training.learner.step = lambda batch, progress: seen.append(batch.images.sum().item()) or step(batch, progress)
training.run()
weights = sum(weight.double().sum().item() for weight in training.learner.network.parameters())
Path(f"{{group.rank}}.json").write_text(json.dumps([seen[0], training.learner.steps, weights]))
group.close()
""")
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0".split()  # noqa: SIM905
    on_cpu = ["env", "CUDA_VISIBLE_DEVICES=", "GLOO_SOCKET_IFNAME=lo"]
    subprocess.run([*on_cpu, sys.executable, *launch, "--local-addr", "127.0.0.1", "rank.py"], cwd=tmp_path, check=True)
    leader, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert leader[0] != other[0] and leader[1:] == other[1:]
    assert load_weights(tmp_path / "run")[1].classes == ("bar", "slab")


def test_a_second_run_on_a_folder_in_use_is_refused_and_harms_nothing(job):
    def intrude(training):
        if training.learner.steps == 1:
            with pytest.raises(SkysiftError, match="another training is using"):
                second.run()

    second = Training(job, ProcessGroup(None))
    assert finish(job, intrude).learner.steps == 8
    assert sorted(path.name for path in job.run.iterdir()) == ["state.safetensors", "weights.safetensors"]


def test_default_scores_and_sizes_are_measured(trained):
    job, _ = trained
    network, manifest = load_weights(job.run)
    assert evaluate(Detector(backend=ReferenceBackend(network, manifest)), job.validation).mean_f1 > 0.9
    for profile, length in zip(manifest.profiles, (50, 44), strict=True):
        assert profile.score is not None and profile.length_px == pytest.approx((0.9 * length, 1.1 * length), abs=1.5)


def test_a_score_that_was_set_is_kept(job, toy_set):
    finish(replace(job, preset=job.preset.but(score=0.4), validation=load_dataset(toy_set(seed=1, count=1))))
    manifest = load_weights(job.run)[1]
    assert manifest.score == 0.4 and [profile.score for profile in manifest.profiles] == [None, None]


def test_upright_labels_teach_oriented_boxes(tiny, toy_set, tmp_path):
    dataset = load_dataset(toy_set(count=12, labelled=["bar"]))
    upright = [replace(scene, corners=quads.upright(quads.extents(scene.corners))) for scene in dataset.scenes]
    finish(Job([replace(dataset, scenes=upright)], tiny, tmp_path, steps=300))
    detector = Detector(backend=ReferenceBackend(*load_weights(tmp_path)))
    assert evaluate(detector, load_dataset(toy_set(seed=1, labelled=["bar"]))).map50 > 0.85


def test_kept_classes_are_still_found_after_fine_tuning_and_resuming(trained, toy_set, tmp_path):
    parent, _ = trained
    root = toy_set(seed=2, labelled=["bar"])
    for labels in (root / "labelTxt").iterdir():
        labels.write_text(labels.read_text().replace("bar", "rod"))
    job = Job([load_dataset(root)], parent.preset, tmp_path, parent=parent.run, steps=40, keep_classes=True)
    finish(job)
    finish(replace(job, steps=80, parent=None, resume=True))
    network, manifest = load_weights(tmp_path)
    assert manifest.classes == ("rod", "bar", "slab")
    assert manifest.profiles[2] == load_weights(parent.run)[1].profiles[1]
    assert evaluate(Detector(backend=ReferenceBackend(network, manifest)), parent.validation).ap50["slab"] > 0.85
