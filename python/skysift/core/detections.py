"""The table of oriented boxes that detection returns, and that analysis and the writers take."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skysift.core.boxes import Floats, Integers, to_corners
from skysift.core.origin import Origin
from skysift.core.scale import Scale
from skysift.errors import OptionError

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from skysift.analysis.zones import Zones


@dataclass(frozen=True, eq=False)
class Detections:
    """N oriented boxes, one to a row.

    Indexing gives a subset: by a mask, a slice or row numbers as for an array, or by class, as in `found["ship"]` and
    `found[["ship", "harbor"]]`.

    Raises:
        OptionError: The columns differ in length, or a class id or name is unknown.
    """

    boxes: Floats
    """(N, 5) cx, cy, w, h, angle, as `skysift.core.boxes` defines them."""
    scores: Floats
    class_ids: Integers
    """(N,) indexes `class_names`."""
    class_names: tuple[str, ...]
    origin: Origin | None = None
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Extra columns by name, such as `track_ids`. Each is an array of N rows, and follows its boxes into subsets."""
    zones: Zones | None = None
    """The zones that the search was limited to."""
    origins: tuple[Origin | None, ...] = ()
    """Where the rows come from several images: those images."""
    origin_ids: Integers | None = None
    """(N,) indexes `origins`."""
    scale: Scale | None = None
    """The zooms at which the image was searched."""

    def __post_init__(self) -> None:
        count = len(self.scores)
        if (self.boxes.shape, self.scores.shape, self.class_ids.shape) != ((count, 5), (count,), (count,)):
            raise OptionError("detections need boxes of shape (N, 5), and N scores and class ids")
        if count and not 0 <= self.class_ids.min() <= self.class_ids.max() < len(self.class_names):
            raise OptionError(f"class ids must index the {len(self.class_names)} class names")
        for name, column in self.columns.items():
            if not isinstance(column, np.ndarray) or column.shape[:1] != (count,):
                raise OptionError(f"the column {name!r} must be an array with a row for each of the {count} boxes")

    @classmethod
    def empty(cls, class_names: tuple[str, ...] = (), origin: Origin | None = None) -> Detections:
        """A table with no rows."""
        return cls(np.empty((0, 5)), np.empty(0, np.float32), np.empty(0, np.int64), class_names, origin)

    @classmethod
    def concatenate(cls, parts: Iterable[Detections]) -> Detections:
        """The rows of all `parts`, in order. Classes are matched by name, so the parts may come from different models.

        Boxes stay in the pixels of their own images. Parts of one image keep its `origin`. Parts of several keep
        theirs in `origins`, and gain a `source` column with each row's file name, and `frame` if all are videos'.

        Raises:
            OptionError: One part has an extra column that another, with rows, lacks.
        """
        tables = list(parts)
        if not tables:
            return cls.empty()
        origins: tuple[Origin | None, ...] = ()
        origin, origin_ids = tables[0].origin, None
        zones = next((table.zones for table in tables if table.zones), None)
        if any(table.origins or _image_key(origin) != _image_key(table.origin) for table in tables):
            origins, origin_ids = _joined_origins(tables)
            origin, tables = None, [table._with_source() for table in tables]
        names = tuple(dict.fromkeys(name for table in tables for name in table.class_names))
        if all(table.class_names == tables[0].class_names for table in tables):
            names = tables[0].class_names
        tables = [table for table in tables if len(table)] or tables[:1]
        if unshared := {name for table in tables for name in table.columns.keys() ^ tables[0].columns.keys()}:
            raise OptionError(f"cannot concatenate detections of which only some have {', '.join(sorted(unshared))}")
        return cls(
            np.concatenate([table.boxes for table in tables]),
            np.concatenate([table.scores for table in tables]),
            np.concatenate([table._class_ids_in(names) for table in tables]),
            names,
            origin,
            {name: np.concatenate([table.columns[name] for table in tables]) for name in tables[0].columns},
            zones,
            origins,
            origin_ids,
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        rows: Any = [index] if isinstance(index, int | np.integer | str) else index
        if isinstance(rows, list | tuple | set) and rows and all(isinstance(name, str) for name in rows):
            rows = class_mask(self.class_names, rows)[self.class_ids]
        columns = {name: column[rows] for name, column in self.columns.items()}
        boxes, scores, class_ids = self.boxes[rows], self.scores[rows], self.class_ids[rows]
        origin_ids = None if self.origin_ids is None else self.origin_ids[rows]
        return replace(self, boxes=boxes, scores=scores, class_ids=class_ids, columns=columns, origin_ids=origin_ids)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.counts().items()) or "none"
        place = f" in {self.image_name}" if self.image_name else ""
        extras = f", with {', '.join(self.columns)}" if self.columns else ""
        return f"<Detections{place}: {counts}{extras}>"

    def by_image(self) -> Iterator[Detections]:
        """Each image's rows, with its `origin`. An image in which nothing was found has a table too."""
        if self.origin_ids is None:
            yield self
            return
        counts = np.bincount(self.origin_ids, minlength=len(self.origins))
        groups = np.split(np.argsort(self.origin_ids, kind="stable"), np.cumsum(counts)[:-1])
        for origin, rows in zip(self.origins, groups, strict=True):
            yield replace(self[rows], origin=origin, origins=(), origin_ids=None)

    def map_images(self, function: Callable[[Detections], np.ndarray]) -> np.ndarray:
        """Calls `function` for each table of `by_image`, and joins the rows that it returns in this table's order."""
        if self.origin_ids is None:
            return function(self)
        joined = np.concatenate([function(part) for part in self.by_image()])
        return joined[np.argsort(np.argsort(self.origin_ids, kind="stable"))]

    def with_columns(self, **columns: ArrayLike) -> Detections:
        """A copy with those extra columns added or replaced. Each has N rows, or is one value for all of them."""
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        filled = {name: array if array.ndim else np.full(len(self), array) for name, array in arrays.items()}
        return replace(self, columns={**self.columns, **filled})

    @property
    def track_ids(self) -> Integers | None:
        """(N,) the track that each box belongs to. None unless the boxes come from `Detector.track`."""
        return self.columns.get("track_ids")

    @property
    def corners(self) -> Floats:
        """(N, 4, 2) x, y."""
        return to_corners(self.boxes)

    @property
    def names(self) -> list[str]:
        """Each box's class."""
        return [self.class_names[class_id] for class_id in self.class_ids.tolist()]

    @property
    def image_name(self) -> str:
        """The name of the image's file, or nothing for an array."""
        return self.origin.name if self.origin else ""

    def counts(self) -> dict[str, int]:
        """How many there are of each class that was found, most first."""
        return dict(Counter(self.names).most_common())

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes the boxes to a file, whole or not at all.

        Args:
            path: The file to write.
            format: One of those in the manual, such as geojson, gpkg, csv or png. By default, as the extension says.

        Raises:
            OptionError: The format is unknown.
            OutputError: The file cannot be written.
        """
        from skysift.io.results import writing  # conversions are the only imports that point up the layers

        with writing(path, format) as add:
            add(self)

    def to_geopandas(self) -> GeoDataFrame:
        """The boxes as polygons in the image's own CRS, with a GeoPackage's columns. Needs geopandas installed."""
        from skysift.io.features import to_layer

        return to_layer(self).to_geopandas()

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """A GeoJSON feature collection, as `save` writes it."""
        from skysift.io.geojson import feature_collection

        return feature_collection(self)

    def _repr_jpeg_(self) -> bytes | None:
        from skysift.io.results import notebook_picture

        return notebook_picture(self)

    def _class_ids_in(self, names: tuple[str, ...]) -> Integers:
        if names == self.class_names:
            return self.class_ids
        return np.array([names.index(name) for name in self.class_names], np.int64)[self.class_ids]

    def _with_source(self) -> Detections:
        added: dict[str, Any] = {"source": self.image_name}
        if self.origin and self.origin.frame is not None:
            added["frame"] = self.origin.frame
        return self.with_columns(**{**added, **self.columns})


def class_mask(known: tuple[str, ...], chosen: Iterable[str]) -> np.ndarray:
    """Which of the `known` class names are among `chosen`. Raises `OptionError` if one of those is not known."""
    names = list(chosen)
    for name in names:
        if name not in known:
            raise OptionError(f"the model has no class {name!r}; its classes are {', '.join(known)}")
    return np.array([name in names for name in known], bool)


def _image_key(origin: Origin | None) -> object:
    """Equal for two results of one image."""
    return origin and (origin.image if isinstance(origin.image, Path | str) else id(origin.image), origin.frame)


def _joined_origins(tables: list[Detections]) -> tuple[tuple[Origin | None, ...], Integers]:
    """The distinct images of all the tables, and each row's index into them."""
    known: dict[object, tuple[int, Origin | None]] = {}
    ids = []
    for table in tables:
        own = [known.setdefault(_image_key(one), (len(known), one))[0] for one in table.origins or [table.origin]]
        ids.append(np.full(len(table), own[0]) if table.origin_ids is None else np.array(own)[table.origin_ids])
    return tuple(origin for _, origin in known.values()), np.concatenate(ids)
