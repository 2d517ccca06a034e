"""The address that the service listens on, and who may reach it there."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Iterable

from skysift.errors import OptionError
from skysift.server.access import Access


def listen(host: str, port: int, token: str | None, other_names: Iterable[str] = ()) -> tuple[socket.socket, Access]:
    """Opens the listening socket.

    Args:
        host: A name or address of this machine.
        port: 0 for any that is free.
        token: What clients must send as a bearer token.
        other_names: More names that clients know the service by, such as a proxy's.

    Raises:
        OptionError: The address cannot be used, or other machines could reach it and there is no token.
    """
    names = {name.lower() for name in other_names}
    try:
        # A name may have an address of each family, and clients of localhost try IPv4.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda entry: entry[0])
        is_shared = not ipaddress.ip_address(address[0]).is_loopback
        if (is_shared or names) and not token:
            exposure = f"--host {host}" if is_shared else "--allow-host"
            raise OptionError(f"{exposure} lets other machines in, so it needs a token: set SKYSIFT_TOKEN")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise OptionError(
            f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', None) or error}"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits 40 ms behind its headers
    names |= {host.lower(), socket.gethostname().lower()} if is_shared else {host.lower()}
    return listener, Access(token or None, frozenset(names), is_shared)


def url_of(listener: socket.socket) -> str:
    """Where this machine finds the service."""
    host, port = listener.getsockname()[:2]
    host = "localhost" if ipaddress.ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"
