import os
import subprocess
import sys

import pytest

from skysift.core.files import atomic_path, write_atomically
from skysift.errors import OutputError


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OutputError, match="not an ordinary file"), atomic_path(tmp_path / "pipe") as scratch:
        scratch.write_text("result")
    assert (tmp_path / "pipe").is_fifo()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OutputError, match="No space"), atomic_path(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert names_in(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old"


def test_what_a_killed_writer_left_goes_and_a_live_writers_file_stays(tmp_path):
    program = (
        "import sys; from pathlib import Path; from skysift.core.files import atomic_path\n"
        "with atomic_path(Path(sys.argv[1])) as scratch: scratch.write_text('new'); print(flush=True); input()"
    )
    killed, live = (
        subprocess.Popen(
            [sys.executable, "-c", program, tmp_path / name], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        for name in ("a", "b")
    )
    with killed, live:
        assert killed.stdout.readline() and live.stdout.readline()
        killed.kill()
        killed.wait()
        write_atomically(tmp_path / "a", b"again")
        live.communicate(b"\n")
    assert names_in(tmp_path) == ["a", "b"]
