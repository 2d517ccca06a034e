from skysift.backends.cpu.backend import CpuBackend
from skysift.backends.gpu import install


def rows_of(report):
    return {line[:15].strip(): line[15:].split(maxsplit=1) for line in report.splitlines()}


def test_doctor_checks_what_is_usable_and_names_the_install_that_fits_the_driver(command, monkeypatch):
    monkeypatch.setattr(install, "driver_cuda_version", lambda: (12, 4))
    status, out, _ = command("doctor")
    rows = rows_of(out)
    assert status == 0 and rows["cpu int8"][0] == rows["cpu fp32"][0] == "ok"
    assert "CUDA 12.4" in rows["NVIDIA driver"][1] and 'pip install ".[tensorrt-cu12]"' in rows["NVIDIA driver"][1]


def test_doctor_fails_on_a_back_end_that_gives_other_boxes(command, monkeypatch):
    def halved(backend, tiles, *rule, run=CpuBackend.run):
        return (found._replace(boxes=found.boxes / 2) for found in run(backend, tiles, *rule))

    monkeypatch.setattr(CpuBackend, "run", halved)
    status, out, _ = command("doctor")
    assert status == 1 and rows_of(out)["cpu int8"][0] == "WRONG"
