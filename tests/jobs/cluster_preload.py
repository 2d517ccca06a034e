"""Loaded by the tests' workers. It logs the tiles that each runs, and has one killed at a step that a test names."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from skysift.jobs import ledger
from skysift.pipeline.sweep import Sweep


def die_if_asked(step):
    with suppress(FileNotFoundError):
        Path(f"die-{step}").unlink()  # only one worker succeeds
        os.kill(os.getpid(), signal.SIGKILL)


def dask_setup(worker):
    run_part, sync = Sweep.run_part, ledger.sync

    def logged(sweep, backend, windows):
        results = run_part(sweep, backend, windows)
        die_if_asked("in-a-band")
        with Path("parts").open("a") as log:
            log.write(f"{os.getpid()} {windows[0].shape[0]}\n")
        return results

    Sweep.run_part, ledger.sync = logged, lambda path: (die_if_asked("while-writing"), sync(path))
