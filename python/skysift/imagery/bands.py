"""From a source's bands to red, green and blue. Arrays and files go the same way, so that they give the same boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysift.core.boxes import Image
from skysift.core.window import Window
from skysift.errors import InputError, OptionError
from skysift.imagery import fill
from skysift.imagery.sampling import patches

_RGB, _YCBCR, _CMYK = ("red", "green", "blue"), ("y", "cb", "cr"), ("cyan", "magenta", "yellow", "black")
_ALPHA_SAMPLES = 10_000


@dataclass(frozen=True)
class Bands:
    """A source's values, and what it says of them. Bands are numbered from 1."""

    name: str
    width: int
    height: int
    dtypes: Sequence[np.dtype]
    read: Callable[[Sequence[int], Window], np.ndarray]
    """Those bands of a window, as (H, W, bands)."""
    descriptions: Sequence[str] = ()
    roles: Sequence[str] = ()
    """GDAL's colour interpretations in lower case, such as red, alpha or palette."""
    nodata: Sequence[float | None] = ()
    scales: Sequence[float] = ()
    offsets: Sequence[float] = ()
    palette: Image | None = None
    """(entries, 4) RGBA."""
    bits: int | None = None
    """Where fewer are used than the type has."""
    zero_is_white: bool = False
    read_mask: Callable[[Window], np.ndarray] | None = None
    """(H, W), 0 where there is no data."""


def choose_bands(asked: Sequence[int] | None, count: int, name: object) -> tuple[int, ...]:
    """Those asked for; or else the first three; or else the first, as grey."""
    if asked is None:
        return (1, 2, 3) if count >= 3 else (1, 1, 1)
    if len(asked) != 3 or not all(isinstance(band, int | np.integer) and 1 <= band <= count for band in asked):
        raise OptionError(f"bands must be three numbers from 1 to {count} for {name}, not {','.join(map(str, asked))}")
    return tuple(map(int, asked))


class Colours:
    """Reads three bands as a `Raster` gives them: uint8, uint16 or float32, and all 0 where there is no data."""

    def __init__(self, bands: Bands, asked: Sequence[int] | None) -> None:
        self._bands, roles = bands, list(bands.roles)
        self._chosen = choose_bands(asked or _marked_bands(bands), len(bands.dtypes), bands.name)
        self.notes: tuple[str, ...] = ()
        if not asked and not _marked_bands(bands) and len(roles) - roles.count("alpha") > 3 and "cyan" not in roles:
            self.notes = (f"{bands.name} does not say which bands are red, green and blue: 1,2,3 are used (--bands)",)
        stored = {bands.dtypes[band - 1] for band in self._chosen}
        if len(stored) > 1:
            raise InputError(f"the bands of {bands.name} are of different types: {', '.join(map(str, bands.dtypes))}")
        self._stored = stored.pop()
        self._model = next((model for model in (_YCBCR, _CMYK) if not asked and set(model) <= set(roles)), _RGB)
        self._alpha = roles.index("alpha") + 1 if "alpha" in roles else None
        self._has_palette = bands.palette is not None and self._chosen == (1, 1, 1) and not bands.zero_is_white
        nodata = self._of_chosen(bands.nodata, np.nan)
        self._nodata = nodata if np.isfinite(nodata).all() else None
        self._scales, self._offsets = self._of_chosen(bands.scales, 1), self._of_chosen(bands.offsets, 0)
        # One positive scale for all bands changes nothing after the stretch. Nor does one offset, in bytes.
        keeps_picture = not np.ptp(self._offsets) if self._stored == np.uint8 else not self._offsets.any()
        self._is_scaled = not (keeps_picture and not np.ptp(self._scales) and self._scales[0] > 0)
        is_kept = self._stored in (np.uint8, np.uint16) and not self._is_scaled
        self.dtype = np.dtype(np.uint8 if self._has_palette else self._stored if is_kept else np.float32)

    def read(self, window: Window) -> np.ndarray:
        bands = self._bands
        stored = bands.read(self._chosen, window)
        values = self._decoded(stored, window)
        hidden = [] if self._has_palette else [self._fill(stored, window)]
        if bands.read_mask is not None:
            hidden.append(bands.read_mask(window) == 0)
        if self._alpha is not None and self._alpha not in self._chosen:
            transparent = bands.read([self._alpha], window)[..., 0] == 0
            if transparent.any() and values[transparent].any() and self._alpha_is_real:
                hidden.append(transparent)
        for mask in hidden:
            if mask is not None and mask.any():
                values = np.where(mask[..., None], self.dtype.type(0), values)
        return values

    def _decoded(self, values: np.ndarray, window: Window) -> np.ndarray:
        bands = self._bands
        if self._has_palette:
            return self._palette.take(values[..., 0], 0, mode="clip")
        if values.dtype.kind == "u":
            white = 2 ** (bands.bits or 8 * values.dtype.itemsize) - 1
            if self._model == _CMYK:
                inks = 1 - bands.read([list(bands.roles).index(ink) + 1 for ink in _CMYK], window) / np.float32(white)
                values = np.rint(inks[..., :3] * inks[..., 3:] * white)
            elif self._model == _YCBCR:
                import cv2  # slow to load

                values = cv2.cvtColor(values.take([0, 2, 1], 2), cv2.COLOR_YCrCb2RGB)
            if bands.zero_is_white:
                values = white - values
            if white < 255:
                values = np.rint(values * np.float32(255 / white))
        elif bands.zero_is_white:
            values = -values
        with np.errstate(over="ignore", invalid="ignore"):  # such values are fill
            return (values * self._scales + self._offsets if self._is_scaled else values).astype(self.dtype, copy=False)

    def _fill(self, stored: np.ndarray, window: Window) -> np.ndarray | None:
        if stored.dtype != np.uint8:
            return fill.in_deep_values(stored, self._nodata, zero_is_moved=self._is_scaled)
        if self._nodata is None or not (self._nodata.any() or self._is_scaled or self._bands.zero_is_white):
            return None
        bands = self._bands
        whole = Window(0, 0, bands.width, bands.height)
        return fill.in_bytes(stored, self._nodata, window, whole, lambda wider: bands.read(self._chosen, wider))

    def _of_chosen(self, by_band: Sequence[float | None], default: float) -> np.ndarray:
        values = [by_band[band - 1] if by_band else None for band in self._chosen]
        return np.array([default if value is None else value for value in values], np.float64)

    @cached_property
    def _palette(self) -> Image:
        """(entries + 1, 3). Transparent entries are black, and so is the last, for values past the table's end."""
        colours = np.vstack([self._bands.palette, np.zeros((1, 4), np.uint8)])  # type: ignore[list-item]
        return colours[:, :3] * (colours[:, 3:] > 0)

    @cached_property
    def _alpha_is_real(self) -> bool:
        """Near-infrared is often marked as alpha. Real alpha has one value almost wherever it is not 0."""
        assert self._alpha is not None
        shown = np.empty(0)
        for patch in patches(self._bands.width, self._bands.height):
            values = self._bands.read([self._alpha], patch)
            if (shown := np.append(shown, values[values != 0])).size >= _ALPHA_SAMPLES:
                break
        return not shown.size or bool(np.mean(shown == shown.max()) >= 0.5)


def _marked_bands(bands: Bands) -> tuple[int, ...] | None:
    """Those named red, green and blue. Names go first: GDAL marks any three bands of bytes as RGB by default."""
    for marks in ([text.strip().lower() for text in bands.descriptions], list(bands.roles)):
        for model in (_RGB, _YCBCR):
            if set(model) <= set(marks):
                return tuple(marks.index(colour) + 1 for colour in model)
    return None
