"""Video files, a frame at a time, through the FFmpeg that comes with OpenCV."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skysift.core.boxes import Image
from skysift.errors import InputError, OutputError
from skysift.imagery.containers import check_container

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"})
DEFAULT_FPS = 30.0
_MAX_FPS = 600  # in hundredths, it must fit MPEG-4's 16-bit time base
_MAX_BAD_FRAMES = 100_000
_NOT_WHOLE = "the video was not written whole: is the disk full?"
_OPENING = threading.Lock()


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: Path) -> Iterator[Image]:
    """Each frame as H x W x 3 RGB, turned upright."""
    with closing(Video(path)) as video:
        yield from video.frames()


class Video:
    def __init__(self, path: Path) -> None:
        import cv2  # slow to load

        check_container(path)
        with _opening(path, path.suffix) as name:
            self._path, self._capture = path, cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise InputError(f"{path} is damaged, or is in a codec that OpenCV cannot decode")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0.01 <= fps <= _MAX_FPS else DEFAULT_FPS
        self.frame_count = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        """0 if unknown. Only an estimate, in a trimmed video and in most formats but MP4."""

    def frames(self) -> Iterator[Image]:
        import cv2

        count = 0
        while (frame := self._capture.read()[1]) is not None:
            yield np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB, frame), np.uint8)
            count += 1
        # OpenCV reports a frame that it cannot decode as it does the end. Only after the first can more follow.
        tries = min(max(self.frame_count - count, 16), _MAX_BAD_FRAMES)
        if not count or any(self._capture.grab() for _ in range(tries)):
            raise InputError(f"{self._path} is damaged: frame {count} cannot be decoded")

    def close(self) -> None:
        self._capture.release()


class Recorder:
    """Writes MPEG-4 Part 2 in an MP4 file: OpenCV's wheels have no H.264 encoder."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps, self._count = path, round(fps, 2), 0
        self._writer: Any = None

    def add(self, frame: Image) -> None:
        import cv2

        if self._writer is None:
            self._shape = frame.shape
        elif frame.shape != self._shape:
            raise OutputError(f"frame {self._count} differs in size from the first, so they cannot make one video")
        height, width = frame.shape[:2]
        frame = np.asarray(cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE), np.uint8)
        if self._writer is None:  # with even sides, or OpenCV would crop it
            with _opening(self._path, ".mp4") as name:
                codec = cv2.VideoWriter.fourcc(*"mp4v")
                self._writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, self._fps, frame.shape[1::-1])
        if not self._writer.isOpened():
            raise OSError(f"the encoder would not start a video of {width} x {height} px")
        if self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR, frame)) is False:  # OpenCV 4 returns None
            raise OSError(_NOT_WHOLE)
        self._count += 1

    def finish(self) -> None:
        """OpenCV does not report every failure to write, so the file is opened again, and must list every frame."""
        self.close()
        try:
            with closing(Video(self._path)) as written:
                whole = written.frame_count == self._count
        except InputError:
            whole = False
        if not whole:
            raise OSError(_NOT_WHOLE if self._count else "there is no frame")

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()


@contextmanager
def _opening(path: Path, suffix: str) -> Iterator[str]:
    """A name for OpenCV to open `path` by. The first opening also sets how much FFmpeg prints."""
    import cv2

    with _OPENING, _plain_name(path, suffix) as name:
        chosen = "OPENCV_FFMPEG_LOGLEVEL" in os.environ
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # AV_LOG_QUIET
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            yield name
        finally:
            cv2.utils.logging.setLogLevel(level)
            if not chosen:
                del os.environ["OPENCV_FFMPEG_LOGLEVEL"]


@contextmanager
def _plain_name(path: Path, suffix: str) -> Iterator[str]:
    """Absolute, so that it is no URL; in UTF-8, or OpenCV crashes; and with the suffix that picks the container."""
    name = str(path.absolute())
    if name.isprintable() and path.suffix == suffix:
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "video").with_suffix(suffix)
        link.symlink_to(name)
        yield str(link)
