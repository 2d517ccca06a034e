"""The service's routes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from skysift import __version__
from skysift.core.detections import Detections
from skysift.detector import Detector
from skysift.errors import InputError, OptionError, OutputError, SkysiftError
from skysift.io.features import to_layer
from skysift.io.geojson import to_geojson
from skysift.io.page import page_data, upload_page
from skysift.pipeline.options import Options
from skysift.server.access import Access, AccessMiddleware
from skysift.server.batching import Batcher
from skysift.server.limits import Intake, Limits
from skysift.server.query import openapi_parameters, read_options

_ENCODING_THREADS = 2  # each may hold a decoded image, for the viewer
_REQUEST = {
    "parameters": openapi_parameters(),
    "requestBody": {
        "required": True,
        "description": "An image file, such as a JPEG, PNG or GeoTIFF.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    },
}
_ERRORS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is not an image that can be read."},
    401: {"description": "The token is missing or wrong."},
    403: {"description": "The Host or Origin header is not this service's."},
    413: {"description": "The body has too many bytes, or the image too many pixels."},
    422: {"description": "An option is unknown or impossible."},
    429: {"description": "The queue is full."},
}


class GeoJsonResponse(Response):
    media_type = "application/geo+json"


def create_app(detector: Detector, defaults: Options, limits: Limits, access: Access) -> FastAPI:
    """The service as an ASGI application. Every error is answered as `{"detail": "the cause"}`.

    Args:
        detector: Shared by all requests. The caller closes it.
        defaults: The options that a request does not give.
        limits: On requests.
        access: Who is admitted.

    Raises:
        OptionError: The defaults do not suit the model.
    """
    largest_tile = max(detector.resolve(defaults).tile, detector.resolve(Options()).tile)
    intake, viewer = Intake(limits), upload_page()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        with closing(Batcher(detector)) as batcher, ThreadPoolExecutor(_ENCODING_THREADS, "skysift-encode") as encoders:
            yield {"batcher": batcher, "encoders": encoders}

    # FastAPI's own pages of documentation load scripts from the internet.
    quiet: dict[str, Any] = {"docs_url": None, "redoc_url": None, "telemetry": {"auto_configure": False}}
    app = FastAPI(title="skysift", version=__version__, lifespan=lifespan, **quiet)
    app.add_middleware(AccessMiddleware, access=access)
    for kind in (SkysiftError, ClientDisconnect):
        app.add_exception_handler(kind, _answer_error)

    async def run(request: Request, encode: Callable[[Detections], bytes]) -> bytes:
        options = read_options(request.query_params, defaults)
        if detector.resolve(options).tile > largest_tile:
            raise OptionError(f"tile must be at most {largest_tile} px here, not {options.tile}")
        async with intake.body_of(request) as body:
            await run_in_threadpool(limits.check_image, body, options, detector.manifest.gsd)
            found = await _unless_client_leaves(request.state.batcher.submit(body, options), request)
            return await asyncio.wrap_future(request.state.encoders.submit(encode, found))

    @app.post("/detect", response_class=GeoJsonResponse, responses=_ERRORS, openapi_extra=_REQUEST)
    async def detect(request: Request) -> Response:
        """The objects in an image, as GeoJSON: in longitude and latitude if it is on the map, or else in pixels."""
        return GeoJsonResponse(await run(request, lambda found: to_geojson(to_layer(found, degrees=True))))

    @app.post("/view", include_in_schema=False)
    async def view(request: Request) -> Response:
        return Response(await run(request, page_data), media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers at once, however long the queue is."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return HTMLResponse(viewer, headers={"X-Frame-Options": "DENY"})

    return app


async def _unless_client_leaves(future: Future[Detections], request: Request) -> Detections:
    """An image that still waits is dropped from the queue when its connection closes."""
    result = asyncio.wrap_future(future)
    leaving: asyncio.Future[Any] = asyncio.ensure_future(request.receive())  # after the body, only the end can come
    try:
        await asyncio.wait([result, leaving], return_when=asyncio.FIRST_COMPLETED)
        if future.cancel():
            raise ClientDisconnect
        return await result
    finally:
        leaving.cancel()


async def _answer_error(_: Request, error: Exception) -> Response:
    if isinstance(error, OptionError | OutputError):
        return JSONResponse({"detail": str(error)}, 422)
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError | ClientDisconnect) else 500)
