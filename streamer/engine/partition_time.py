"""One partition's time: the process's clock, the steady time under it, and Kafka's clock beside it."""

import time
from collections.abc import Callable

import msgspec
import structlog
from msgspec import Struct

from streamer.clock import AGREE_SECONDS, Clock
from streamer.fold.processor import Processor

log = structlog.get_logger()

# After a slower commit it is not known well enough when the broker read its clock.
EXACT_SECONDS = 0.5


class _Stored(Struct, frozen=True):
    """One moment on our clock and on Kafka's. Kafka's then tells the next owner how much time has passed."""

    at: float
    broker_at: float
    offset: float


class PartitionTime:
    def __init__(
        self, clock: Clock, api_now: Callable[[], float], processor: Processor, stored: bytes | None
    ) -> None:
        self._clock, self._api_now, self._processor = clock, api_now, processor
        self._stored = msgspec.json.decode(stored, type=_Stored) if stored else None
        processor.set_clock_offset(self._stored.offset if self._stored else 0.0)
        # The clock's base as the processor knows it. None until `start`.
        self._base: float | None = None
        self._broker_base = clock.base
        self._broker_tells_time = False

    def base(self) -> float:
        """Our time minus the monotonic clock. If the clock has stepped, the processor learns of it first."""
        if (base := self._clock.base) != self._base and self._base is not None:
            self._processor.set_clock_offset(self._processor.clock_offset + base - self._base)
            self._base = base
        return base

    def now(self) -> float:
        return self.base() + time.monotonic()

    def of_broker(self, broker_at: float) -> float:
        """When Kafka's clock read that, on ours. It is never in the future."""
        return self.base() + min(time.monotonic(), broker_at - self._broker_base)

    def start(self, broker_at: float | None, began: float) -> None:
        """The first commit has ended. Steady time goes on from where the last owner left it."""
        self._read_broker(broker_at, began)
        self._base = self._clock.base
        if stored := self._stored:
            now = time.monotonic()
            step = self._base + now - (stored.at + max(0, self._broker_base + now - stored.broker_at))
            # Both readings of Kafka's clock are inexact, so a small difference is no step.
            if abs(step) > AGREE_SECONDS:
                self._processor.set_clock_offset(stored.offset + step)

    def committed(self, broker_at: float | None, began: float) -> None:
        """A commit that began at that monotonic time has ended. The broker may have told its clock."""
        if time.monotonic() - began < EXACT_SECONDS and (broker_at or not self._broker_tells_time):
            self._read_broker(broker_at, began)

    def _read_broker(self, broker_at: float | None, began: float) -> None:
        """A topic `events` that somebody else made may not tell the broker's time. Then the API's counts."""
        now, before = time.monotonic(), self._clock.base
        api_base = self._api_now() - now
        self._broker_tells_time = broker_at is not None
        self._broker_base = api_base if broker_at is None else broker_at - (began + now) / 2
        self._clock.check(self._broker_base, api_base)
        if abs(step := self._clock.base - before) > AGREE_SECONDS:
            log.warning("streamer's clock was set; no duration is affected", seconds=round(step, 1))

    def stored(self) -> bytes:
        self._stored = self._present()
        return msgspec.json.encode(self._stored)

    def is_stored(self) -> bool:
        """Whether neither clock has stepped since `stored`."""
        old, new = self._stored, self._present()
        if old is None or old.offset != new.offset:
            return False
        return abs((old.at - old.broker_at) - (new.at - new.broker_at)) < EXACT_SECONDS

    def _present(self) -> _Stored:
        base, now = self.base(), time.monotonic()
        return _Stored(round(base + now, 3), round(self._broker_base + now, 3), self._processor.clock_offset)
