"""Runs the quickstart's commands, and redraws its pictures from their results. Needs the [test] extra and Chromium."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import av
from PIL import Image
from playwright.sync_api import sync_playwright

HERE = Path(__file__).resolve().parent
WIDTH, QUALITY = 720, 75  # about 30 kB a picture
OFFLINE = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]


def run_commands() -> None:
    subprocess.run([sys.executable, HERE / "samples.py"], check=True)
    for command in re.findall(r"^skysift .*", (HERE.parent / "quickstart.md").read_text("utf-8"), re.MULTILINE):
        subprocess.run([sys.executable, "-m", *shlex.split(command, comments=True)], check=True)


def screenshot(path: Path) -> Image.Image:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        page.set_viewport_size({"width": 1000, "height": 600})
        page.goto(path.resolve().as_uri())
        page.wait_for_timeout(2000)  # the page decodes its image after it has loaded
        page.screenshot(path="page.png")
    return Image.open("page.png")


def last_frame(path: str) -> Image.Image:
    with av.open(path) as video:
        *_, frame = video.decode(video=0)
        return frame.to_image()


def save(picture: Image.Image, name: str) -> None:
    picture.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
    picture.convert("RGB").save(HERE / name, quality=QUALITY, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run_commands()
        save(Image.open("boxes.jpg"), "boxes.jpg")
        save(screenshot(Path("areas.html")), "page.jpg")
        save(last_frame("tracks.mp4"), "tracks.jpg")
