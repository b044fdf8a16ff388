"""One ownership of one partition, from the restore to the first failure.

Memory runs ahead of Kafka by the open transaction. Nothing outside is touched for a transaction until
it is committed, and after any failure the whole task is thrown away, so the two never drift apart.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import structlog

from streamer.engine.cleanup import hide_idle_modules
from streamer.engine.health.freshness import FROZEN_SECONDS
from streamer.engine.health.heartbeat import Heartbeats
from streamer.engine.health.progress import Progress
from streamer.engine.health.stalls import STALLS_ROW, StallRecorder
from streamer.engine.jobs import keep_running
from streamer.engine.keeper_runner import KeeperRunner
from streamer.engine.partition import Partition
from streamer.engine.partition_time import EXACT_SECONDS
from streamer.engine.rebuilder import Rebuilder
from streamer.engine.sources.readings import Readings
from streamer.engine.sources.topics import TopicSource
from streamer.engine.sources.watch_manager import WatchManager
from streamer.engine.stats import Stats
from streamer.engine.status.cache import StatusCache
from streamer.engine.status.queue import StatusQueue
from streamer.errors import TransientError
from streamer.fold.facts import HeldObjects, Pulse, RebuildAsked, RebuildStep
from streamer.fold.outputs import Outputs
from streamer.fold.processor import Processor
from streamer.keeper import Services
from streamer.model.module import Fact, Module
from streamer.model.reports import ReportCaps
from streamer.model.store import Store
from streamer.topics import state
from streamer.topics.names import Topics
from streamer.topics.state import WATCHING_PARTITION, Restored
from streamer.topics.store import InputReader, Membership, Transactions

log = structlog.get_logger()

CLUSTER_ROW, _OFFSETS_ROW, _CLOCK_ROW = "cluster", "offsets", "clock"
# A producer's first transaction is often too slow to read the broker's clock by.
_CLOCK_READINGS = 3
# While no module's state changes, the offsets and the clock are stored only after this many heartbeats.
_IDLE_HEARTBEATS = 6


@dataclass
class Shared:
    """What all of a replica's tasks use."""

    services: Services
    topics: Topics
    modules: list[Module]
    stats: Stats
    membership: Membership
    cache: StatusCache
    heartbeats: Heartbeats
    jobs: list[Callable[[int], Awaitable[None]]] = field(default_factory=list)
    # A topic was lost. The next task that starts asks for this rebuild.
    repair: RebuildAsked | None = None


class PartitionTask:
    def __init__(
        self, shared: Shared, number: int, transactions: Transactions, inputs: InputReader, restored: Restored
    ) -> None:
        services, heartbeats = shared.services, shared.heartbeats
        self._shared, self._own_rows = shared, restored.take(state.ENGINE)
        transactions.has_reached(shared.topics.state, number, restored.end)
        general = services.settings.general
        caps = ReportCaps(
            general.max_subject_report_bytes, general.max_report_bytes // shared.topics.partitions
        )
        processor = Processor(shared.modules, general.max_keys, report_caps=caps)
        processor.restore(restored.modules)
        self._partition = partition = Partition(
            number, services, shared.stats, processor, transactions, self._own_rows.get(_CLOCK_ROW)
        )
        self._rebuilder = Rebuilder(partition, self._own_rows)
        self._readings = Readings(partition)
        self._keepers = KeeperRunner(partition, self._readings, heartbeats, restored.take(state.KEEPER))
        self._statuses = StatusQueue(partition, shared.cache, heartbeats, restored.take(state.STATUS))
        self._watches: WatchManager | None = None
        self._stalls: StallRecorder | None = None
        if number == WATCHING_PARTITION:
            objects, positions = restored.take(state.OBJECT), restored.take(state.WATCH)
            self._watches = WatchManager(partition, heartbeats, objects, positions, self._rebuilder.take)
            self._stalls = StallRecorder(partition, heartbeats, self._own_rows.get(STALLS_ROW))
        self._progress = Progress(
            partition, heartbeats, inputs, self._readings, self._watches.running if self._watches else None
        )
        self._topic_source = TopicSource(partition, inputs, self._progress, self._engine_fact)
        self._module_rows = restored.modules
        self._committed_offsets: dict[str, int] = {}
        self._position_due, self._drops_read_inputs = 0.0, transactions.drops_read_inputs
        self._stopping = self._ready = False
        self.committed_at: float | None = None

    def why_not_ready(self) -> str | None:
        if self._watches and (kinds := self._watches.running.still_listing()):
            return f"still listing {', '.join(kinds)}"
        # Only at the start. Later, a replica that left the Service would be of use to nobody.
        number = self._partition.number
        self._ready = self._ready or (
            self._progress.is_confirmed() and self._shared.heartbeats.is_written(number)
        )
        return None if self._ready else f"partition {number}: its sources are not read up to the present yet"

    def stores_of(self, module: str) -> list[Store]:
        processor = self._partition.processor
        if module in processor.rebuild.filling:
            return []
        return [store for (name, _), store in processor.stores.items() if name == module]

    async def begin(self, group_offsets: dict[str, int]) -> None:
        partition, shared = self._partition, self._shared
        self._progress.interrupted()
        await self._learn_time()
        repair = shared.repair
        await self._seek(group_offsets, repair)
        context = shared.services.context
        cluster = {"name": context.cluster, "uid": context.cluster_uid}
        partition.buffer.rows[state.ENGINE + CLUSTER_ROW] = msgspec.json.encode(cluster)
        hide_idle_modules(partition, self._statuses, self._module_rows, self._own_rows)
        self._module_rows = {}
        partition.processor.resume(partition.time.now(), partition.cause("resume"))
        await self._commit()
        self._progress.interrupted()
        if shared.repair is repair:
            shared.repair = None

    async def _learn_time(self) -> None:
        """Nothing is folded before Kafka's clock has told how long the partition had no owner."""
        buffer, rows = self._partition.buffer, self._partition.buffer.rows
        for _ in range(_CLOCK_READINGS):
            began = time.monotonic()
            self._progress.announce()
            broker_at, _actions = await buffer.commit()
            if time.monotonic() - began < EXACT_SECONDS:
                break
        buffer.rows = rows
        self._partition.time.start(broker_at, began)

    async def _seek(self, group_offsets: dict[str, int], repair: RebuildAsked | None) -> None:
        partition, topics = self._partition, self._shared.topics
        offsets = group_offsets
        if stored := self._own_rows.get(_OFFSETS_ROW):
            offsets = dict(zip((topics.events, topics.facts), msgspec.json.decode(stored), strict=True))
        elif group_offsets:
            log.warning("the stored state is lost; healing from a fresh list", partition=partition.number)
            repair = repair or RebuildAsked()
        lost = await self._topic_source.seek(offsets, state_lost=not stored and repair is not None)
        if asked := lost.merged(repair) if lost else repair:
            # Through `facts`, since another producer's open transaction can block `events`.
            partition.tell(WATCHING_PARTITION, asked, "rebuild")

    async def run(self) -> None:
        """Follows `begin`, and returns only after `stop`."""
        try:
            async with asyncio.TaskGroup() as tasks:
                work = [
                    self._topic_source.run(),
                    self._progress.send_heartbeats(),
                    self._progress.ask_for_watermarks(),
                    self._readings.run(),
                    self._statuses.run(),
                    self._rebuilder.sweep_when_due(),
                    self._housekeeping(),
                    *([self._watches.run()] if self._watches else []),
                    *(keep_running(job, self._partition.number) for job in self._shared.jobs),
                ]
                running = [tasks.create_task(each) for each in work]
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
        self._partition.buffer.commit_now()

    async def _until_due(self) -> None:
        """Fires timers until the open transaction must be committed."""
        partition, loop = self._partition, asyncio.get_running_loop()
        buffer, processor = partition.buffer, partition.processor
        while True:
            now = partition.time.now()
            if (timer := processor.next_due()) is not None and timer <= now:
                if processor.fire(now):
                    partition.timers_fired()
                if processor.waits_for_inputs(now):
                    self._progress.need_watermark()
                timer = processor.next_due()
            waits = [] if timer is None else [timer - now]
            if buffer.deadline is not None:
                waits.append(buffer.deadline - time.monotonic())
                if waits[-1] <= 0:
                    return
            buffer.changed.clear()
            alarm = loop.call_later(max(0.001, min(waits, default=60)), buffer.changed.set)
            try:
                await buffer.changed.wait()
            finally:
                alarm.cancel()

    async def _commit(self) -> None:
        partition = self._partition
        # 1. Everything that the fold has produced joins the transaction.
        out, offsets = partition.processor.drain(), dict(self._topic_source.offsets)
        partition.collector.outputs(out)
        for fact, cause in out.rejected:
            partition.rejects.fact(fact, cause)
        self._statuses.stage(out.shown)
        self._rebuilder.stage()
        if out.state or self._must_store_position():
            self._store_position(offsets)
        partition.collector.own_rows()
        # 2. Kafka takes all of it or none.
        began = time.monotonic()
        broker_at, actions = await partition.buffer.commit()
        self.committed_at, self._committed_offsets = began, offsets
        partition.time.committed(broker_at, began)
        if time.monotonic() - began > FROZEN_SECONDS:
            self._progress.interrupted()
        # 3. Only now does anything outside change.
        self._keepers.apply(out.intents)
        if self._watches:
            self._watches.apply(out.intents)
        self._statuses.apply(out, began)
        self._topic_source.expect(out.reports_due)
        for action in actions:
            action()
        self._count(out)

    def _must_store_position(self) -> bool:
        partition = self._partition
        return (
            self._topic_source.must_store
            or self._drops_read_inputs
            or not partition.buffer.records.size  # An empty transaction would not meet a fence.
            or not partition.time.is_stored()
            or time.monotonic() >= self._position_due
            or self._stopping
        )

    def _store_position(self, offsets: dict[str, int]) -> None:
        partition, topics = self._partition, self._shared.topics
        rows, interval = partition.buffer.rows, partition.services.settings.general.heartbeat_seconds
        rows[state.ENGINE + _OFFSETS_ROW] = msgspec.json.encode(
            [offsets[topics.events], offsets[topics.facts]]
        )
        rows[state.ENGINE + _CLOCK_ROW] = partition.time.stored()
        self._topic_source.must_store = False
        self._position_due = time.monotonic() + (_IDLE_HEARTBEATS - 0.5) * interval

    def _count(self, out: Outputs) -> None:
        stats = self._shared.stats
        stats.transactions += 1
        stats.transitions += len(out.transitions)
        stats.evictions += out.evictions
        summaries = self._partition.processor.conditions.summary_types
        for timed in out.transitions:
            change = timed.transition
            condition = change.current or change.previous
            if change.node is None and condition and condition.type in summaries and not condition.profile:
                what = "removed" if change.current is None else "changed" if change.previous else "added"
                said = {"status": condition.status, "reason": condition.reason, "message": condition.message}
                log.info(f"{condition.type} {what}", **{"subject": timed.ref} | (timed.details or {}) | said)

    def _engine_fact(self, fact: Fact) -> None:
        match body := fact.body:
            case Pulse():
                self._progress.take(body)
            case RebuildStep():
                self._rebuilder.take(body)
            case RebuildAsked() if self._watches:
                self._watches.ask_rebuild(body)
            case HeldObjects() if self._watches:
                self._watches.running.delete_unlisted(body)
            case _:
                self._partition.rejects.fact(fact, "the engine takes no such fact in this partition")

    async def _housekeeping(self) -> None:
        partition, heartbeats = self._partition, self._shared.heartbeats
        interval = partition.services.settings.general.heartbeat_seconds
        while True:
            await self._topic_source.check(heartbeats.limit)
            await self._share_offsets()
            due = time.monotonic() + interval
            while (left := due - time.monotonic()) > 0:
                # The end of a stall is recorded at once, and otherwise once a heartbeat is enough.
                waiting = self._stalls is not None and self._stalls.check()
                await asyncio.sleep(min(left, 0.5) if waiting else left)

    async def _share_offsets(self) -> None:
        with suppress(TransientError, TimeoutError):
            async with asyncio.timeout(1):
                await self._shared.membership.commit(self._partition.number, self._committed_offsets)
