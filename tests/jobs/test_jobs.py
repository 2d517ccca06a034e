"""Folder runs: what is redone, and what a bad file, a kill or a full disk leaves."""

import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from skysift import Detections, ops
from skysift.datasets import load_dataset
from skysift.jobs import ledger
from skysift.jobs.plan import Job, Target, plan_folder
from skysift.jobs.run import unfinished
from skysift.jobs.stamps import WHOLE_LIMIT, input_stamp
from skysift.jobs.write import write_results
from skysift.zoo import catalog

VHR10 = ("--model", "vhr10", "--backend", "cpu")
KILLS = int(os.environ.get("SKYSIFT_TEST_KILLS", "3"))


def visible(folder):
    paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): (folder / path).read_bytes() for path in paths if ledger.FOLDER not in path.parts}


def crop(scene, path, left):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene[:224, left : left + 288]).save(path)


@pytest.fixture
def run(tmp_path, scene, monkeypatch, command):
    """Runs on the folder `in`. Returns the exit status, the inputs that were run, and stderr."""
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["1.png", "a/1.tif", "b/1.tif"]):
        crop(scene, f"in/{name}", 100 * number)

    def run(*options, out="out"):
        status, _, err = command("detect", "in", "-o", out, *VHR10, *options)
        return status, [line.split()[0][3:].rstrip(":") for line in err if line.startswith("in/")], "\n".join(err)

    return run


def test_only_what_is_unfinished_or_made_otherwise_is_redone(run, scene):
    everything = ["1.png", "a/1.tif", "b/1.tif"]
    assert run()[:2] == (0, everything) and sorted(visible("out")) == ["1.geojson", "a/1.geojson", "b/1.geojson"]
    assert run("--threads", "1")[:2] == (0, [])
    Path("out/1.geojson").unlink()
    before = Path("in/a/1.tif").stat()
    crop(scene, "in/a/1.tif", 300)
    os.utime("in/a/1.tif", ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time
    assert run()[1] == ["1.png", "a/1.tif"]
    Path("in/1.pgw").write_text("1\n0\n0\n-1\n5\n5\n")
    assert set(run()[1]) == {"1.png"}
    Path("in/1.pgw").unlink()
    assert run("--score", "0.3")[1] == everything
    shutil.copyfile(catalog.locate("vhr10") / catalog.INT8_FILE, "model.onnx")
    assert run("--score", "0.3", "--model", "model.onnx")[1] == everything
    shutil.copyfile(catalog.locate("vhr10") / catalog.FLOAT_FILE, "model.onnx")
    assert run("--score", "0.3", "--model", "model.onnx")[1] == everything
    assert not list(Path("out").rglob("replaced"))


def test_a_stamp_follows_large_files_and_a_vrts_sources(tmp_path):
    source, vrt = tmp_path / "a.tif", tmp_path / "a.vrt"
    source.write_bytes(bytes(WHOLE_LIMIT + 1))
    names = "".join(f'<SourceFilename relativeToVRT="1">{name}</SourceFilename>' for name in ("a.tif", "a.vrt"))
    vrt.write_text(f"<VRTDataset>{names}</VRTDataset>")
    before = input_stamp(vrt)
    assert input_stamp(vrt) == before
    os.utime(source, (1, 1))
    assert input_stamp(vrt) != before


def test_bad_files_are_reported_and_the_rest_go_on(run):
    assert run(out="whole")[0] == 0
    Path("in/0.jpg").touch()
    Path("in/a/0.tif").write_bytes(Path("in/a/1.tif").read_bytes()[:50_000])  # fails only once its pixels are read
    Path("in/a/00.mp4").write_text("no video")
    Path("in/z.png").symlink_to("gone.png")
    status, ran, err = run()
    assert status == 1 and len(ran) == 3 and visible("out") == visible("whole")
    assert all(err.count(name) == 1 for name in ("in/0.jpg", "in/a/0.tif", "in/a/00.mp4", "in/z.png")), err
    assert run()[:2] == (1, []) and "4 of 7 inputs failed" in err


def test_nobodys_work_is_lost(run, command):
    Path("out/a").mkdir(parents=True)
    Path("out/a/1.txt").write_text("labelled before")
    assert "kept as" in run("--format", "dota")[2]
    Path("out/1.txt").write_text("corrected")
    assert run("--format", "dota")[1] == [] and Path("out/1.txt").read_text() == "corrected"
    assert len(run("--format", "dota", "--redo")[1]) == 3
    assert {path.read_text() for path in Path("out").rglob("replaced/*/1.txt")} == {"labelled before", "corrected"}
    command("detect", "in/a/1.tif", "-o", "out/1.txt", *VHR10)
    assert run("--format", "dota")[1] == ["1.png"]


def test_results_inside_the_input_folder_are_not_inputs(run):
    assert len(run("--format", "jpg", out="in/out")[1]) == 3
    Path("in/a/up").symlink_to("..")
    assert run("--format", "jpg", out="in/out")[:2] == (0, [])


def test_no_two_inputs_share_a_result(tmp_path):
    names = ["1.png", "1.tif", "1.png.jpg", "a.JPG", "A.jpg", "b/1.png", "classes.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    jobs = plan_folder([tmp_path, tmp_path / "b", tmp_path / "b/../1.png"], [Path("out")], ["yolo-obb"])
    results = {str(job.targets[0].path).casefold() for job in jobs}
    assert len(results) == len(jobs) == len(names) and "out/classes.txt" not in results


def test_a_folder_of_yolo_labels_is_a_labelled_set(command, detector, scene, tmp_path):
    Image.fromarray(scene).save(image := tmp_path / "a.png")
    (tmp_path / "images").mkdir()
    image = image.rename(tmp_path / "images/a.png")
    assert command("detect", tmp_path / "images", "-o", tmp_path / "labels", "--format", "yolo-obb", *VHR10)[0] == 0
    (labelled,), found = load_dataset(tmp_path).scenes, detector.detect(image)
    assert labelled.names.tolist() == found.names and np.median(np.diag(ops.iou(labelled.boxes, found.boxes))) > 0.999


def test_death_at_any_line_leaves_no_result_under_the_wrong_record(tmp_path):
    """The folder as it is before each line of the ledger runs is what a kill there would leave."""
    source, out, copies = tmp_path / "a.png", tmp_path / "out", []
    source.touch()

    def job(folder):
        return Job(source, (Target(folder / "a.txt", "dota", True),))

    def write(folder, method):
        found = Detections(np.ones((1, 5)), np.ones(1), np.zeros(1, int), (method,))
        return write_results(job(folder), [found], input_stamp(source), method)()

    def copy_at_each_line(frame, event, argument):
        if frame.f_code.co_filename == ledger.__file__:
            copies.append(shutil.copytree(out, tmp_path / str(len(copies))))
            return copy_at_each_line

    write(out, "old")
    tracer = sys.gettrace()
    sys.settrace(copy_at_each_line)
    try:
        write(out, "new")
    finally:
        sys.settrace(tracer)
    assert {(copy / "a.txt").exists() for copy in copies} == {True, False}
    for copy in copies:
        for method in ("old", "new"):
            folder = shutil.copytree(copy, tmp_path / f"{copy.name}-{method}")
            if list(unfinished([job(folder)], method)):
                assert write(folder, method).notes == [] and not list(folder.rglob("*.part"))
            assert (folder / "a.txt").read_text().endswith(f" {method} 0\n")


def test_after_kill_9_a_rerun_gives_the_results_of_an_unbroken_run(run, scene):
    for number in range(40):
        crop(scene, f"in/c/{number}.jpg", 10 * number)
    options, chance = ("--format", "geojson,png"), random.Random(0)
    assert run(*options, out="whole")[0] == 0
    whole, interrupted = visible("whole"), 0
    for out in (Path(f"out{number}") for number in range(KILLS)):
        line = [sys.executable, "-m", "skysift", "detect", "in", "-o", out, *VHR10, *options]
        with subprocess.Popen(line, stderr=subprocess.PIPE) as process:
            for _ in range(chance.randrange(1, 30)):
                process.stderr.readline()
            time.sleep(chance.uniform(0, 0.03))
            process.kill()
        interrupted += process.returncode == -signal.SIGKILL and len(visible(out)) < len(whole)
        left = visible(out)
        assert left and left.items() <= whole.items()
        status, ran, _ = run(*options, out=out)
        assert status == 0 and len(ran) == len({Path(name).with_suffix("") for name in whole.keys() - left.keys()})
        assert visible(out) == whole and not list(out.rglob("*.part"))
    assert interrupted


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs the device that is always full")
def test_a_full_disk_stops_the_run_and_a_rerun_finishes_it(run):
    assert run(out="whole")[0] == 0
    scratch = ledger._record_path(Path("out/a/1.geojson")).with_suffix(".part")
    scratch.parent.mkdir(parents=True)
    scratch.symlink_to("/dev/full")
    status, ran, err = run()
    assert (status, ran) == (1, ["1.png"]) and err.endswith("cannot write out/a/1.geojson: No space left on device")
    assert "a/1.geojson" not in visible("out") and visible("out").items() <= visible("whole").items()
    status, ran, _ = run()
    assert status == 0 and ran[0] == "a/1.tif" and visible("out") == visible("whole")


def test_every_file_of_a_folder_is_read_or_named(run, scene):
    Image.fromarray(scene[:64, :64]).save("in/2.jfif", "JPEG")
    for name in ("2.dng", "3.ecw", "notes.docx", "1.pgw.xml"):
        Path("in", name).write_text("not readable")
    os.mkfifo("in/pipe.jpg")
    os.mkfifo("in/pipe.vrt")
    os.mkfifo("in/pipe.mp4")
    status, ran, err = run()
    assert status == 1 and "2.jfif" in ran and "2.geojson" in visible("out")
    assert all(name in err for name in ("3.ecw", "1 .dng", "1 .docx", "pipe.jpg", "pipe.vrt", "pipe.mp4"))
    assert "4 of 8 inputs failed" in err and "not on the map" in err


def test_a_half_finished_folder_of_version_0_1_is_finished_and_no_work_is_lost(run):
    """As that version left it: a result, a result that was since corrected, and a write that was killed."""

    def short(content):
        return hashlib.sha256(content).hexdigest()[:32]

    assert run(out="whole")[0] == 0
    for source, content in ("1.png", b"as written"), ("a/1.tif", b"corrected"), ("b/1.tif", None):
        result = Path("out", source).with_suffix(".geojson")
        record = result.parent / ".skysift" / f"{short(result.name.encode())}.record"
        record.parent.mkdir(parents=True)
        if content is None:
            record.touch()
            record.with_suffix(".part").write_text("half")
            continue
        stamp = f"{input_stamp(Path('in', source))} {'0' * 32} geojson"
        fields = {"source": str(Path("in", source).absolute()), "stamp": stamp, "digest": short(b"as written")}
        record.write_text(json.dumps(fields))
        result.write_bytes(content)
    assert run()[0] == 0 and visible("out") == visible("whole") and not list(Path("out").rglob("*.part"))
    assert [path.read_text() for path in Path("out").rglob("replaced/*/*")] == ["corrected"]
    assert run()[1] == []


def test_a_folder_run_needs_no_fcntl(run):
    """Windows has none."""
    program = "import sys; sys.modules['fcntl'] = None; from skysift.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", program, "detect", "in", "-o", "out", *VHR10], check=True)
    assert len(visible("out")) == 3 and run()[1] == []
