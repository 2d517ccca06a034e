"""Reading video files a frame at a time, with PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from skysift.core.boxes import Image
from skysift.errors import InputError

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"})
DEFAULT_FPS = 30.0
FPS_RANGE = (0.01, 1000.0)
"""A stated frame rate outside this is a clock rate or a placeholder."""
MAX_FRAME_PIXELS = 2**27
"""Four times 8K."""
MAX_PIXEL_ASPECT = 3.0
ONE_THREAD_PIXELS = 2048 * 1088
"""One thread keeps up with frames this large. With more, H.264's decoder may not report pixels that it has made up."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Image = field(repr=False)
    """H x W x 3 RGB, as a player shows it: turned, mirrored and with square pixels."""
    number: int
    """Counted from 0."""
    time: float
    """Seconds since the first frame, by the video's timestamps. It always increases."""


class Video:
    """A video file. Use it in a `with` block, and iterate over it once to get each `Frame`.

    Attributes:
        fps: The usual number of frames a second.
        frame_count: 0 if unknown. Only an estimate, in a trimmed video and in most formats but MP4.

    Raises:
        InputError: The file cannot be read or is not a video; or, while iterating, it has lost frames or pixels.
    """

    def __init__(self, path: Path) -> None:
        import av  # slow to load

        from skysift.imagery.containers import open_container

        self._path = path
        limit = {"max_pixels": str(MAX_FRAME_PIXELS)}
        with ExitStack() as opened:
            try:
                if path.exists() and not path.is_file():
                    raise InputError(f"{path} is not an ordinary file")
                if not path.stat().st_size:
                    raise InputError(f"{path} is empty")
                file = opened.enter_context(path.open("rb"))
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from error
            try:
                container = opened.enter_context(open_container(file, **limit))
            except (av.FFmpegError, OSError) as error:
                raise InputError(f"{path} is cut short, or is not an MP4, MOV, AVI, Matroska or MPEG video") from error
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError(f"{path} holds no video in a codec that FFmpeg can decode")
            codec = stream.codec_context
            codec.options, codec.thread_type = {**limit}, "FRAME"
            codec.thread_count = 1 if codec.width * codec.height <= ONE_THREAD_PIXELS else 0
            rates = (float(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate)
            self.fps = next((rate for rate in rates if FPS_RANGE[0] <= rate < FPS_RANGE[1]), DEFAULT_FPS)
            self.frame_count = max(stream.frames or round((container.duration or 0) / av.time_base * self.fps), 0)
            self._container, self._stream = container, stream
            self._opened = opened.pop_all()

    def __iter__(self) -> Iterator[Frame]:
        from av.video.reformatter import VideoReformatter

        converter, clock = VideoReformatter(), _Clock(1 / self.fps)
        aspect = float(self._stream.sample_aspect_ratio or 1)
        if not 1 / MAX_PIXEL_ASPECT <= aspect <= MAX_PIXEL_ASPECT:
            aspect = 1.0
        for number, frame in enumerate(self._decode()):
            if number == 0:
                matrix = _display_matrix(frame)
            width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
            pixels = converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
            # AVI stores no presentation times, and FFmpeg's guesses at them are out of order.
            ticks = frame.dts if self._container.format.name == "avi" else frame.pts
            time = clock.read(None if ticks is None else ticks * float(self._stream.time_base))
            yield Frame(_as_displayed(np.asarray(pixels, np.uint8), matrix), number, time)

    def _decode(self) -> Iterator[av.VideoFrame]:
        import av

        from skysift.imagery.containers import check_no_frame_is_lost

        count, seen_keyframe = 0, False
        try:
            check_no_frame_is_lost(self._path, self._stream, self.fps)
            for packet in self._container.demux(self._stream):
                if not packet.size and packet.dts is not None:
                    continue  # an empty packet with a time repeats a frame, but would tell the decoder to stop
                # A recording of a broadcast starts anywhere, with frames that refer to others from before it.
                seen_keyframe |= packet.is_keyframe
                if not seen_keyframe and self._container.format.name in ("mpegts", "mpeg"):
                    continue
                for frame in self._stream.decode(packet):
                    if frame.is_corrupt:
                        raise InputError(f"{self._path} is damaged: frame {count} has lost pixels")
                    yield frame
                    count += 1
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{self._path} is damaged: frame {count} cannot be decoded") from error
        if not count:
            raise InputError(f"{self._path} has no frame that can be decoded")

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Video:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Clock:
    """Turns timestamps into seconds from the first frame. They may be missing, or restart where files were joined."""

    def __init__(self, period: float) -> None:
        self._period, self._time = period, -period
        self._offset: float | None = None

    def read(self, timestamp: float | None) -> float:
        if timestamp is not None and self._offset is not None and timestamp + self._offset > self._time:
            self._time = timestamp + self._offset
        else:
            self._time += self._period
            self._offset = None if timestamp is None else self._time - timestamp
        return self._time


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """2 x 2: the stored pixel (x, y) is shown at (x, y) @ matrix, but for a shift and a scale."""
    data = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if data is None else np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _as_displayed(pixels: Image, matrix: np.ndarray) -> Image:
    """Applies the quarter turn and mirroring that are nearest to the display matrix."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    return np.ascontiguousarray(pixels[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])
