"""How much one request may ask for, and how many may wait."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request

from skysift.errors import InputError
from skysift.imagery.scene import image_size, open_scene
from skysift.pipeline.options import Options

HELD_BODIES = 4
"""The bodies of all requests under way hold at most this many times the limit for one."""
MAX_ENLARGEMENT = 4
"""Once it is zoomed, an image may have this many times the limit of pixels."""
UPLOAD_SECONDS = 300


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    pixels: int
    requests: int
    """Under way at one time, from the first byte of the body to the answer."""

    def check_image(self, body: bytes, options: Options, gsd_range: tuple[float, float] | None) -> None:
        """Reads the header. Raises `InputError` if it is no image's, and answers 413 if the image is too large."""
        try:
            scene = open_scene(
                body, bands=options.bands, gsd=options.gsd, height=options.height, max_pixels=self.pixels
            )
        except InputError as error:
            width, height = image_size(body)
            if width * height > self.pixels:
                raise HTTPException(413, str(error)) from error
            raise
        with scene:
            zoom = (options.zoom or 1) * scene.zoom_for(gsd_range)
            if scene.width * scene.height * zoom**2 > (most := MAX_ENLARGEMENT * self.pixels):
                raise HTTPException(413, f"enlarged {zoom:.3g} times, the image is over the limit of {most:,} pixels")


class Intake:
    """Reads requests' bodies within the limits. It belongs to one event loop."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held: dict[int, int] = {}  # the bytes of each request under way, by its id

    @asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytes]:
        """Yields the body, which counts against the limits until the block ends."""
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise HTTPException(415, "send the image itself as the body, not a form: curl --data-binary @IMAGE")
        try:
            self._hold(request, int(request.headers.get("content-length", 0)))
            try:
                body = await asyncio.wait_for(self._read(request), UPLOAD_SECONDS)
            except asyncio.TimeoutError:
                raise HTTPException(408, f"the image did not arrive within {UPLOAD_SECONDS} s") from None
            yield body
        finally:
            self._held.pop(id(request), None)

    async def _read(self, request: Request) -> bytes:
        chunks, size = [], 0
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self._held[id(request)]:  # its length was not stated
                self._hold(request, size)
        return b"".join(chunks)

    def _hold(self, request: Request, size: int) -> None:
        limits = self._limits
        if size > limits.body_bytes:
            raise HTTPException(413, f"the body is over the limit of {limits.body_bytes:,} bytes")
        self._held[id(request)] = size
        if len(self._held) > limits.requests or sum(self._held.values()) > HELD_BODIES * limits.body_bytes:
            raise HTTPException(429, "the queue is full: try again shortly", {"Retry-After": "1"})
