"""Keeping a scheduler's workers busy, with a bounded number of tasks however many jobs there are."""

from __future__ import annotations

import logging
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Client, Future, KilledWorker

from skysift.errors import BackendError, OptionError, SkysiftError
from skysift.jobs.cluster.worker import attempt

Plan = Generator[list[partial[Any]], list[Any], Any]
"""Yields tasks that can run side by side, and is sent their results or thrown an error of theirs."""
_RECOUNT_SECONDS = 2


@dataclass(eq=False)
class _Step:
    plan: Plan
    futures: list[Future]
    done: int = 0


class Session:
    def __init__(self, client: Client, note: Callable[[str], None]) -> None:
        self._client, self._note = client, note
        self.waiting: deque[Plan] = deque()
        """Those not yet started. A plan may add more."""
        self._steps: set[_Step] = set()
        self._events: queue.SimpleQueue[_Step] = queue.SimpleQueue()  # one for each task that has ended
        self.slots, self._counted = 1, -float("inf")
        """How many tasks the workers run at once."""
        self._has_workers = True

    @property
    def partly_done(self) -> float:
        """The sum over the steps under way of the share of their tasks that have ended."""
        return sum(step.done / (len(step.futures) + 1) for step in self._steps)

    def results(self, tick: Callable[[], None] = lambda: None) -> Iterator[Any]:
        """What each plan returns, as they end."""
        while self.waiting or self._steps:
            if self.waiting and sum(len(step.futures) - step.done for step in self._steps) < 2 * self.slots:
                yield from self._advance(self.waiting.popleft(), None)
            elif (step := self._next_event()) and step.done == len(step.futures):
                self._steps.remove(step)
                yield from self._advance(step.plan, step.futures)
            tick()

    def count_slots(self) -> None:
        """Workers come and go. With none, tasks wait for one, as a cluster that grows on demand needs."""
        with _one_line():
            threads = sum(self._client.nthreads().values())
        if self._has_workers and not threads:
            self._note("the scheduler has no workers: waiting for one")
        self.slots, self._has_workers, self._counted = max(threads, 1), bool(threads), time.monotonic()

    def _next_event(self) -> _Step | None:
        if time.monotonic() - self._counted > _RECOUNT_SECONDS:
            self.count_slots()
        with suppress(queue.Empty):
            step = self._events.get(timeout=_RECOUNT_SECONDS)
            step.done += 1
            return step
        return None

    def _advance(self, plan: Plan, futures: list[Future] | None) -> Iterator[Any]:
        try:
            tasks = next(plan) if futures is None else self._resume(plan, futures)
            while not tasks:
                tasks = plan.send([])
        except StopIteration as end:
            yield end.value
            return
        step = _Step(plan, list(map(self._submit, tasks)))
        self._steps.add(step)
        for future in step.futures:
            future.add_done_callback(lambda _: self._events.put(step))

    def _submit(self, task: partial[Any]) -> Future:
        """Dask would search arguments for its own objects, so they travel inside the function."""
        with _one_line():
            return self._client.submit(partial(attempt, task), key=f"{task.func.__name__}-{uuid.uuid4().hex}")

    def _resume(self, plan: Plan, futures: list[Future]) -> list[partial[Any]]:
        try:
            with _one_line():
                results = self._client.gather(futures)
        except KilledWorker as error:
            return plan.throw(error)
        finally:
            for future in futures:  # now, and not at the next garbage collection
                future.release()
        errors = [result for result in results if isinstance(result, SkysiftError)]
        return plan.throw(errors[0]) if errors else plan.send(results)


@contextmanager
def connect(address: str, note: Callable[[str], None]) -> Iterator[Session]:
    if not address.strip():  # Dask would start a cluster of its own
        raise OptionError("--scheduler needs an address, such as tcp://127.0.0.1:8786")
    logger = logging.getLogger("distributed.client")  # it prints a traceback beside each error that it raises
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with _one_line(f"cannot connect to the scheduler at {address}"):
            client = Client(address, set_as_default=False)
        try:
            yield Session(client, note)
        finally:
            client.close()
    finally:
        logger.disabled = was_disabled


@contextmanager
def _one_line(what: str = "the cluster failed") -> Iterator[None]:
    """Dask raises whatever a worker, the scheduler or a connection did."""
    try:
        yield
    except KilledWorker:
        raise
    except Exception as error:
        raise BackendError(f"{what}: {type(error).__name__}: {error}") from error
