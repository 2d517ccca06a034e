"""A loopback server of files, by ranges of bytes."""

import http.server
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf


@dataclass
class Served:
    address: str = ""
    asked: list = field(default_factory=list)
    """Each request's path and headers."""
    sent: int = 0
    drop_after: float = inf
    """Bytes in all, after which every connection is dropped in the middle of its reply."""


@contextmanager
def serving(folder):
    served = Served()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append((self.path, dict(self.headers)))
            path = folder / self.path.partition("?")[0].rpartition("/")[2]
            if not path.is_file():
                return self.send_error(404)
            content, wanted = path.read_bytes(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            part = content[int(wanted[1]) : int(wanted[2]) + 1] if wanted else content
            self.send_response(206 if wanted else 200)
            if wanted:
                self.send_header("Content-Range", f"bytes {wanted[1]}-{int(wanted[1]) + len(part) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(part)))
            self.send_header("Accept-Ranges", "bytes")
            self.end_headers()
            if self.command == "GET":
                served.sent += len(part)
                self.wfile.write(part[: len(part) // 2] if served.sent > served.drop_after else part)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        served.address = f"http://127.0.0.1:{listener.server_port}"
        try:
            yield served
        finally:
            listener.shutdown()
