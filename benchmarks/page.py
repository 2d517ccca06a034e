"""The page with many boxes: its size, and the time of a frame in headless Chromium with no GPU."""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from timer import machine, record

from skysift import Detections
from skysift.imagery.scene import open_scene

sys.path.append(str(Path(__file__).parents[1]))
from tests.browser import FLAGS

FRAMES = """async ([count, slides]) => {
    const [canvas, slider] = ["map", "score"].map((id) => document.getElementById(id));
    const times = [];
    for (let frame = 0; frame < count; frame++) {
        const started = performance.now();
        canvas.dispatchEvent(new KeyboardEvent("keydown", { key: frame % 2 ? "ArrowLeft" : "ArrowRight" }));
        if (slides) {
            slider.value = Number(slider.min) + (frame % 2) / 100;
            slider.dispatchEvent(new Event("input"));
        }
        await new Promise(requestAnimationFrame);
        times.push(performance.now() - started);
    }
    return times;
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="a large one")
    parser.add_argument("--boxes", type=int, default=100_000)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    with open_scene(options.image) as scene:
        boxes = rng.uniform((0, 0, 12, 5, 0), (scene.width, scene.height, 24, 9, 3), (options.boxes, 5))
    scores, class_ids = rng.uniform(0.3, 1, len(boxes)), rng.integers(3, size=len(boxes))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        Detections(boxes, scores, class_ids, ("a", "b", "c"), scene.origin).save(path := Path(folder, "a.html"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(path.as_uri())
        frames = {"slider": statistics.median(page.evaluate(FRAMES, [options.frames, True]))}
        for doubling in range(7):
            frames[f"pan at {2**doubling}x"] = statistics.median(page.evaluate(FRAMES, [options.frames, False]))
            page.locator("#zoom-in").click()
        results = {"machine": machine(), "boxes": len(boxes), "megabytes": round(path.stat().st_size / 1e6, 1)}
    record(results | {"median_frame_ms": {name: round(ms, 1) for name, ms in frames.items()}}, options.output)


if __name__ == "__main__":
    main()
