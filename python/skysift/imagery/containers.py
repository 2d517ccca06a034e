"""The outer structure of a video file. FFmpeg reads one that is cut short without complaint, and follows playlists."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

from skysift.errors import InputError

_MP4_FIRST_BOXES = (b"ftyp", b"styp", b"moov", b"mdat", b"wide", b"free", b"skip")
_MP4_MEDIA_BOXES = (b"mdat", b"moov", b"moof")
_MATROSKA, _MPEG_PROGRAM = b"\x1a\x45\xdf\xa3", b"\0\0\1\xba"
_MAX_PARTS = 100_000  # boxes or chunks looked at: half a day in fragments of a second


def check_container(path: Path) -> None:
    """Refuse a file that does not hold its own frames, or is shorter than it says."""
    try:
        with path.open("rb") as file:
            size, stated = os.fstat(file.fileno()).st_size, _stated_size(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if stated is None:
        raise InputError(f"{path} is not an MP4, MOV, AVI, Matroska or MPEG video" if size else f"{path} is empty")
    if stated > size:
        raise InputError(f"{path} is cut short: it has {size:,} of at least {stated:,} bytes")


def _stated_size(file: BinaryIO) -> int | None:
    """In bytes: 0 where the format does not say, and None if it is not a video's."""
    start = file.read(400)
    if start[4:8] in _MP4_FIRST_BOXES:
        return _mp4_size(file)
    if start[:4] == b"RIFF" and start[8:12] == b"AVI ":
        return _avi_size(file)
    if start.startswith(_MATROSKA):
        return _matroska_size(file)
    transport_stream = b"GGG" in (start[::188], start[4::192])  # each packet's first byte; M2TS puts a time before it
    return 0 if transport_stream or start.startswith(_MPEG_PROGRAM) else None


def _mp4_size(file: BinaryIO) -> int:
    """Where the last box of media ends. Some cameras append bytes that are not boxes."""
    position, end, file_size = 0, 0, file.seek(0, os.SEEK_END)
    for _ in range(_MAX_PARTS):
        file.seek(min(position, file_size))
        header = file.read(16)
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if size < 8:  # 0 stands for the rest of the file
            break
        position += size
        end = position if header[4:8] in _MP4_MEDIA_BOXES else end
    return end


def _avi_size(file: BinaryIO) -> int:
    end = 0
    for _ in range(_MAX_PARTS):
        file.seek(end + end % 2)
        header = file.read(8)
        if header[:4] != b"RIFF" or header[4:] in (b"\0" * 4, b"\xff" * 4):  # one written to a pipe has no size
            break
        end = file.tell() + int.from_bytes(header[4:], "little")
    return end


def _matroska_size(file: BinaryIO) -> int:
    """The file is two elements, a header and a segment: each is a 4-byte name, a size and its content."""
    end = 0
    for _ in range(2):
        file.seek(end + 4)
        field = file.read(8).ljust(8, b"\0")
        length = min(9 - field[0].bit_length(), 8)  # the first 1 bit marks how many bytes the size takes
        unknown = (1 << 7 * length) - 1  # as in a live recording
        if (size := int.from_bytes(field[:length]) & unknown) == unknown:
            return 0
        end += 4 + length + size
        if end > file.seek(0, os.SEEK_END):
            break
    return end
