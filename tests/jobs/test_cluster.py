"""`--scheduler`, on a real scheduler and worker processes that listen on loopback only."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from tests.jobs.test_jobs import crop, visible

from skysift.core.manifest import METADATA_KEY, ClassProfile, Manifest
from skysift.zoo import catalog, onnx_model

distributed = pytest.importorskip("distributed")

OPTIONS = ("--model", "vhr10", "--backend", "cpu", "--threads", "1", "--tile", "128", "--overlap", "32")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home, processes = tmp_path_factory.mktemp("cluster"), []

    def start(*arguments):
        # Without an address, Dask serves HTTP on every interface, even with no dashboard.
        quiet = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        line = [sys.executable, "-m", "dask", *arguments, *quiet, "--scheduler-file", "scheduler.json"]
        processes.append(subprocess.Popen(line, cwd=home, env=os.environ | {"TMPDIR": str(home)}))

    try:
        start("scheduler", "--port", "0")
        for _ in range(3):
            start(
                "worker", "--no-nanny", "--nthreads", "1", "--preload", Path(__file__).with_name("cluster_preload.py")
            )
        while not (home / "scheduler.json").exists():
            assert processes[0].poll() is None
            time.sleep(0.1)
        with distributed.Client(scheduler_file=str(home / "scheduler.json"), set_as_default=False) as client:
            client.wait_for_workers(3, timeout=200)
            yield SimpleNamespace(home=home, client=client, option=("--scheduler", client.scheduler.address))
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch, scene):
    monkeypatch.chdir(tmp_path)  # which is not the workers' folder
    for number, name in enumerate(["1.png", "a/1.tif", "b/1.jpg"]):
        crop(scene, f"in/{name}", 100 * number)


def test_results_are_those_of_a_local_run_though_two_workers_are_killed(cluster, command, scene):
    large = np.vstack([scene, scene[::-1]])[:, :640].copy()
    large[:300, :300] = 0  # blank tiles have no result
    Image.fromarray(large).save("in/large.tif")
    Path("in/cut-short.tif").write_bytes(Path("in/large.tif").read_bytes()[:-500_000])
    Path("in/text.png").write_text("not a picture")
    video = cv2.VideoWriter("in/flight.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (128, 128))
    for left in (90, 100):
        video.write(scene[110:238, left : left + 128, ::-1].copy())
    video.release()
    arguments = "detect", "in", *OPTIONS, "--score", "0.05", "--format", "geojson,csv"
    assert command(*arguments, "-o", "local")[0] == 1

    for step in ("in-a-band", "while-writing"):
        (cluster.home / f"die-{step}").touch()
    status, _, err = command(*arguments, "-o", "out", *cluster.option)
    assert len(cluster.client.nthreads()) == 1
    assert len(visible("out")) == 10, err
    assert visible("out") == visible("local")
    assert len(json.loads(Path("out/large.geojson").read_text())["features"]) > 15
    assert len((cluster.home / "parts").read_text().splitlines()) >= 3
    errors = sorted(line for line in err if "error" in line)
    assert status == 1 and len(errors) == 3 and "cut-short.tif" in str(errors) and "text.png" in str(errors)
    assert not list(Path().rglob("*.part")) and not list(Path().rglob(".skysift-*"))

    assert "already done: 5 of 7" in command(*arguments, "-o", "out")[2][0]  # either kind of run continues the other
    assert "already done: 5 of 7" in command(*arguments, "-o", "local", *cluster.option)[2][0]


@pytest.mark.parametrize("resolution", [(), ("--gsd", "0.4")], ids=["found", "stated"])
def test_scale_passes_give_the_results_of_a_local_run(cluster, command, scene, resolution):
    model, metadata = onnx_model.read(catalog.locate("vhr10") / catalog.INT8_FILE)
    manifest = Manifest.from_json(metadata[METADATA_KEY], Path())
    profiles = (ClassProfile(0.2, (12, 100), (8, 200), None, 35),) * len(manifest.classes)
    onnx_model.set_manifest(model, replace(manifest, profiles=profiles, tile=256))
    Path("profiled.onnx").write_bytes(model.SerializeToString())
    Image.fromarray(scene[:512, :704]).save("large.tif")
    arguments = "detect", "large.tif", *OPTIONS, "--model", "profiled.onnx", *resolution
    status, out, err = command(*arguments, *cluster.option)
    assert status == 0 and "plane" in out and out == command(*arguments)[1]
    assert any(re.search(r"searched at zoom [\d.]+, ", line) for line in err)


def test_one_image_goes_to_stdout(cluster, command):
    status, out, _ = command("detect", "in/1.png", *OPTIONS, *cluster.option)
    assert status == 0 and "plane" in out and out == command("detect", "in/1.png", *OPTIONS)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="/proc/self/cwd is one path that differs between processes")
def test_what_workers_do_not_share_is_an_error(cluster, command):
    shutil.copyfile(catalog.locate("vhr10") / catalog.INT8_FILE, "model.onnx")
    crop(np.zeros((224, 288, 3), np.uint8), cluster.home / "in/1.png", 0)
    (cluster.home / "model.onnx").write_text("another model")
    for arguments, message in (
        (("/proc/self/cwd/in/1.png", "-o", "a.csv"), "does not see"),
        (("in", "-o", "/proc/self/cwd/out"), "does not share"),
        (("in", "-o", "out", "--model", "/proc/self/cwd/model.onnx"), "not the same"),
    ):
        status, _, (line,) = command("detect", *OPTIONS, *arguments, *cluster.option)
        assert status == 1 and message in line
    assert not any(Path(folder, name).exists() for folder in (".", cluster.home) for name in ("a.csv", "out"))


def test_a_scheduler_that_does_not_answer_is_one_line(command):
    import dask

    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        status, _, (line,) = command("detect", "in/1.png", "--scheduler", "{}:{}".format(*deaf.getsockname()))
    assert status == 1 and "cannot connect" in line
