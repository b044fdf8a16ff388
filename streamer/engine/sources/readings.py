"""The sources that keepers read: their watermarks, and noticing that one stands still."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
from msgspec import Struct

from streamer.engine.partition import Partition
from streamer.fold.watermarks import REPLAYED_SECONDS
from streamer.kube.client import ApiError
from streamer.model.module import Module

log = structlog.get_logger()

_ANSWER_SECONDS = 2
# A commit, or a pause of the process, that takes longer than this is streamer's own trouble.
_INTERRUPTED_SECONDS = 2


class OpenReading:
    def __init__(
        self, partition: Partition, module: Module, name: str, patience: float, stalled: Callable[[], None]
    ) -> None:
        self._partition, self.module, self._id = partition, module, (module.name, name)
        self.patience, self.stalled = patience, stalled
        # The watermark, on the monotonic clock.
        self.read_to = -float("inf")
        # How long the watermark has stood still while we could read. None once `stalled` was called.
        self.still_seconds: float | None = 0.0

    def advance(self, age: float = 0.0) -> None:
        self._advance(age)

    def observe(self, type_: str, ref: str, data: Struct, *, age: float = 0.0, urgent: bool = True) -> None:
        at, now = self._advance(age)
        self._partition.dispatcher.observe(
            self.module, type_, ref, data, at, replayed=now - at > REPLAYED_SECONDS, urgent=urgent
        )

    def _advance(self, age: float) -> tuple[float, float]:
        partition, now = self._partition, time.monotonic()
        if (to := now - max(0.0, age)) > self.read_to:
            self.read_to, self.still_seconds = to, 0.0
        base = partition.time.base()
        if partition.processor.advance(self._id, base + self.read_to, base + now):
            partition.timers_fired()
        return base + self.read_to, base + now


class Readings:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._open: set[OpenReading] = set()
        self._opened = asyncio.Event()

    @contextmanager
    def open(
        self, module: Module, name: str, patience: float, stalled: Callable[[], None]
    ) -> Iterator[OpenReading]:
        reading = OpenReading(self._partition, module, name, patience, stalled)
        self._open.add(reading)
        self._opened.set()
        try:
            yield reading
        finally:
            self._open.remove(reading)
            self._partition.processor.watermarks.forget((module.name, name))

    def modules_behind(self, since: float) -> set[str]:
        """Those with a source that is still expected to be read up to that monotonic time."""
        return {
            each.module.name for each in self._open if each.read_to < since and each.still_seconds is not None
        }

    async def run(self) -> None:
        while True:
            if not self._open:
                self._opened.clear()
                await self._opened.wait()
            began, step = time.monotonic(), min([1, *(each.patience / 8 for each in self._open)])
            await asyncio.sleep(step)
            waited = (each for each in self._open if (each.still_seconds or 0) > each.patience / 2)
            if any(waited) and not await self._api_answers():
                continue
            elapsed, buffer = time.monotonic() - began, self._partition.buffer
            if max(elapsed - step, buffer.committing_seconds()) < _INTERRUPTED_SECONDS:
                self._count(elapsed)

    async def _api_answers(self) -> bool:
        """Logs come through the API server, and a dead connection to it shows only after a long timeout."""
        try:
            await self._partition.services.kube.request("GET", "/version", seconds=_ANSWER_SECONDS)
        except ApiError as error:
            return 0 < error.status < 500
        return True

    def _count(self, seconds: float) -> None:
        now = time.monotonic()
        for reading in list(self._open):
            if reading.still_seconds is None:
                continue
            reading.still_seconds += min(seconds, now - reading.read_to)
            if reading.still_seconds >= reading.patience:
                reading.still_seconds = None
                try:
                    reading.stalled()
                except Exception:
                    log.exception("a keeper failed to handle a stalled source", module=reading.module.name)
