"""Loaded by the tests' workers. It logs the bands that each runs, and has one killed at a step that a test names."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from skysift.jobs import ledger
from skysift.pipeline.pyramid import Pyramid


def die_if_asked(step):
    with suppress(FileNotFoundError):
        Path(f"die-{step}").unlink()  # only one worker succeeds
        os.kill(os.getpid(), signal.SIGKILL)


def dask_setup(worker):
    tiles, sync = Pyramid.tiles, ledger.sync

    def logged(pyramid, batch):
        yield from tiles(pyramid, batch)
        if batch.is_partial:
            die_if_asked("in-a-band")
            with Path("parts").open("a") as log:
                log.write(f"{os.getpid()}\n")

    Pyramid.tiles, ledger.sync = logged, lambda path: (die_if_asked("while-writing"), sync(path))
