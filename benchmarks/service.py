"""`skysift serve` on loopback: its rate against `Detector.stream`'s, and its answers and memory over many requests."""

import argparse
import http.client
import itertools
import json
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from timer import machine, record, time_side_by_side

from skysift import Detector
from skysift.imagery.images import list_images

BAD_EVERY = 10


class Case(NamedTuple):
    body: bytes
    status: int
    answer: object = None
    query: str = ""


@contextmanager
def serving(model: str) -> Iterator[tuple[int, int]]:
    """The port and the process id."""
    command = [sys.executable, "-m", "skysift", "serve", "--port", "0", "--model", model, "--backend", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[0])
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
            yield port, server.pid
        finally:
            server.terminate()


def send(port: int, cases: list[Case], clients: int) -> list[tuple[int, bytes]]:
    """Each client keeps one connection, and sends its next request when it has an answer."""
    own = threading.local()

    def post(case: Case) -> tuple[int, bytes]:
        own.connection = getattr(own, "connection", None) or http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        own.connection.request("POST", f"/detect?{case.query}", case.body)
        reply = own.connection.getresponse()
        return reply.status, reply.read()

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(post, cases))


def is_right(case: Case, status: int, body: bytes) -> bool:
    answer = json.loads(body)
    return status == case.status and (answer == case.answer if status == 200 else bool(answer["detail"]))


def resident_megabytes(pid: int) -> int:
    return round(int(re.findall(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEG images")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--model", default="vhr10")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    bodies = [path.read_bytes() for path in list_images(options.folder)[: options.images]]
    with Detector(options.model, "cpu") as detector, serving(options.model) as (port, pid):
        good = [
            Case(body, 200, found.__geo_interface__)
            for body, found in zip(bodies, detector.stream(bodies), strict=True)
        ]
        contenders = {
            "stream": lambda: list(detector.stream(bodies)),
            "service": lambda: send(port, good, options.clients),
        }
        seconds = time_side_by_side(contenders, options.rounds)

        bad = [Case(b"", 400), Case(b"not an image", 400), Case(bodies[0][: len(bodies[0]) // 2], 400)]
        goods, bads = itertools.cycle(good), itertools.cycle([*bad, Case(bodies[0], 422, query="classes=none")])
        cases = [next(goods if number % BAD_EVERY else bads) for number in range(options.requests)]
        wrong, memory, step = 0, [], max(1, len(cases) // 10)
        for part in (cases[start : start + step] for start in range(0, len(cases), step)):
            replies = send(port, part, options.clients)
            wrong += sum(not is_right(case, *reply) for case, reply in zip(part, replies, strict=True))
            memory.append(resident_megabytes(pid))
    results = {"machine": machine(), "model": options.model, "images": len(bodies), "clients": options.clients}
    results["images_a_second"] = {name: round(len(bodies) / taken["median"], 1) for name, taken in seconds.items()}
    results["share_of_stream"] = round(seconds["stream"]["median"] / seconds["service"]["median"], 3)
    record(
        results | {"requests": len(cases), "wrong_answers": wrong, "megabytes_at_each_tenth": memory}, options.output
    )


if __name__ == "__main__":
    main()
