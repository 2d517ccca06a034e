"""One HTML file in which to explore a result, with no network. Its parts are in `reporting/viewer`."""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
from importlib.resources import files
from string import Template
from typing import Any

import msgspec
import numpy as np

from skysift.analysis.zones import rings_in
from skysift.core.detections import Detections
from skysift.io.features import as_unicode, to_layer
from skysift.io.geojson import batches
from skysift.io.layers import Layer
from skysift.io.spreadsheet import as_text
from skysift.reporting.backdrop import Backdrop
from skysift.reporting.colours import class_colour
from skysift.reporting.pyramid import tiles_of

_SCRIPTS = ("result.js", "imagery.js", "boxes.js", "map.js", "gestures.js", "downloads.js", "panel.js")
_SCORE_STEPS = 10_000  # as result.js expects: scores have four decimals in every format


def to_page(found: Detections) -> bytes:
    """The page of a result. Raises `OutputError` if it has no image, and `InputError` if that cannot be read."""
    return _assemble(_title(found), page_data(found), "saved.js", "'none'")


def upload_page() -> bytes:
    """The page with no result, and a place to drop an image, which it posts to `view` beside itself."""
    return _assemble("skysift", b"null", "upload.js", "'self'")


def page_data(found: Detections) -> bytes:
    """What the page shows, as JSON. Bytes are base64, and arrays of numbers are little-endian bytes."""
    backdrop = Backdrop.of(found)
    outlines = backdrop.zones.outlines(backdrop.window) if backdrop.zones else {}
    zones = backdrop.zones.names if backdrop.zones else ()
    on_earth = any(o and o.georeference and o.georeference.on_earth for o in found.origins or [found.origin])
    layer = to_layer(found, degrees=on_earth, centres=True)
    lines = b"".join(msgspec.json.Encoder().encode_lines(batch) for batch in batches(layer))
    data = {
        "title": _title(found),
        "facts": _facts(found, backdrop),
        "window": backdrop.window,
        "pixelSides": backdrop.pixel_sides,
        "tiles": [tile._asdict() for tile in tiles_of(backdrop)],
        "classes": [
            {"name": as_unicode(name), "colour": class_colour(number)} for number, name in enumerate(found.class_names)
        ],
        "zones": [
            {"name": name, "rings": [ring.round(1).tolist() for ring in outlines.get(name, [])]} for name in zones
        ],
        "searched": [ring.round(1).tolist() for ring in rings_in(backdrop.zones.region, backdrop.window)]
        if backdrop.zones
        else [],
        "corners": backdrop.corners.astype("<f4").tobytes(),
        "scores": np.rint(layer.columns["score"] * _SCORE_STEPS).astype("<u2").tobytes(),
        "classIds": found.class_ids.astype("<u2").tobytes(),
        "memberships": _memberships(found).astype("<u4").tobytes(),
        "features": gzip.compress(lines, 4, mtime=0),
        "fields": list(layer.columns),
        "spreadsheetText": _spreadsheet_text(layer, zones),
    }
    return msgspec.json.encode(data)


def _title(found: Detections) -> str:
    return f"{len(found.origins)} images" if found.origins else as_unicode(found.image_name) or "Image"


def _facts(found: Detections, backdrop: Backdrop) -> list[str]:
    """The phrases under the title."""
    origin = backdrop.origin
    if found.origins:
        facts = ["mosaic, north up" if origin.georeference else "side by side"]
    else:
        facts = [f"{origin.width:,} \N{MULTIPLICATION SIGN} {origin.height:,} px"]
    return [*facts, f"{origin.gsd:.3g} m a pixel"] if origin.gsd else facts


def _memberships(found: Detections) -> np.ndarray:
    """(M, 2) a row, and a zone that holds it."""
    pairs = [np.empty((0, 2), int)]
    for part in found.with_columns(_row=np.arange(len(found))).by_image():
        if part.zones and part.origin and len(part):
            rows, zones = part.zones.on(part.origin).holding(part.boxes[:, :2])
            pairs.append(np.column_stack([part.columns["_row"][rows], zones]))
    return np.concatenate(pairs)


def _spreadsheet_text(layer: Layer, zones: tuple[str, ...]) -> list[tuple[str, str, str]]:
    """The column, the text and what to write in CSV, for each text that a spreadsheet would take for something else."""
    texts: list[Any] = [("zone", name) for name in zones] + [("", title) for title in layer.columns]
    for title, column in layer.columns.items():
        texts += [(title, text) for text in dict.fromkeys(column) if text] if column.dtype == object else []
    return [(title, text, safe) for title, text in texts if (safe := as_text(text, title == "zone")) != text]


def _assemble(title: str, data: bytes, last_script: str, connect: str) -> bytes:
    """The page's policy lets only its own script and style run, and lets it load nothing but `connect`."""

    def part(name: str) -> str:
        return files("skysift.reporting").joinpath("viewer").joinpath(name).read_text("utf-8")

    def digest(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    script, style = "\n".join(map(part, (*_SCRIPTS, last_script))), part("viewer.css")
    policy = f"default-src 'none'; img-src data:; script-src {digest(script)}; style-src {digest(style)}"
    return (
        Template(part("page.html"))
        .substitute(
            policy=f"{policy}; connect-src {connect}; base-uri 'none'; form-action 'none'",
            title=html.escape(title),
            style=style,
            script=script,
            data=data.replace(b"<", b"\\u003c").decode(),  # so that no name can close the element
        )
        .encode()
    )
