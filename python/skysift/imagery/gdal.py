"""Opening files with GDAL, without touching its process-wide state or reaching the network."""

from __future__ import annotations

import os
import re
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterBlockError
from rasterio.io import DatasetReader, MemoryFile

from skysift.errors import InputError
from skysift.imagery import signatures
from skysift.imagery.vrt import local_copy

Result = TypeVar("Result")

_OPTIONS = {
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that path does not report a truncated file
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # nor does libjpeg, otherwise
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    # GDAL opens a mask or overview that lies beside an image with any driver, even one that uses the network.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": False,
}
_WITH_SIDECARS = {"GDAL_DISABLE_READDIR_ON_OPEN": True, "GDAL_PAM_ENABLED": True}
"""It then asks for each sidecar by name. Listing a folder of many images for each of them would be far slower."""


@dataclass(frozen=True)
class File:
    """Something that GDAL may open, any number of times."""

    name: str
    """For messages."""
    gdal_name: str
    drivers: tuple[str, ...]
    path: Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    sources_are_seekable: bool = False
    """For a VRT."""

    @classmethod
    def at(cls, path: Path, resources: ExitStack) -> File:
        """A local file, which can be opened until `resources` is closed."""
        driver = signatures.identify(path)
        if driver != "VRT":
            return cls(str(path), _in_utf8(path.absolute(), resources), (driver,), path)
        seekable = []

        def name_of_source(source_path: Path) -> str:
            source = cls.at(source_path, resources)
            with source_path.open("rb") as file:  # a VRT's sources go to the first driver that claims them
                if re.match(rb"[^\0]*[<{]", file.read(signatures.HEADER_BYTES)):
                    raise InputError(f"{source_path} could pass for XML or JSON, so {path} cannot use it")
            with source.open() as dataset:
                if dataset.tags(ns="OVERVIEWS"):  # which a VRT that shrinks it would open, with any driver
                    raise InputError(f"{source_path} names another file for its overviews, so {path} cannot use it")
                seekable.append(source.is_seekable(dataset))
            return source.gdal_name

        copy = cls(str(path), "", (driver,)).call(local_copy, path, resources, name_of_source)
        return cls(str(path), copy, (driver,), path, sources_are_seekable=all(seekable))

    @classmethod
    def holding(cls, content: bytes, name: str, resources: ExitStack) -> File:
        """A file in memory, which can be opened until `resources` is closed."""
        file = cls(name, "", (signatures.identify_bytes(content, name),))
        memory = file.call(MemoryFile, content)
        resources.callback(memory.close)
        return replace(file, gdal_name=memory.name)

    def call(self, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Runs a function that uses this file, under GDAL's options for it and those given.

        rasterio sets options for the whole process on the main thread, and for one thread on any other. So the main
        thread hands the work over.

        Raises:
            InputError: GDAL reported an error.
        """
        if threading.current_thread() is threading.main_thread():
            return _helper_thread(os.getpid()).submit(self.call, function, *arguments, **options).result()
        try:
            with rasterio.Env():
                rasterio.env.setenv(**{**_OPTIONS, **self.options, **options})  # Env itself refuses credentials
                return function(*arguments)
        except Exception as error:
            # GDAL's own errors have no public class. And rasterio takes all of a file's text to be UTF-8.
            if not type(error).__module__.startswith("rasterio") and not isinstance(error, UnicodeDecodeError):
                raise
            raise self._error(error) from error

    def open(self, sidecars: bool = False, **options: Any) -> DatasetReader:
        """Sidecars hold georeferences and band metadata. Pixels are read only from a dataset without them."""
        warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=__name__)
        if sidecars and self.path and self.drivers != ("VRT",):
            options |= _WITH_SIDECARS
        return self.call(lambda: DatasetReader(self.gdal_name, driver=list(self.drivers)), **options)

    def is_seekable(self, dataset: DatasetReader) -> bool:
        """Whether any block can be decoded without those before it, unlike a PNG's rows or one long TIFF strip's."""
        if dataset.driver == "GTiff" and dataset.count and dataset.block_shapes[0][0] == 1:
            try:  # GDAL shows one long strip as rows, but knows the size of only the first
                return bool(dataset.block_size(1, dataset.height - 1, 0))
            except RasterBlockError:
                return False
        return self.sources_are_seekable or dataset.driver in ("GTiff", "JP2OpenJPEG", "HFA", "BMP", "PNM")

    def _error(self, error: Exception) -> InputError:
        cause = " ".join(str(error.__cause__ or error).split())
        if self.path:
            return InputError(f"{self.name} is damaged or is not an image: {cause}")
        query = self.gdal_name.partition("?")[2]  # which may hold a secret
        cause = cause.replace(self.gdal_name or self.name, self.name).replace(f"?{query}" if query else "\0", "")
        return InputError(f"{self.name} {'cannot be read' if self.options else 'is damaged'}: {cause}")


def pixel_bytes(dataset: DatasetReader) -> int:
    return sum(8 if "complex" in dtype else np.dtype(dtype).itemsize for dtype in dataset.dtypes)


@cache
def _helper_thread(process: int) -> ThreadPoolExecutor:
    """One for each process, since a thread does not survive a fork. It is kept: a new one must load PROJ's tables."""
    return ThreadPoolExecutor(1, "skysift-gdal")


def _in_utf8(path: Path, resources: ExitStack) -> str:
    """rasterio takes only UTF-8. Any other name is opened through links to the file and its sidecars."""
    if os.fsencode(path) == str(path).encode(errors="replace"):
        return str(path)
    folder = resources.enter_context(tempfile.TemporaryDirectory())
    for sibling in path.parent.iterdir():
        if sibling.name.startswith(f"{path.stem}.") or sibling == path:
            Path(folder, "image" + sibling.name.removeprefix(path.stem)).symlink_to(sibling)
    return str(Path(folder, "image" + path.suffix))
