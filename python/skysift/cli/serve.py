"""skysift serve"""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated

from typer import Option

from skysift.cli.console import needing_extra, say
from skysift.cli.options import DetectorSetup, shared_options
from skysift.pipeline.options import Options

STOP_SECONDS = 60
"""How long the requests under way may take to finish, once the service is told to stop."""


@shared_options
def serve(
    *,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")] = 8000,
    token: Annotated[
        str | None, Option(metavar="T", envvar="SKYSIFT_TOKEN", help="What clients must send as a bearer token.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name that clients reach the service by.")
    ] = None,
    max_megabytes: Annotated[int, Option(metavar="N", min=1, help="The largest body.")] = 256,
    max_megapixels: Annotated[int, Option(metavar="N", min=1, help="The largest image.")] = 128,
    max_requests: Annotated[int, Option(metavar="N", min=1, help="How many may be under way at once.")] = 64,
    setup: DetectorSetup,
    options: Options,
) -> None:
    """Answer POST /detect with GeoJSON, and show a page to drop images on. Detection options are the defaults."""
    with needing_extra("serve"):
        import uvicorn

        from skysift.server.app import create_app
    from skysift.server.limits import Limits
    from skysift.server.listening import listen, url_of

    listener, access = listen(host, port, token, allow_host or ())
    with listener, setup.open() as detector, suppress(KeyboardInterrupt):
        app = create_app(detector, options, Limits(max_megabytes * 10**6, max_megapixels * 10**6, max_requests), access)
        say(f"serving on {url_of(listener)} with the {detector.description}; Ctrl+C stops it")
        config = uvicorn.Config(
            app,
            log_level="warning",
            lifespan="on",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        uvicorn.Server(config).run([listener])
