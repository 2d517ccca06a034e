"""Who may use the service."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

PUBLIC_PATHS = ("/", "/health")
"""These need no token: the empty viewer, which asks for it, and the health check."""


@dataclass(frozen=True)
class Access:
    """The default admits only programs on this machine, and pages that the service itself gave out."""

    token: str | None = None
    host_names: frozenset[str] = frozenset()
    """In lower case, the names besides `localhost` by which clients reach the service."""
    any_address: bool = False
    """Whether clients may also reach it by an IP address other than loopback."""

    def refusal(self, path: str, headers: Mapping[str, str]) -> JSONResponse | None:
        """The answer to a request that is not admitted."""
        host = headers.get("host", "")
        if not self._knows(host):  # any web site can point a name of its own at this machine
            return _refusal(403, f"this service is not known as {host!r}: start it with --allow-host if it should be")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _refusal(403, "pages from other sites may not use this service")
        if self.token and path not in PUBLIC_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), self.token.encode()):
                return _refusal(401, "the token is missing or wrong", {"WWW-Authenticate": "Bearer"})
        return None

    def _knows(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name == "localhost" or name in self.host_names:
                return True
            return ipaddress.ip_address(name).is_loopback or self.any_address
        except ValueError:
            return False


class AccessMiddleware:
    """Answers a request that is not admitted before any of its body is read."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._access.refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)


def _refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": cause}, status, headers)
