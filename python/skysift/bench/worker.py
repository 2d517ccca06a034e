"""The fresh process of one measurement. Its job is pickled on stdin, and its argument names the file for its reply."""

from __future__ import annotations

import json
import pickle
import sys
import time
from pathlib import Path
from typing import Any

from skysift.bench.setups import SetUp
from skysift.detector import Detector
from skysift.errors import SkysiftError
from skysift.pipeline.options import Options


def first_result(set_up: SetUp, options: Options, image: Path) -> dict[str, Any]:
    with Detector(backend=set_up.open()) as detector:
        detector.detect(image, options=options)
        finished = time.time()  # the one clock that two processes share on every system
        from skysift.bench.machine import peak_megabytes

        return {"finished": finished, "peak_mb": peak_megabytes()}


def _reply(job: dict[str, Any]) -> dict[str, Any]:
    try:
        if "image" in job:
            return first_result(**job)
        from skysift.bench.warm import measure

        return measure(**job)
    except SkysiftError as error:
        return {"error": str(error)}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_reply(pickle.load(sys.stdin.buffer))))
