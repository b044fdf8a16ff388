"""One ownership of one partition, from the restore to the first failure.

Memory runs ahead of Kafka by the open batch. Nothing outside is touched for a batch until it is
committed, and after any failure the whole session is thrown away, so the two never drift apart.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog

from streamer.adapters.keeper import Services
from streamer.engine.batch import Batch
from streamer.engine.heartbeat import Heartbeats
from streamer.engine.intake import Intake
from streamer.engine.keepers import Keepers
from streamer.engine.leftovers import hide_idle_modules, sweep_conditions
from streamer.engine.stats import Stats
from streamer.engine.status.keeper import StatusKeeper
from streamer.engine.status.mirror import Mirror
from streamer.engine.watches import Watches
from streamer.engine.writer import Writer, encode
from streamer.kafka import state
from streamer.kafka.membership import Membership, NotOwner
from streamer.kafka.outbox import Transactions
from streamer.kafka.state import WATCHING_PARTITION, Restored
from streamer.kafka.topics import Topics
from streamer.kafka.workarounds import without_stray_cancel
from streamer.kube.pacing import Backoff
from streamer.model import events
from streamer.model.events import Cause
from streamer.model.facts import Pulse, RebuildAsked
from streamer.model.module import Fact, Module
from streamer.model.outputs import Outputs
from streamer.model.pipeline import Pipeline

log = structlog.get_logger()

_OFFSETS_ROW, _REBUILDING_ROW, CLUSTER_ROW = "offsets", "rebuilding", "cluster"
_DEAF_SECONDS = 90


@dataclass
class Shared:
    """What all of a process's workers use."""

    services: Services
    topics: Topics
    modules: list[Module]
    stats: Stats
    membership: Membership
    mirror: Mirror
    heartbeats: Heartbeats
    jobs: list[Callable[[int], Awaitable[None]]]


class Session:
    def __init__(
        self, shared: Shared, partition: int, producer: Any, consumer: Any, restored: Restored
    ) -> None:
        services, topics = shared.services, shared.topics
        self._shared, self._partition = shared, partition
        self._transactions = Transactions(producer)
        self._transactions.has_reached(topics.state, partition, restored.end)
        self._batch = Batch(self._transactions, services.settings.kafka.linger_seconds)
        self._pipeline = Pipeline(shared.modules, services.settings.general.max_keys)
        self._pipeline.restore(restored.modules)
        self._writer = Writer(partition, topics, services.context, self._pipeline, self._batch, shared.stats)
        self._own_rows = restored.take(state.ENGINE)
        self._pipeline.rebuilding = _REBUILDING_ROW in self._own_rows
        self._intake = Intake(consumer, self._writer, self._engine_fact)
        self._keepers = Keepers(services, self._writer, restored.take(state.KEEPER))
        self._statuses = StatusKeeper(
            services, self._writer, shared.mirror, shared.heartbeats, restored.take(state.STATUS)
        )
        hide_idle_modules(self._writer, self._statuses, restored.modules, self._own_rows)
        self.watches: Watches | None = None
        if partition == WATCHING_PARTITION:
            objects, positions = restored.take(state.OBJECT), restored.take(state.WATCH)
            self.watches = Watches(services, self._writer, objects, positions, self._own_rows)
        self._was_rebuilding = self._pipeline.rebuilding
        self._rebuilt = asyncio.Event()
        self._committed_offsets: dict[str, int] = {}
        self._stopping = False
        self.committed_at: float | None = None

    async def run(self) -> None:
        """Follows `begin`, and returns only after `stop`."""
        try:
            async with asyncio.TaskGroup() as tasks:
                sources = [
                    self._intake.run(),
                    self._beat(),
                    self._statuses.run(),
                    self._sweep_after_rebuilds(),
                ]
                sources += [self.watches.run()] if self.watches else []
                sources += [self._keep_running(job) for job in self._shared.jobs]
                running = [tasks.create_task(without_stray_cancel(source)) for source in sources]
                while not self._stopping:
                    await self._until_due()
                    await self._commit()
                for task in running:
                    task.cancel()
            await self._keepers.close()
            await self._commit()
            await self._share_offsets()
        finally:
            await self._keepers.close()

    def stop(self) -> None:
        self._stopping = True
        self._batch.hurry()

    def ask_rebuild(self, asked: RebuildAsked) -> None:
        self._writer.signal(events.REBUILD, events.REBUILD_REF, asked, WATCHING_PARTITION)

    async def begin(self, group_offsets: dict[str, int], heal: RebuildAsked | None) -> None:
        topics, context = self._shared.topics, self._shared.services.context
        if stored := self._own_rows.get(_OFFSETS_ROW):
            offsets = dict(zip((topics.events, topics.facts), msgspec.json.decode(stored), strict=True))
        else:
            offsets = group_offsets
            if group_offsets:
                log.warning("the stored state is lost; healing from a fresh list", partition=self._partition)
                heal = heal or RebuildAsked()
        state_lost = not stored and heal is not None
        for asked in filter(None, (heal, await self._intake.seek(offsets, state_lost=state_lost))):
            self.ask_rebuild(asked)
        self._batch.rows[state.ENGINE + CLUSTER_ROW] = encode(
            {"name": context.cluster, "uid": context.cluster_uid}
        )
        self._pipeline.resume(time.time(), Cause(context.source, f"resume/{self._writer.new_id()}"))
        # Deadlines that passed while nobody owned this scope count before anything is shown.
        self._pipeline.fire(time.time(), limit=100_000)
        await self._commit()

    async def _until_due(self) -> None:
        batch, loop = self._batch, asyncio.get_running_loop()
        while True:
            timer = self._pipeline.next_due()
            if timer is not None and timer <= (now := time.time()):
                self._pipeline.fire(now)
                batch.hurry()
            waits = [] if timer is None else [timer - time.time()]
            if batch.deadline is not None:
                waits.append(batch.deadline - time.monotonic())
                if waits[-1] <= 0:
                    return
            batch.changed.clear()
            alarm = loop.call_later(max(0.001, min(waits, default=60)), batch.changed.set)
            try:
                await batch.changed.wait()
            finally:
                alarm.cancel()

    async def _commit(self) -> None:
        topics, batch = self._shared.topics, self._batch
        out, offsets = self._pipeline.drain(), dict(self._intake.offsets)
        self._writer.outputs(out)
        self._statuses.stage(out.shown)
        if self._pipeline.rebuilding != self._was_rebuilding:
            batch.rows[state.ENGINE + _REBUILDING_ROW] = b"true" if self._pipeline.rebuilding else None
        if self._pipeline.take_rebuilt():
            batch.after_commit(self._rebuilt.set)
        self._was_rebuilding = self._pipeline.rebuilding
        # Written every time, so that no transaction is empty and each one would meet a fence.
        batch.rows[state.ENGINE + _OFFSETS_ROW] = encode([offsets[topics.events], offsets[topics.facts]])
        self._writer.own_rows()
        outbox, actions = batch.close()
        began = time.monotonic()
        await self._transactions.commit(outbox)
        self.committed_at, self._committed_offsets = began, offsets
        self._keepers.apply(out.intents)
        self._statuses.apply(out, began)
        for action in actions:
            action()
        self._count(out)

    def _count(self, out: Outputs) -> None:
        stats = self._shared.stats
        stats.transactions += 1
        stats.transitions += len(out.transitions)
        stats.evictions += out.evictions
        summaries = self._pipeline.ledger.summary_types
        for timed in out.transitions:
            change = timed.transition
            condition = change.current or change.previous
            if change.node is None and condition and condition.type in summaries and not condition.profile:
                what = "removed" if change.current is None else "changed" if change.previous else "added"
                said = {"status": condition.status, "reason": condition.reason, "message": condition.message}
                log.info(f"{condition.type} {what}", **{"subject": timed.ref} | (timed.details or {}) | said)

    def _engine_fact(self, fact: Fact) -> None:
        if isinstance(fact.body, Pulse):
            # Conditions are not fresh while they are not rendered, or their objects are out of sight.
            interval = self._shared.services.settings.general.heartbeat_seconds
            if not self._pipeline.rebuilding and not (self.watches and self.watches.blind(interval)):
                self._batch.after_commit(lambda: self._shared.heartbeats.passed(self._partition, fact.at))
        elif isinstance(fact.body, RebuildAsked):
            if self.watches:
                self.watches.ask_rebuild(fact.body)
        else:
            self._writer.fold(fact)
        self._batch.hurry()

    async def _beat(self) -> None:
        interval = self._shared.services.settings.general.heartbeat_seconds
        if self.watches:
            await self.watches.catch_up(interval)
        while True:
            await self._batch.room()
            ref, data = f"streamer//heartbeat-{self._partition}", {"partition": self._partition}
            self._writer.signal(events.HEARTBEAT, ref, data, self._partition)
            # All partitions beat together, so that one write to the Lease serves them all.
            await asyncio.sleep(interval - (time.time() + interval / 100) % interval + interval / 100)
            if time.monotonic() - self._intake.read_at > max(_DEAF_SECONDS, 3 * interval):
                raise TimeoutError("our own heartbeats do not come back")
            for name, lag in (await self._intake.lag()).items():
                self._shared.stats.lag[name, self._partition] = lag
            await self._share_offsets()

    async def _share_offsets(self) -> None:
        with suppress(NotOwner, TimeoutError):
            async with asyncio.timeout(1):
                await self._shared.membership.commit(self._partition, self._committed_offsets)

    async def _sweep_after_rebuilds(self) -> None:
        while True:
            await self._rebuilt.wait()
            self._rebuilt.clear()
            await sweep_conditions(self._shared.services.settings.kafka, self._writer)

    async def _keep_running(self, job: Callable[[int], Awaitable[None]]) -> None:
        backoff = Backoff(0.5, 10)
        while True:
            try:
                await job(self._partition)
                return
            except Exception as error:
                log.warning(
                    "a partition's job failed; trying again", partition=self._partition, cause=repr(error)
                )
            await backoff.wait()
