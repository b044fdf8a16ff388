"""Measures how far one partition has got, by sending marks through `facts` and reading them back.

A heartbeat shows that the partition commits and reads. It needs no mark if nothing is left to read.
A question to the partition that holds the watches gives the watermark of the timers that name no source.
"""

import asyncio
import time
from contextlib import suppress
from functools import partial

from streamer.engine.health.freshness import FROZEN_SECONDS
from streamer.engine.health.heartbeat import Heartbeats
from streamer.engine.partition import Partition
from streamer.engine.sources.readings import Readings
from streamer.engine.sources.running_watches import RunningWatches
from streamer.errors import TransientError
from streamer.fold.facts import Pulse
from streamer.fold.watermarks import INPUTS, REPLAYED_SECONDS
from streamer.model import events
from streamer.pacing import Backoff
from streamer.topics.state import WATCHING_PARTITION
from streamer.topics.store import InputReader

# After a start or a stall, stored conditions wait this long at most for their sources.
CONFIRM_SECONDS = 10
_CONFIRMING = "its sources have not been read up to the present yet"
_REBUILDING = "its state is being rebuilt"
# The first release gives no answer, so during an upgrade a question is asked again.
_ANSWER_SECONDS = 5
_DEAF_SECONDS = 90
# Also at rest, or retention would empty `facts` past our stored offset, which would look like a loss.
_BEATS_PER_MARK = 60


class Progress:
    """Its times are on the monotonic clock."""

    def __init__(
        self,
        partition: Partition,
        heartbeats: Heartbeats,
        inputs: InputReader,
        readings: Readings,
        watches: RunningWatches | None,
    ) -> None:
        self._partition, self._heartbeats, self._inputs = partition, heartbeats, inputs
        self._readings, self._watches = readings, watches
        self._interval = partition.services.settings.general.heartbeat_seconds
        self._sent: dict[str, float] = {}
        self._answered_to = dict.fromkeys(partition.processor.modules, -float("inf"))
        self._beat_again, self._ask, self._answered = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._heard_at = time.monotonic()
        self._unconfirmed: set[str] = set()
        self._unconfirmed_since = 0.0
        # Whatever is read from `facts` now was sent after this time.
        self.facts_read_to = -float("inf")
        # The modules for which the last heartbeat that came back did not count.
        self._last_held: set[str] | None = None
        self._beat_under_way = False
        self._beats = 0

    def is_confirmed(self) -> bool:
        """Whether a heartbeat has counted for every module, or the time to wait for that is over."""
        return self._last_held is not None and not (self._last_held and self._confirming())

    def _confirming(self) -> bool:
        return time.monotonic() - self._unconfirmed_since < min(CONFIRM_SECONDS, self._heartbeats.limit / 3)

    def interrupted(self) -> None:
        """After a start or a stall, what is stored may be out of date."""
        self._unconfirmed = {module for module, _ in self._partition.processor.stores}
        self._unconfirmed_since = time.monotonic()
        held = self._held()
        self._heartbeats.hold(self._partition.number, held)
        if self._last_held is not None:
            self._last_held.update(held)
        self._beat_again.set()
        self._ask.set()

    def need_watermark(self) -> None:
        self._ask.set()

    def announce(self) -> None:
        """The heartbeat's public event. The broker's answer to it also tells Kafka's clock."""
        number = self._partition.number
        ref = events.HEARTBEAT_REF.format(partition=number)
        self._partition.collector.signal(events.HEARTBEAT, ref, {"partition": number}, number)

    async def send_heartbeats(self) -> None:
        due = 0.0
        while True:
            await self._partition.buffer.wait_for_capacity()
            self._beat_again.clear()
            now, held = time.monotonic(), self._held()
            if now - self._heard_at > max(_DEAF_SECONDS, 3 * self._interval):
                raise TransientError("our own heartbeats do not come back")
            # A module that is up to date again does not wait for the next regular heartbeat.
            recovered = not self._beat_under_way and (self._last_held or set()) - held.keys()
            if now >= due or recovered:
                await self._beat()
                # All partitions beat together, so that one write to the Lease serves them all.
                due = (now // self._interval + 1) * self._interval + 0.005
            wake_at = min(due, now + (0.1 if self._confirming() else 1)) if self._last_held else due
            with suppress(TimeoutError):
                async with asyncio.timeout(wake_at - time.monotonic()):
                    await self._beat_again.wait()
            if time.monotonic() - wake_at > FROZEN_SECONDS:
                self.interrupted()

    async def _beat(self) -> None:
        buffer, began = self._partition.buffer, time.monotonic()
        self._beats += 1
        may_skip = self._beats % _BEATS_PER_MARK and self._is_at_rest()
        if may_skip and await self._inputs.is_read_to_end() and self._is_at_rest():
            self._has_read_to(began)
            buffer.after_commit(partial(self._passed, began, {}))
        else:
            self._send(self._partition.number)
        self.announce()
        self._beat_under_way = True

    def _is_at_rest(self) -> bool:
        """Whether the last heartbeat counted for all, and no fact of our own is still on its way."""
        counted = self._last_held == set() and not self._beat_under_way
        return counted and not self._held() and self._partition.buffer.is_idle()

    def _has_read_to(self, at: float) -> None:
        self.facts_read_to, self._heard_at = max(self.facts_read_to, at), time.monotonic()

    async def ask_for_watermarks(self) -> None:
        partition, backoff = self._partition, Backoff(0.1, 5)
        while True:
            await self._ask.wait()
            backoff.reset()
            while self._lacks_watermark():
                self._answered.clear()
                asked_at = self._send(WATCHING_PARTITION, asker=partition.number)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        await self._answered.wait()
                # A module whose watch fails for long must not keep every partition busy.
                if min(self._answered_to.values(), default=asked_at) >= asked_at or self._unconfirmed:
                    backoff.reset()
                self._ask.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(backoff.next()):
                        await asyncio.sleep(0.05)
                        await self._ask.wait()
            self._ask.clear()

    def _lacks_watermark(self) -> bool:
        unanswered = self._confirming() and any(
            self._answered_to[name] < self._unconfirmed_since for name in self._unconfirmed
        )
        return unanswered or self._partition.processor.waits_for_inputs(self._partition.time.now())

    def _send(self, to: int, asker: int | None = None) -> float:
        token = self._partition.collector.new_id()
        sent_at = self._sent[token] = time.monotonic()
        self._partition.tell(to, Pulse(token, asker), "heartbeat")
        if len(self._sent) > 100:
            del self._sent[next(iter(self._sent))]
        return sent_at

    def take(self, pulse: Pulse) -> None:
        """A mark was read from `facts`."""
        partition = self._partition
        if pulse.asker is not None:
            if self._watches is None or not 0 <= pulse.asker < partition.topics.partitions:
                return
            watched = tuple(partition.processor.modules.keys() - self._watches.blind_modules().keys())
            asker, pulse = pulse.asker, Pulse(pulse.token, watched=watched)
            if asker != partition.number:
                partition.tell(asker, pulse, "watermark")
                return
        if (sent_at := self._sent.pop(pulse.token, None)) is None:
            return  # An earlier owner sent it.
        self._has_read_to(sent_at)
        if pulse.watched is None and partition.buffer.is_idle():
            self._passed(sent_at, self._held())
        elif pulse.watched is None:
            partition.buffer.after_commit(partial(self._passed, sent_at, self._held()))
            partition.buffer.commit_now()
        else:
            self._advance(pulse.watched, sent_at)

    def _passed(self, sent_at: float, held: dict[str, str]) -> None:
        held |= self._held()
        self._heartbeats.passed(self._partition.number, sent_at, held)
        self._last_held, self._beat_under_way = set(held), False
        if held:
            self._beat_again.set()

    def _advance(self, modules: tuple[str, ...], to: float) -> None:
        partition = self._partition
        base, now = partition.time.base(), time.monotonic()
        for name in self._answered_to.keys() & modules:
            self._answered_to[name] = to
            if partition.processor.advance((name, INPUTS), base + to, base + now):
                partition.timers_fired()
        partition.buffer.changed.set()
        self._answered.set()

    def _held(self) -> dict[str, str]:
        """The modules for which a heartbeat does not count now, each with the cause."""
        if self._unconfirmed:
            since = self._unconfirmed_since
            behind = self._readings.modules_behind(since - REPLAYED_SECONDS)
            behind |= {name for name, answered in self._answered_to.items() if answered < since}
            self._unconfirmed &= behind if self._confirming() else set()
        held = dict.fromkeys(self._partition.processor.rebuild.filling, _REBUILDING)
        held |= self._watches.blind_modules() if self._watches else {}
        return held | dict.fromkeys(self._unconfirmed, _CONFIRMING)
