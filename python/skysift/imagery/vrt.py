"""GDAL's virtual rasters, held to local files.

A VRT can name a URL, or a file whose driver fetches one, in many places. So GDAL is never given the user's text,
but a copy that has only known elements, and whose sources have been checked.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from xml.etree import ElementTree

from rasterio.io import MemoryFile

from skysift.errors import InputError
from skysift.imagery import signatures

MAX_DEPTH = 8
_SOURCES = {"SourceFilename", "SourceDataset"}
_DROPPED = {"Histograms", "GDALRasterAttributeTable", "CategoryNames", "Overview", "OverviewList", "OpenOptions"}
_KNOWN_NAMES = """
    VRTDataset rasterXSize rasterYSize subClass SRS dataAxisToSRSAxisMapping coordinateEpoch GeoTransform
    VRTRasterBand dataType band blockXSize blockYSize Description UnitType Offset Scale NoDataValue HideNoDataValue
    ColorInterp ColorTable Entry c1 c2 c3 c4 MaskBand PixelFunctionType SourceTransferType
    SimpleSource ComplexSource AveragedSource name resampling SourceFilename relativeToVRT shared SourceBand
    SourceProperties RasterXSize RasterYSize DataType BlockXSize BlockYSize SrcRect DstRect xOff yOff xSize ySize
    NODATA UseMaskBand ScaleOffset ScaleRatio Exponent SrcMin SrcMax DstMin DstMax LUT ColorTableComponent
    GDALWarpOptions WarpMemoryLimit ResampleAlg WorkingDataType Option SourceDataset Transformer ApproxTransformer
    MaxError BaseTransformer GenImgProjTransformer SrcGeoTransform SrcInvGeoTransform DstGeoTransform
    DstInvGeoTransform ReprojectTransformer ReprojectionTransformer SourceSRS TargetSRS Options key BandList
    BandMapping src dst SrcNoDataReal SrcNoDataImag DstNoDataReal DstNoDataImag SrcAlphaBand DstAlphaBand Cutline
    GCPList Projection GCP Id Info Pixel Line X Y Z GCPZ Metadata domain MDI
"""
_KNOWN = set(_KNOWN_NAMES.lower().split())
"""Elements and attributes alike, in any case: GDAL does not tell them apart."""


def local_copy(path: Path, resources: ExitStack, name_of_image: Callable[[Path], str]) -> str:
    """The name, for GDAL, of a checked copy in memory that lasts until `resources` is closed."""
    copies: dict[Path, str] = {}

    def name_for(file: Path, depth: int) -> str:
        if file not in copies:
            if depth > MAX_DEPTH:
                raise InputError(f"{path} refers to itself, or nests more than {MAX_DEPTH} VRTs")
            copies[file] = copy(file, depth) if signatures.identify(file) == "VRT" else name_of_image(file)
        return copies[file]

    def copy(file: Path, depth: int) -> str:
        root = _parse(file)
        for element in root.iter():
            if element.tag in _SOURCES:
                element.text, element.attrib = name_for(_source(element, file), depth + 1), {}
        return resources.enter_context(MemoryFile(ElementTree.tostring(root, "utf-8"), ext=".vrt")).name

    return name_for(path.absolute(), 0)


def sources(path: Path) -> list[Path]:
    """Each file that a VRT names, at any depth, once. What is wrong with any of them is left to `local_copy`."""
    files = [Path(os.path.realpath(path))]
    seen = set(files)
    for file in files:  # which grows
        with suppress(InputError, OSError):
            if file.is_file() and signatures.identify(file) == "VRT":
                named = (_named(element, file) for element in _parse(file).iter() if element.tag in _SOURCES)
                files += [name for name in dict.fromkeys(named) if name not in seen]
                seen.update(files[len(seen) :])
    return files[1:]


def _parse(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    for element in root.iter():
        element[:] = [child for child in element if not _is_dropped(child)]
        names = [*element.attrib] if element.tag in _SOURCES else [element.tag, *element.attrib]
        for name in names:
            if name.lower() not in _KNOWN or name.lower() in ("sourcefilename", "sourcedataset"):
                raise InputError(f"{path} uses {name}, which skysift does not read: convert it with gdal_translate")
        if element.get("subClass") == "VRTRawRasterBand":
            raise InputError(
                f"{path} describes a raw file, which skysift does not read: convert it with gdal_translate"
            )
        for text in map(str.lower, [element.text or "", *element.attrib.values()]):
            if "://" in text or text.strip().startswith("/vsi"):
                raise InputError(f"{path} refers to {text.strip()[:200]!r}: skysift reads only local files")
    return root


def _is_dropped(element: ElementTree.Element) -> bool:
    """Metadata can name files too. Of it, only a satellite's camera model is needed."""
    return element.tag in _DROPPED or (element.tag.lower() == "metadata" and element.attrib != {"domain": "RPC"})


def _named(element: ElementTree.Element, vrt: Path) -> Path:
    relative = any(name.lower() == "relativetovrt" and value != "0" for name, value in element.attrib.items())
    return Path(os.path.realpath((vrt.resolve().parent if relative else Path.cwd()) / (element.text or "").strip()))


def _source(element: ElementTree.Element, vrt: Path) -> Path:
    file = _named(element, vrt)
    if "<" in str(file) or not os.path.isfile(file):  # noqa: PTH113 - GDAL takes a name with XML in it for a VRT
        raise InputError(f"{vrt} needs {str(file)[:300]!r}, which is not a local file")
    return file
