"""A JPEG is read if all its pixels are there, and refused if any is lost."""

import io
import struct
from contextlib import suppress

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tests.imagery.test_images import PIXELS

from skysift import SkysiftError
from skysift.imagery import sources
from skysift.imagery.scene import read_image


def encoded(pixels=PIXELS, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


UNTIDY = {
    "no end marker": lambda data: data[:-2],
    "padding before the end": lambda data: data[:-2] + bytes(40) + data[-2:],
    "text before the end": lambda data: data[:-2] + b"made by some camera, 2016" + data[-2:],
    "a trailer": lambda data: data + b"\xff\xd8 anything",
    "stray bytes between segments": lambda data: data.replace(b"\xff\xdb", b"\x01\x02\x03\xff\xdb", 1),
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\x01", b"JFIF\0\x03"),
    "a scan header of zeros": lambda data: data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),
    "long tags": lambda data: data[:2] + (b"\xff\xe5\xff\xff" + bytes(65533)) * 5 + data[2:],
}


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("fault", UNTIDY)
def test_an_untidy_file_gives_the_same_pixels(capfd, fault, options):
    data = encoded(**options)
    np.testing.assert_array_equal(read_image(UNTIDY[fault](data)), read_image(data))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("fault", UNTIDY)
def test_so_does_one_that_is_streamed(monkeypatch, capfd, fault):
    data = encoded(subsampling=0)  # the two decoders enlarge chroma differently
    expected = read_image(data)
    monkeypatch.setattr(sources, "STREAMED_JPEG_PIXELS", 0)
    np.testing.assert_allclose(read_image(UNTIDY[fault](data)).astype(int), expected, atol=2)
    assert capfd.readouterr().err == ""


@given(st.floats(0.2, 0.99), st.sampled_from(["cut", "cut and ended", "cut and padded", "hole"]))
def test_lost_pixels_are_an_error(share, fault):
    data = encoded()
    end = int(share * len(data))
    rest = {
        "cut": b"",
        "cut and ended": data[-2:],
        "cut and padded": bytes(50_000),
        "hole": data[end + 400 : -2] + data[-2:],
    }
    if fault == "hole":  # JPEG has no checksum, and what is left can by chance be a valid stream of other pixels
        with suppress(ValueError):
            simplejpeg.decode_jpeg(data[:end] + rest[fault], strict=True)
            return
    with pytest.raises(SkysiftError, match="damaged"):
        read_image(data[:end] + rest[fault])


def test_unusual_chroma_sampling_is_read():
    grey = np.full((16, 48, 3), 128, np.uint8)
    data = encoded(grey, subsampling=0).replace(
        struct.pack(">HHB", 16, 48, 3) + b"\x01\x11", struct.pack(">HHB", 16, 48, 3) + b"\x01\x31"
    )
    blocks = ("001010" * 3 + "0000" * 2) * 4  # with the standard tables: no change, and the end of the block
    start = data.index(b"\x03\x11\x00\x3f\x00") + 5
    np.testing.assert_array_equal(read_image(data[:start] + int(blocks, 2).to_bytes(13, "big") + data[-2:]), grey)
