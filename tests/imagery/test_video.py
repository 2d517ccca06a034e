import os
import random
import socket
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
from tests.clips import panning, write_clip

from skysift.errors import InputError
from skysift.imagery.video import Video

KINDS = [
    ("a.mp4", "libx264", "aac"),
    ("a.mov", "mjpeg", None),
    ("a.avi", "libx264", None),
    ("a.avi", "mjpeg", "mp2"),
    ("a.mkv", "libx264", None),
    ("a.mkv", "libx264", "aac"),
    ("a.webm", "libvpx", "libopus"),
    ("a.ts", "libx264", "aac"),
]
FRAMES = panning(24)


def read(path):
    with Video(path) as video:
        return list(video)


def difference(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize(("name", "codec", "sound"), [*KINDS, ("a.mpg", "mpeg2video", "mp2")])
def test_every_frame_is_read_with_its_time(tmp_path, name, codec, sound):
    path = write_clip(tmp_path / name, FRAMES, codec, sound=sound)
    path.write_bytes(path.read_bytes() + b"a camera's own trailer" * 9)
    frames = read(path)
    assert [frame.number for frame in frames] == list(range(24))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(24) / 25, abs=1e-3)
    assert max(difference(frame.pixels, pixels) for frame, pixels in zip(frames, FRAMES, strict=True)) < 10


@pytest.mark.parametrize(("name", "codec", "sound"), [kind for kind in KINDS if kind[:2] != ("a.avi", "libx264")])
def test_a_varying_frame_rate_is_no_damage(tmp_path, name, codec, sound):
    ticks = [0, 1, 2, 9, 10, 11, 12, 40, 41, 42]
    frames = read(write_clip(tmp_path / name, FRAMES[:10], codec, ticks=ticks, sound=sound))
    assert [frame.time for frame in frames] == pytest.approx(np.divide(ticks, 25), abs=1e-3)


@pytest.mark.parametrize(("name", "codec", "sound"), KINDS)
def test_lost_frames_are_an_error(tmp_path, name, codec, sound):
    path = write_clip(tmp_path / name, FRAMES, codec, sound=sound)
    whole = path.read_bytes()
    start = len(whole) // 3 // 188 * 188  # between two of a transport stream's packets
    end = start + len(whole) // 5 // 188 * 188
    damaged = [whole[:start] + bytes(end - start) + whole[end:], whole[:start] + whole[end:]]
    for content in damaged + [whole[: len(whole) * 2 // 3]] * (name != "a.ts"):  # which states no length
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"{name} is (damaged|cut short)"):
            read(path)


@pytest.mark.parametrize("layout", ["faststart", "frag_keyframe+empty_moov"])
def test_an_mp4_with_its_index_first_is_refused_at_once_if_cut_short(tmp_path, layout):
    path = write_clip(tmp_path / "a.mp4", FRAMES, muxer={"movflags": layout})
    assert len(read(path)) == 24
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="is cut short: it has"):
        next(iter(Video(path)))


def test_recordings_that_start_late_or_are_joined(tmp_path):
    path = write_clip(tmp_path / "a.ts", FRAMES, sc_threshold="0")
    whole = path.read_bytes()
    path.write_bytes(whole + whole)
    assert [frame.time for frame in read(path)] == pytest.approx(np.arange(48) / 25)
    path.write_bytes(whole[len(whole) // 3 // 188 * 188 :])
    frames = read(path)
    assert len(frames) == 12 and difference(frames[0].pixels, FRAMES[12]) < 10


def test_a_live_recording_states_no_length(tmp_path):
    path = write_clip(tmp_path / "a.mkv", FRAMES, sound="pcm_s16le", muxer={"live": "1"})
    assert len(read(path)) == 24


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_and_mirrored_as_the_file_says(tmp_path, turns, mirrored):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # anticlockwise, and then the mirror

    shown = np.rot90(FRAMES[1], turns)[:, :: -1 if mirrored else 1]
    frames = read(write_clip(tmp_path / "a.mov", FRAMES[:2], "png", prepare=prepare))
    np.testing.assert_array_equal(frames[1].pixels, shown)


def test_oblong_pixels_are_made_square(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert read(write_clip(tmp_path / "a.mp4", FRAMES[:1], prepare=prepare))[0].pixels.shape == (96, 192, 3)


def test_interlaced_video(tmp_path):
    grey = [np.full((96, 128, 3), 150, np.uint8)] * 6
    frames = read(write_clip(tmp_path / "a.ts", grey, flags="+ildct+ilme"))
    assert [frame.pixels.mean() for frame in frames] == pytest.approx([150] * 6, abs=2)


def test_thousands_of_packets_of_sound_between_two_frames(tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        video, sound = container.add_stream("mjpeg", 25), container.add_stream("pcm_s16le", 8000, layout="mono")
        video.codec_context.width, video.codec_context.height, video.codec_context.pix_fmt = 128, 96, "yuvj420p"
        for tick in (0, 1, 2, 250, 251, 252):
            frame = av.VideoFrame.from_ndarray(FRAMES[0], "rgb24")
            frame.pts = tick
            container.mux(video.encode(frame))
            for start in range(800, 80_000, 8) if tick == 2 else ():
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 8), np.int16), "s16", "mono")
                silence.sample_rate, silence.pts = 8000, start
                container.mux(sound.encode(silence))
    assert [frame.time for frame in read(path)] == pytest.approx([0, 0.04, 0.08, 10, 10.04, 10.08])


def test_a_title_that_is_not_utf8(tmp_path):
    path = write_clip(tmp_path / "a.avi", FRAMES[:2], "mjpeg", prepare=lambda it: it.metadata.update(title="cafe!"))
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    assert len(read(path)) == 2


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.ts", FRAMES[:2])
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        for text in ("ffconcat version 1.0\nfile a.ts\n", playlist.format("a.ts"), playlist.format(address)):
            for name in ("list.mp4", "list.m3u8"):
                (tmp_path / name).write_text(text)
                with pytest.raises(InputError, match="is not an MP4"):
                    read(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_what_is_no_video(tmp_path):
    (tmp_path / "empty.mp4").touch()
    os.mkfifo(tmp_path / "pipe.mp4")
    for name, cause in [("empty", "is empty"), ("pipe", "not an ordinary file"), ("absent", "No such file")]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path / f"{name}.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv", "a.ts"])
def test_any_damage_gives_frames_or_an_input_error(tmp_path, name, capfd):
    path, rng = write_clip(tmp_path / name, panning(3, 16, 16)), random.Random(0)
    whole = path.read_bytes()
    for _ in range(100):
        start = rng.randrange(len(whole))
        path.write_bytes(whole[:start] + rng.randbytes(4) + whole[start + 4 :])
        with suppress(InputError):
            assert (np.diff([frame.time for frame in read(path)]) > 0).all()
    assert not capfd.readouterr().err
