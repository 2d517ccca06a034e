"""Small videos for tests, written with PyAV directly."""

from fractions import Fraction

import av
import cv2
import numpy as np


def texture(height, width, seed=0):
    """Ground with detail everywhere."""
    noise = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 2), None, 30, 200, cv2.NORM_MINMAX)


def panning(count, height=96, width=128):
    ground = texture(height, width + 5 * count)
    return [np.ascontiguousarray(ground[:, 5 * number :][:, :width]) for number in range(count)]


def write_clip(path, frames, codec="libx264", *, fps=25, ticks=None, sound=None, prepare=None, **options):
    """`ticks` are the frames' times in periods of 1 / fps. `prepare` is called with the stream before it is written."""
    with av.open(str(path), "w", options=options.pop("muxer", {})) as container:
        stream = container.add_stream(codec, fps, {"g": "6", **options})
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = {"mjpeg": "yuvj420p", "ffv1": "bgr0", "png": "rgb24"}.get(codec, "yuv420p")
        context.thread_count = 1
        if codec in ("mjpeg", "mpeg2video"):
            context.qmax = 3
        if prepare:
            prepare(stream)
        audio = container.add_stream(sound, 48000) if sound else None
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = ticks[number] if ticks else number, Fraction(1, fps)
            container.mux(stream.encode(frame))
            if audio:  # a tenth longer than the picture
                length = 52800 // fps
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 2 * length), np.int16), "s16", "stereo")
                silence.sample_rate, silence.pts = 48000, number * length
                container.mux(audio.encode(silence))
        for each in container.streams:
            container.mux(each.encode(None))
    return path
