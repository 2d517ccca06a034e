"""From bands of any depth to 8-bit RGB. Arrays and files go the same way, so that they give the same boxes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError, OptionError
from skysift.imagery.chunks import CHUNK_PIXELS, ChunkedRaster
from skysift.imagery.raster import ArrayRaster, Raster

STRETCH_SHARES = (0.002, 0.996)
"""The quantiles of a scene that become 0 and 255."""
DATA_RANGE = (-9999, 1e30)
"""No image holds these values, or any beyond: they are fill, whether or not the file says so."""
PATCH, PATCHES, ENOUGH_SAMPLES = 64, 16, 10_000
"""A scene is judged by 16 x 16 patches of 64 px, or by more where those are nearly all fill."""


@dataclass(frozen=True)
class Renderer:
    width: int
    height: int
    colours: Callable[[Window], np.ndarray]
    """(H, W, 3) red, green and blue, of any real type."""
    opacity: Callable[[Window], np.ndarray] | None = None
    """(H, W) of a band that claims to be alpha."""
    nodata: float | None = None

    def render(self, window: Window) -> Image:
        """Transparent pixels are black, and so is fill in pixels deeper than bytes."""
        values = self.colours(window)
        pixels = values if values.dtype == np.uint8 else self._stretched(values)
        if self.opacity is not None and not (opacity := self.opacity(window)).all():
            shown = pixels * (opacity != 0)[..., None]
            if not np.array_equal(shown, pixels) and self._has_alpha:
                return shown
        return pixels

    def _stretched(self, values: np.ndarray) -> Image:
        import cv2  # slow to load

        low, high = self._stretch
        gain = 255 / (high - low)
        flat = values.reshape(len(values), -1)
        if flat.dtype not in (np.uint16, np.int16, np.float32, np.float64):
            flat = flat.astype(np.float64)
        if flat.dtype.kind == "f" and not (is_data := np.abs(flat) < DATA_RANGE[1]).all():  # NaN is not, either
            flat = np.where(is_data, flat, low)
        pixels = np.asarray(cv2.addWeighted(flat, gain, flat, 0, -low * gain, dtype=cv2.CV_8U), np.uint8)
        pixels = pixels.reshape(values.shape)
        if self.nodata is not None and self.nodata > low:
            pixels[_in_all_bands(values == self.nodata)] = 0
        if low < 0:
            pixels[_in_all_bands(values == 0)] = 0
        return pixels

    @cached_property
    def _has_alpha(self) -> bool:
        """Near-infrared is often marked as alpha. Real alpha has one value almost wherever it is not 0."""
        opaque = self._sample(self._opaque_values)
        return not opaque.size or bool(np.mean(opaque == opaque.max()) >= 0.5)

    def _opaque_values(self, window: Window) -> np.ndarray:
        assert self.opacity is not None
        opacity = self.opacity(window)
        return opacity[opacity != 0]

    @cached_property
    def _stretch(self) -> tuple[float, float]:
        """The values that become 0 and 255: one pair for the whole scene, so that tiles match."""
        data = np.sort(self._sample(self._data_values)).astype(np.float64)
        if not data.size:
            return 0, 1
        if original := _range_of_bytes(data[np.diff(data, prepend=-np.inf) > 0]):
            return original
        low, high = (float(data[round(share * (len(data) - 1))]) for share in STRETCH_SHARES)
        if high == low:
            low, high = float(data[0]), float(data[-1])
        return (low, high) if high > low else (low - 1, low + 1)

    def _data_values(self, window: Window) -> np.ndarray:
        values = self.colours(window)
        fill = _in_all_bands(values == 0)
        if values.dtype.kind in "iu":
            fill |= _in_all_bands(values == np.iinfo(values.dtype).max)
        if self.opacity is not None and not (opacity := self.opacity(window)).all() and self._has_alpha:
            fill |= opacity == 0
        values = values[~fill].ravel()
        return values[(values > DATA_RANGE[0]) & (values < DATA_RANGE[1]) & (values != self.nodata)]

    def _sample(self, pick: Callable[[Window], np.ndarray]) -> np.ndarray:
        """The patches depend on the image's size alone, never on how its file is laid out."""
        count = PATCHES
        while True:
            sample = np.concatenate([pick(patch) for patch in self._patches(count)])
            if sample.size >= ENOUGH_SAMPLES or count * PATCH >= max(self.width, self.height):
                return sample
            count *= 4

    def _patches(self, count: int) -> Iterator[Window]:
        tops, lefts = (
            np.unique(np.linspace(0, (length - 1) // PATCH, count).round().astype(int) * PATCH).tolist()
            for length in (self.height, self.width)
        )
        for top in tops:
            for left in lefts:
                yield Window(left, top, left + PATCH, top + PATCH).within(self.width, self.height)


def _in_all_bands(mask: np.ndarray) -> np.ndarray:
    return mask[..., 0] & mask[..., 1] & mask[..., 2]  # ten times as fast as `all` along so short an axis


def _range_of_bytes(levels: np.ndarray) -> tuple[float, float] | None:
    """If these distinct, sorted values are an 8-bit picture's, rescaled: what 0 and 255 became."""
    if not 32 <= len(levels) <= 256:
        return None
    gaps = np.diff(levels)
    step = gaps[gaps < 1.5 * gaps.min()].mean()
    places = np.append(0, np.rint(gaps / step).cumsum())
    step, first = np.polyfit(places, levels, 1)
    if places[-1] > 255 or np.abs(first + places * step - levels).max() > step / 4:
        return None
    room, below = 255 - places[-1], first / step  # in grey levels
    if abs(below - round(below)) > 0.1 or not 0 <= round(below) <= room:  # it was shifted too, by an unknown amount
        if room > 128:
            return None
        below = room // 2
    low = first - round(below) * step
    return float(low), float(low + 255 * step)


def choose_bands(bands: tuple[int, ...] | None, count: int, name: object) -> tuple[int, ...]:
    """Those asked for; or else the first three; or else the first, as grey."""
    if bands is None:
        return (1, 2, 3) if count >= 3 else (1, 1, 1)
    if len(bands) != 3 or not all(isinstance(band, int | np.integer) and 1 <= band <= count for band in bands):
        raise OptionError(f"bands must be three numbers from 1 to {count} for {name}, not {','.join(map(str, bands))}")
    return bands


def open_array(array: np.ndarray, bands: tuple[int, ...] | None) -> Raster:
    """H x W, or H x W x bands. The last of two or four bands is alpha, if it looks like it."""
    values = array[..., None] if array.ndim == 2 else array
    if values.dtype.kind not in "iuf" or values.ndim != 3 or not values.size or (values.shape[2] > 4 and not bands):
        raise InputError(
            "an image array must be numbers of shape H x W, or H x W x 1 to 4 unless bands are named, "
            f"not {array.dtype} of shape {array.shape}"
        )
    height, width, count = values.shape
    origin, chosen = Origin(array, width, height, bands), choose_bands(bands, count, "the image")
    if values.dtype == np.uint8 and count == 3 and chosen == (1, 2, 3):
        return ArrayRaster(values, origin)
    indices = [band - 1 for band in chosen]
    opacity = (lambda window: values[window.slices][..., -1]) if count in (2, 4) and count not in chosen else None
    return _RenderedArray(
        origin, Renderer(width, height, lambda window: values[window.slices].take(indices, 2), opacity)
    )


class _RenderedArray(ChunkedRaster):
    def __init__(self, origin: Origin, renderer: Renderer) -> None:
        super().__init__(origin, (max(CHUNK_PIXELS // origin.width, 1), origin.width))
        self._renderer = renderer

    def decode(self, chunk: Window) -> Image:
        return self._renderer.render(chunk)
