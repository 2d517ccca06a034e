"""Opening a video safely, and noticing lost frames: FFmpeg passes over them, and takes any end for the real one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from skysift.errors import InputError

GAP_FRAMES = 1.5
"""Timestamps further apart than this many frames leave room for another."""
FRAMES_TO_GAP = 4
"""A gap shows up to this many frames after the break in the data, as frames are stored out of order."""
MATROSKA_HEADER_BYTES = 128
"""More than lies between one packet and the next."""
SOUND_SLACK_SECONDS = 0.15
"""By how much a stated duration may exceed the packets', since those of sound are known only roughly."""
AVI_INDEX_BYTES = 16
"""Less than the smallest index, which ends a whole file."""
AVI_UNKNOWN_LENGTH = 2**30
"""The number of frames that an AVI states if it was written to a pipe."""
# FFmpeg picks a reader by a file's content, and some readers open the files or URLs that it lists. So it is given an
# open file, only the readers of self-contained formats, and no protocol with which to open anything else.
_SELF_CONTAINED = {"format_whitelist": "mov,avi,matroska,mpegts,mpeg", "protocol_whitelist": "none"}
# Older versions of PyAV refuse a title that is not UTF-8, unless told otherwise.
_ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if "metadata_errors" in dir(InputContainer) else {}


def open_container(file: BinaryIO, **options: str) -> InputContainer:
    """Opens a video that holds its own frames. `options` are FFmpeg's, for the reader and the decoders."""
    return av.open(file, "r", options=options, container_options=_SELF_CONTAINED, **_ANY_TITLE)


def check_no_frame_is_lost(path: Path, stream: av.VideoStream, fps: float) -> None:
    """Compares a video's packets with what its container says of them. Nothing is decoded, so this is quick.

    Raises:
        InputError: Frames are missing.
    """
    kind, size = stream.container.format.name.split(",")[0], path.stat().st_size
    if kind == "mov":
        if (needed := max((entry.pos + entry.size for entry in stream.index_entries), default=0)) > size:
            raise InputError(f"{path} is cut short: it has {size:,} of at least {needed:,} bytes")
        return
    # The frames that FFmpeg reads to probe a file join its index, and would pass for an AVI's own.
    options = {"probesize": "32"} if kind == "avi" else {}
    with path.open("rb") as file, open_container(file, **options) as container:
        if kind == "avi":
            _check_avi(path, container, stream.index, size)
        else:
            _check_times(path, container, stream.index, 1 / fps, is_matroska=kind == "matroska")


def _packets(container: InputContainer) -> Iterator[av.Packet[Any]]:
    return (packet for packet in container.demux() if packet.size)


def _check_avi(path: Path, container: InputContainer, video: int, size: int) -> None:
    indexed, stated = len(container.streams[video].index_entries), container.streams[video].frames
    frames = last_byte = 0
    for packet in _packets(container):
        frames += packet.stream_index == video and not packet.is_corrupt
        last_byte = (packet.pos or 0) + packet.size
    # The stated length also counts repeated frames, which have no packet, so the index is the better witness.
    has_index = frames <= indexed and size - last_byte > AVI_INDEX_BYTES
    if frames < (expected := indexed if has_index else stated) < AVI_UNKNOWN_LENGTH:
        raise InputError(f"{path} is cut short or damaged: it has {frames} of {expected} frames")


def _check_times(path: Path, container: InputContainer, video: int, period: float, is_matroska: bool) -> None:
    """Frame rates vary, so a gap in time is a loss only where data was also skipped, or is marked as broken."""
    frames, last_break, next_byte = 0, -math.inf, 0
    previous, end = math.nan, 0.0  # in seconds: when the last frame is decoded, and when the last packet ends
    for packet in _packets(container):
        if is_matroska and packet.pos is not None:
            if 0 < next_byte < packet.pos - MATROSKA_HEADER_BYTES:
                last_break = frames
            next_byte = max(next_byte, packet.pos) + packet.size  # packets of sound can share a position
        tick, is_frame = float(packet.time_base or 0), packet.stream_index == video
        end = max(end, (packet.pts or 0) * tick + ((packet.duration or 0) * tick or period * is_frame))
        if not is_frame:
            continue
        time = math.nan if packet.dts is None else packet.dts * tick
        if time - previous > GAP_FRAMES * period and frames - last_break <= FRAMES_TO_GAP:
            raise InputError(f"{path} is damaged: frames are missing near frame {frames}")
        if packet.is_corrupt:
            last_break = frames
        frames, previous = frames + 1, time
    # Matroska states no duration for a stream. One that has any got it, like the file, from a guess by bit rate.
    if is_matroska and container.streams[video].duration is None:
        stated = (container.duration or 0) / av.time_base
        if stated > end + period / 2 + SOUND_SLACK_SECONDS * (len(container.streams) > 1):
            raise InputError(f"{path} is cut short: it has {end:.2f} of {stated:.2f} seconds")
