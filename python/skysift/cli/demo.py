"""skysift demo"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from skysift.cli import options
from skysift.cli.console import say, summary
from skysift.detector import Detector
from skysift.io.formats import format_of


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="OUT")] = Path("skysift-demo.png"),
    model: options.Model = None,
    backend: options.Backend = "auto",
) -> None:
    """Draw a synthetic scene, detect its objects, and write a picture."""
    from skysift.imagery.synthetic import draw_scene

    format_of(output)
    with Detector(model, backend) as detector:
        say(f"using the {detector.description}")
        found = detector.detect(draw_scene())
    found.save(output)
    say(f"a synthetic scene, drawn by skysift and not real imagery: {summary(found.counts())}")
    say(f"wrote {output}; for an image of your own, run: skysift detect IMAGE -o boxes.geojson -o boxes.jpg")
