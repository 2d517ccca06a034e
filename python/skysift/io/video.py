"""Writing video that web browsers play: H.264 in MP4."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from skysift.core.boxes import Image
from skysift.core.detections import Detections
from skysift.errors import OutputError
from skysift.imagery.video import DEFAULT_FPS, Video, is_video
from skysift.reporting.picture import to_frame

TICKS_PER_SECOND = 90_000
"""MPEG's clock, which the usual frame rates divide."""
_X264_OPTIONS = {"preset": "veryfast", "crf": "20"}


class VideoWriter:
    """Encodes RGB frames to an open, seekable file. Call `finish` after the last, and `close` in any case.

    Args:
        file: Where to write. It is left open.
        fps: The frame rate, which times the frames that come with no time of their own.

    Raises:
        OutputError: The frames differ in size.
        OSError: There is no frame, or they cannot be encoded or written.
    """

    def __init__(self, file: BinaryIO, fps: float) -> None:
        self._fps, self._count, self._tick = fps, 0, -1
        self._converter = VideoReformatter()
        self._container = av.open(file, "w", format="mp4")
        self._stream = self._container.add_stream("libx264", Fraction(fps).limit_denominator(1001), _X264_OPTIONS)
        codec = self._stream.codec_context
        codec.pix_fmt, codec.time_base, codec.thread_type = "yuv420p", Fraction(1, TICKS_PER_SECOND), "FRAME"
        # Players guess the colours of an untagged video from its size.
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709

    def add(self, pixels: Image, time: float | None = None) -> None:
        """Appends an H x W x 3 frame, to be shown `time` seconds from the start. An odd side gains a pixel."""
        height, width = pixels.shape[:2]
        if not self._count:
            self._shape = pixels.shape
            self._stream.codec_context.width, self._stream.codec_context.height = width + width % 2, height + height % 2
        elif pixels.shape != self._shape:
            raise OutputError(f"frame {self._count} differs in size from the first, so they cannot make one video")
        if height % 2 or width % 2:  # colour is stored for blocks of 2 x 2 pixels
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        tick = -1 if time is None else round(time * TICKS_PER_SECOND)
        if tick <= self._tick:
            tick = self._tick + round(TICKS_PER_SECOND / self._fps) if self._count else 0
        frame.pts, frame.time_base = tick, Fraction(1, TICKS_PER_SECOND)
        with self._encoding():
            self._container.mux(self._stream.encode(frame))
        self._count, self._tick = self._count + 1, tick

    def finish(self) -> None:
        if not self._count:
            raise OSError("there is no frame")
        with self._encoding():
            self._container.mux(self._stream.encode(None))
            self._container.close()

    def close(self) -> None:
        with suppress(av.FFmpegError, OSError):  # only after an error, which is the one to report
            self._container.close()

    @contextmanager
    def _encoding(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            height, width = self._shape[:2]
            raise OSError(error.errno, f"{width} x {height} px cannot be encoded: {error.strerror}") from error


@contextmanager
def write_video(file: BinaryIO, source: Path | None) -> Iterator[Callable[[Detections], None]]:
    """Yields a function that draws a result on its image and appends that as a frame. `source` gives the frame rate."""
    with closing(VideoWriter(file, frame_rate(source))) as writer:
        yield lambda found: writer.add(to_frame(found), found.origin.time if found.origin else None)
        writer.finish()


def frame_rate(source: Path | None) -> float:
    """That of the video `source`, or the default for anything else."""
    if source is None or not is_video(source):
        return DEFAULT_FPS
    with Video(source) as video:
        return video.fps
