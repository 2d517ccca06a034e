"""Rasters at a URL that the user gives. GDAL fetches the ranges of bytes that are needed, from that address alone."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rasterio
import rasterio.shutil
from rasterio.io import MemoryFile

from skysift.imagery.gdal import File
from skysift.imagery.signatures import SELF_CONTAINED

_OPTIONS = {
    "GDAL_HTTP_CONNECTTIMEOUT": 30,  # s
    "GDAL_HTTP_LOW_SPEED_TIME": 60,  # s of less than the limit, after which a connection counts as lost
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,  # bytes a second
    "GDAL_HTTP_MAX_RETRY": 2,
    "GDAL_HTTP_RETRY_DELAY": 0.5,  # s
}
"""Each gives way to the user's own setting."""
_CREDENTIALS = {
    "s3": ("AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    "gs": (
        "GS_SECRET_ACCESS_KEY",
        "GS_OAUTH2_REFRESH_TOKEN",
        "GS_OAUTH2_PRIVATE_KEY",
        "GS_OAUTH2_PRIVATE_KEY_FILE",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ),
}
_CREDENTIAL_FILES = {
    "s3": ("CPL_AWS_CREDENTIALS_FILE", "~/.aws/credentials"),
    "gs": ("CPL_GS_CREDENTIALS_FILE", "~/.boto"),
}
_UNSIGNED = {"s3": "AWS_NO_SIGN_REQUEST", "gs": "GS_NO_SIGN_REQUEST"}
_NO_METADATA_SERVICE: dict[str, dict[str, Any]] = {
    "s3": {"CPL_AWS_EC2_API_ROOT_URL": "none://none"},  # GDAL has no switch for it, and cannot speak this protocol
    "gs": {"CPL_GCE_SKIP": True},
}


def file_at(url: str) -> File:
    """Nothing is fetched until it is opened."""
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    gdal_name = f"/vsi{scheme}/{rest}" if scheme in _UNSIGNED else f"/vsicurl/{scheme}://{rest}"
    options: dict[str, Any] = {key: value for key, value in _OPTIONS.items() if _setting(key) is None}
    options |= rasterio.env.getenv() if rasterio.env.hasenv() else {}  # the user's, for the threads that will read
    options.pop("GDAL_CACHEMAX", None)
    options |= {
        "CPL_VSIL_CURL_ALLOWED_FILENAME": gdal_name,
        "CPL_VSIL_CURL_NON_CACHED": gdal_name,  # or the process would remember a failure, or a file that has changed
        "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    }
    if scheme in _UNSIGNED and _setting(_UNSIGNED[scheme]) is None:
        # Left to itself, GDAL asks a cloud machine's metadata service for credentials. Setting ..._NO_SIGN_REQUEST=NO
        # is how a user asks for that.
        setting, default = _CREDENTIAL_FILES[scheme]
        has_file = Path(os.path.expanduser(_setting(setting) or default)).is_file()  # noqa: PTH111 - it never raises
        options[_UNSIGNED[scheme]] = not (has_file or any(map(_setting, _CREDENTIALS[scheme])))
        options |= _NO_METADATA_SERVICE[scheme]
    parts = urlsplit(url)
    name = f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # without a password or a signed query
    return File(name, gdal_name, SELF_CONTAINED, options=options)


def download(file: File) -> bytes:
    """All of a file that is open."""

    def copy() -> bytes:
        with ExitStack() as resources:
            memory = resources.enter_context(MemoryFile())
            rasterio.shutil.copyfiles(file.gdal_name, memory.name)
            return bytes(memory.getbuffer())

    return file.call(copy)


def _setting(key: str) -> Any:
    return rasterio.env.get_gdal_config(key, normalize=False)
