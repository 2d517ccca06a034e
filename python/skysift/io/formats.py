"""Result formats by name and by extension."""

from __future__ import annotations

from pathlib import Path

from skysift.errors import OptionError

FORMATS = {
    "geojson": (".geojson", ".json"),
    "gpkg": (".gpkg",),
    "shp": (".shp.zip", ".shp"),
    "kml": (".kml",),
    "csv": (".csv",),
    "dota": (".txt",),
    "yolo-obb": (".txt",),
    "coco": (".json",),
    "labelme": (".json",),
    "html": (".html", ".htm"),
    "png": (".png",),
    "jpg": (".jpg", ".jpeg"),
    "mp4": (".mp4",),
}
"""Each format's extensions, the usual one first."""
FOR_VIDEO = ("geojson", "csv", "mp4")
"""Those that hold the results of many frames."""
FOR_SEVERAL = ("geojson", "gpkg", "shp", "kml", "csv", "html", "png", "jpg")
"""Those that hold the results of several images."""
BINARY = ("gpkg", "shp", "png", "jpg", "mp4")
DRAWN = ("png", "jpg", "mp4")


def extension_of(name: str) -> str:
    if name not in FORMATS:
        raise OptionError(f"there is no format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name][0]


def formats_ending(path: Path) -> list[str]:
    """The formats that a file of this name could be in, the likeliest first."""
    names = (name for name, extensions in FORMATS.items() if path.name.lower().endswith(extensions))
    return sorted(names, key=lambda name: not path.name.lower().endswith(extension_of(name)))


def format_of(path: Path) -> str:
    if not (names := formats_ending(path)):
        known = ", ".join(dict.fromkeys(extension for extensions in FORMATS.values() for extension in extensions))
        raise OptionError(f"cannot tell a format from the name {path}: end it in one of {known}")
    return names[0]


def check_holds_video(name: str, video: object) -> None:
    if name not in FOR_VIDEO:
        raise OptionError(f"{name} holds the results of one image: for {video}, use {', '.join(FOR_VIDEO)}")


def check_holds_several(name: str) -> None:
    if name not in FOR_SEVERAL:
        raise OptionError(f"{name} holds the results of one image: for several, use {', '.join(FOR_SEVERAL)}")
