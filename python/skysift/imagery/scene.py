"""One way to open an image, so that detection, training and evaluation give the network the same pixels."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from skysift.core.boxes import Floats, Image
from skysift.core.window import Window
from skysift.errors import InputError, OptionError
from skysift.imagery.arrays import affine_georeference
from skysift.imagery.drone import HEIGHT_RANGE, locate
from skysift.imagery.exif import upright
from skysift.imagery.raster import Raster, read_part
from skysift.imagery.resampling import ResampledRaster, zoom_windows
from skysift.imagery.sources import open_source
from skysift.imagery.stretch import StretchedRaster
from skysift.imagery.zoom import MAX_ASPECT, MIN_ZOOM, Zoom, scale_boxes, zoom_into_range

Source = Any
"""A path, URL, array, bytes, binary file, PIL image, rasterio dataset or xarray DataArray."""

_HALF = Fraction(1, 2)


def open_scene(
    source: Source,
    *,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    transform: Sequence[float] | None = None,
    crs: Any = None,
    height: float | None = None,
    elevation: str | os.PathLike[str] | None = None,
    max_pixels: int | None = None,
) -> Scene:
    """Opens an image by reading its header.

    Args:
        source: the image. Bytes and binary files are not trusted: they may name no other file.
        bands: the numbers, from 1, of red, green and blue. By default, those that the file marks so.
        gsd: metres a pixel, in place of what the georeference implies.
        transform, crs: a georeference, as rasterio gives them, in place of the source's own.
        height: for a drone photo, metres above the ground, in place of the height above take-off in its tags.
        elevation: for a drone photo, the path of a raster of the ground's heights in metres.
        max_pixels: a larger image is refused.

    Returns:
        The scene, which the caller closes.

    Raises:
        InputError: the source is missing, damaged, too large or no image.
        OptionError: an argument is impossible for this image.
    """
    if gsd is not None and not 0 < gsd < math.inf:
        raise OptionError(f"gsd must be a number of metres above 0, not {gsd}")
    if height is not None and not HEIGHT_RANGE[0] <= height <= HEIGHT_RANGE[1]:
        raise OptionError(f"height must be from {HEIGHT_RANGE[0]} to {HEIGHT_RANGE[1]:,} metres, not {height}")
    if (transform is None) != (crs is None):
        raise OptionError("transform and crs go together: give both or neither")
    raster, name, header = open_source(source, None if bands is None else tuple(bands), max_pixels)
    try:
        origin = raster.origin
        if max_pixels is not None and origin.width * origin.height > max_pixels:
            raise InputError(f"{name} is {origin.width} x {origin.height} px; the limit is {max_pixels:,} px")
        if transform is not None:
            raster.origin = replace(origin, georeference=affine_georeference(transform, crs), notes=())
        elif origin.georeference is None:  # one would count stored pixels, so an image that has one is never turned
            raster = upright(raster, header.orientation, name)
            if header.xmp or height is not None:
                raster.origin = locate(raster.origin, header, name, height, elevation)
        return Scene(StretchedRaster(raster), gsd)
    except BaseException:
        raster.close()
        raise


def read_image(source: Source, bands: Sequence[int] | None = None) -> Image:
    """The whole image as H x W x 3 RGB, in its own pixels. Raises what `open_scene` does."""
    with open_scene(source, bands=bands) as scene:
        return scene.raster.read(Window(0, 0, scene.width, scene.height))


def image_size(source: Source) -> tuple[int, int]:
    """Width and height once it is upright, from the header alone. Raises what `open_scene` does."""
    with open_scene(source, gsd=1) as scene:  # which spares working it out
        return scene.width, scene.height


class Scene:
    """An open image, for one thread. Its views share one decode if they are all made before the first read."""

    def __init__(self, raster: Raster, gsd: float | None = None) -> None:
        self.raster = raster
        """The image's own pixels, as 8-bit RGB."""
        self.width, self.height = raster.origin.width, raster.origin.height
        gsd = gsd or raster.origin.gsd
        sides = (gsd, gsd) if gsd else None
        if sides is None and raster.origin.georeference:
            sides = raster.origin.georeference.pixel_sides(self.width / 2, self.height / 2)
        self.gsd = sides[0] * math.sqrt(sides[1] / sides[0]) if sides else None
        """The side in metres of a square as large as the middle pixel, if that is known."""
        self.origin = replace(raster.origin, gsd=self.gsd)
        self._square_gsd, self._squaring = self.gsd, (1.0, 1.0)
        if sides and max(sides) > MAX_ASPECT * min(sides):  # the longer side is enlarged, so that no detail is lost
            self._square_gsd, self._squaring = min(sides), (sides[0] / min(sides), sides[1] / min(sides))
        self._rasters = {Zoom(): raster}
        self._views: list[View] = []
        self._limits: list[Window] | None = None

    def zoom_for(self, gsd_range: tuple[float, float] | None) -> float:
        """The zoom at which pixels are within a model's (finest, coarsest) metres; 1 if either is unknown."""
        return zoom_into_range(self._square_gsd, *gsd_range) if gsd_range and self._square_gsd else 1.0

    def view(self, zoom: float = 1) -> View:
        """The network's pixels, enlarged by about `zoom`. At a half, quarter... of an earlier view's, it is exact."""
        ratios = Zoom.near(*(zoom * factor for factor in self._squaring))
        for view in self._views:
            halvings = math.log2(view.asked_zoom / zoom)
            if halvings >= 1 and halvings.is_integer() and max(view.ratios) <= 1:
                halved = view.ratios.times(_HALF ** int(halvings))
                ratios = halved if min(halved) >= MIN_ZOOM else ratios
        self._views.append(View(self, self._raster_at(ratios), ratios, zoom))
        return self._views[-1]

    def limit_to(self, windows: Iterable[Window]) -> None:
        """Says that only those windows of the image matter from now on. The rest is decoded only if it is read."""
        self._limits = list(windows)
        for zoom, raster in self._rasters.items():
            raster.limit_to(zoom_windows(self._limits, zoom))

    def close(self) -> None:
        for raster in self._rasters.values():
            raster.close()
        self._views.clear()

    def __enter__(self) -> Scene:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _raster_at(self, zoom: Zoom) -> Raster:
        if zoom not in self._rasters:
            parent = self._parent_of(zoom)
            step = Zoom(zoom.x / parent.x, zoom.y / parent.y)
            raster = ResampledRaster(self._raster_at(parent), step, float(1 / parent.y))
            if self._limits is not None:
                raster.limit_to(zoom_windows(self._limits, zoom))
            self._rasters[zoom] = raster
        return self._rasters[zoom]

    def _parent_of(self, zoom: Zoom) -> Zoom:
        """What a zoom is resampled from. Halving is many times faster than any other ratio, so it does most."""
        doubled = zoom.times(Fraction(2))
        while max(doubled) <= 1:
            if doubled in self._rasters:
                return zoom.times(Fraction(2))
            doubled = doubled.times(Fraction(2))
        parent = Zoom()
        while max(zoom) <= parent.x / 4:  # the last step still averages at least two pixels, so it blurs no more
            parent = parent.times(_HALF)
        return parent

    def _shrink_down_to(self, row: float) -> None:
        """Coarser views take their share of the image's rows above `row`, which can then be dropped."""
        for view in self._views:
            if max(view.ratios) <= 1 and view.ratios != Zoom() and not view.closed:
                view.read_ahead(row * view.scale[1])


class View:
    """A scene as the network sees it at one zoom: 8-bit RGB, square on the ground."""

    def __init__(self, scene: Scene, raster: Raster, ratios: Zoom, asked_zoom: float) -> None:
        self._scene, self._raster, self.ratios, self.asked_zoom = scene, raster, ratios, asked_zoom
        self.width, self.height = raster.origin.width, raster.origin.height
        self.scale = float(ratios.x), float(ratios.y)
        """This view's pixels for each of the image's, across and down."""
        self.zoom = math.sqrt(ratios.x * ratios.y)
        self.gsd = scene.gsd / self.zoom if scene.gsd else None
        self.closed = False
        raster.release(0, self)

    def read(self, window: Window) -> Image:
        """(H, W, 3) of as much of the window as is in the view. They may be shared, so the caller does not write.

        Raises:
            InputError: the file is damaged there, or its connection was lost.
        """
        return read_part(self._raster, window)

    def rows(self, top: int, bottom: int) -> Image:
        """Those whole rows. The ones above them are released."""
        self.release(top)
        return self.read(Window(0, top, self.width, bottom))

    def read_ahead(self, bottom: float) -> None:
        """Decodes down to about that row now. A little after each window spares a long wait at each new row."""
        self._raster.read_ahead(bottom)

    def release(self, top: float) -> None:
        """Says that the rows above `top` are done with. They can still be read, at the cost of decoding them again."""
        self._scene._shrink_down_to(top / self.scale[1])
        self._raster.release(top, self)

    def close(self) -> None:
        """Says that all rows are done with."""
        self.closed = True
        self._raster.release(math.inf, self)

    def to_image(self, boxes: Floats) -> Floats:
        """(N, 5) boxes in this view to boxes in the image's own pixels."""
        return scale_boxes(boxes, float(1 / self.ratios.x), float(1 / self.ratios.y))

    def from_image(self, boxes: Floats) -> Floats:
        """(N, 5) boxes in the image's own pixels to boxes in this view."""
        return scale_boxes(boxes, *self.scale)
