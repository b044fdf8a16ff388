"""The real task on a real file, with a failure at each step of a commit. Nothing is lost or repeated."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from streamer.engine import task
from streamer.engine.collector import RecordCollector
from streamer.engine.health.heartbeat import Heartbeats
from streamer.engine.keeper_runner import KeeperRunner
from streamer.engine.stats import Stats
from streamer.engine.status.cache import StatusCache
from streamer.engine.status.queue import StatusQueue
from streamer.engine.supervisor import PartitionSupervisor
from streamer.fold.facts import FactCodec
from streamer.fold.processor import Processor
from streamer.keeper import Services
from streamer.model.events import Cause
from streamer.model.module import Context, Fact
from streamer.model.resources import Subject
from streamer.settings.load import Settings
from streamer.sqlite import tables, writer
from streamer.topics.errors import StoreUnavailable
from streamer.topics.formats import FORMAT
from streamer.topics.records import NewRecord
from tests.support.sensors import REF, SENSOR, Heard, Seen, Sensors
from tests.support.store_conformance import read_all, values

# Each runs, and then fails.
STEPS = {
    "the fold is drained": (Processor, "drain"),
    "the outputs are encoded": (RecordCollector, "outputs"),
    "the statuses are staged": (StatusQueue, "stage"),
    "the engine's rows are encoded": (RecordCollector, "own_rows"),
    "the first topic is written": (tables.Table, "append"),
    "the store has committed, and does not say so": (writer, "append"),
    "the keepers are started": (KeeperRunner, "apply"),
    "the statuses are queued": (StatusQueue, "apply"),
}


class Unwatched(Sensors):
    def watches(self):
        return []


async def supervisor_of(services, stats, modules):
    store = services.store
    await store.ensure_topics()
    shared = task.Shared(
        services,
        store.topics,
        modules,
        stats,
        store.membership(lambda _: None),
        StatusCache(services, modules),
        Heartbeats(services, stats, modules),
    )
    return PartitionSupervisor(shared, 0, lambda: None)


@pytest.mark.parametrize("step", STEPS)
async def test_a_failure_after_this_step_loses_and_repeats_nothing(step, tmp_path, monkeypatch):
    settings = Settings(flags={"store.path": tmp_path / "store.db", "watch_defaults": False})
    services, stats, modules = (
        Services(settings, Context(), SimpleNamespace(now=time.time)),
        Stats(),
        [Unwatched()],
    )
    store, codec, (owner, name) = services.store, FactCodec(modules), STEPS[step]
    real, failed_at = getattr(owner, name), []

    def failing(*arguments):
        result = real(*arguments)
        # Once for each fact, in the first commit that holds it.
        if stats.facts and sent[-1] not in failed_at and stats.facts > folded[0]:
            failed_at.append(sent[-1])
            raise StoreUnavailable("planted")
        return result

    monkeypatch.setattr(owner, name, failing)
    monkeypatch.setattr("streamer.pacing.Backoff.next", lambda self: 0.01)
    supervisor, sent, folded = await supervisor_of(services, stats, modules), [], [0]
    running = asyncio.create_task(supervisor.run())
    for body in (Seen(Subject.of(SENSOR)), Heard(), Seen(None)):
        folded[0] = stats.facts
        sent.append(body)
        value = codec.encode(Fact("sensors", REF, time.time(), Cause("/tests", str(len(sent))), body))
        async with store.writer() as other, asyncio.timeout(30):
            await other.append([NewRecord(store.topics.facts, b"", value, [FORMAT])])
            while stats.worker_restarts < len(sent) or len(
                await values(store, store.topics.transitions)
            ) < len(sent):
                await asyncio.sleep(0.005)
    await supervisor.stop(running, orderly=True)

    changes = [json.loads(value)["current"] for value in await values(store, store.topics.transitions)]
    assert [each and each["reason"] for each in changes] == ["New", "Heard", None]
    assert [bool(value) for value in await values(store, store.topics.conditions)] == [True, True, False]
    assert failed_at == sent
    await store.aclose()


async def test_each_commit_to_a_file_stores_the_offsets_since_the_size_cap_drops_what_was_read(tmp_path):
    flags = {"store.path": tmp_path / "store.db", "watch_defaults": False, "heartbeat_seconds": 0.02}
    services = Services(Settings(flags=flags), Context(), SimpleNamespace(now=time.time))
    store, stats = services.store, Stats()
    supervisor = await supervisor_of(services, stats, [Unwatched()])
    running = asyncio.create_task(supervisor.run())
    async with asyncio.timeout(30):
        while stats.transactions < 20:
            await asyncio.sleep(0.005)
    await supervisor.stop(running, orderly=True)

    keys = [record.key for record in await read_all(store, store.topics.state)]
    assert keys.count(b"e/offsets") == stats.transactions
    await store.aclose()
