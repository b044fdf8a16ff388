"""The typed operations on the real broker."""

import asyncio
import time

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from streamer.errors import StreamerError
from streamer.kafka.admin import open_admin
from streamer.kafka.aiokafka_patches import high_watermarks
from streamer.kafka.errors import KafkaUnreachable
from streamer.kafka.inputs import read_inputs
from streamer.kafka.offsets import OpenTransaction, blocking_transactions
from streamer.kafka.reader import ONCE, read_topic
from streamer.kafka.store import KafkaStore
from streamer.kafka.topics import ensure_topics
from streamer.kafka.transaction import transactions
from streamer.kafka.writer import open_writer
from streamer.settings.groups import Kafka
from streamer.topics import names
from streamer.topics.errors import MissingTopic, TopicReplaced
from streamer.topics.formats import ROUTED
from streamer.topics.records import NewRecord
from tests import harness


@pytest.fixture
def topics(stack):
    with harness.Topics(stack.bootstrap, f"{harness.unique('log')}.") as topics:
        yield topics
        topics.delete()


@pytest.fixture
def settings(topics):
    return Kafka(bootstrap=topics.bootstrap, prefix=topics.prefix, partitions=1)


async def read_all(settings, topic):
    async with read_topic(settings, topic, **ONCE) as reader:
        return [record async for records in reader.catch_up() for record in records]


async def commit(log, topic):
    records = log.records()
    records.add(topic, 0, b"key", b"value", [])
    return await log.commit(records)


async def test_a_commit_stamps_by_our_clock_returns_the_brokers_and_is_fenced(settings):
    await ensure_topics(settings)
    topics = names.Topics(settings)
    async with transactions(settings, topics.transactional_id(0), lambda: 1_000_000.25) as log:
        assert await commit(log, topics.facts) is None
        appended_at = await commit(log, topics.events)
        async with transactions(settings, topics.transactional_id(0)):
            with pytest.raises(KafkaUnreachable, match="ProducerFenced"):
                await commit(log, topics.facts)
    assert [record.timestamp for record in await read_all(settings, topics.facts)] == [1_000_000_250]
    assert [record.timestamp / 1000 for record in await read_all(settings, topics.events)] == [appended_at]


async def test_a_strangers_open_transaction_is_found_and_no_reader_waits_for_it(settings):
    await ensure_topics(settings)
    events, facts = names.Topics(settings).events, names.Topics(settings).facts
    stranger = AIOKafkaProducer(bootstrap_servers=settings.bootstrap, transactional_id=settings.prefix)
    async with stranger, open_writer(settings) as writer:
        await writer.append([NewRecord(events, b"k", b"before")])
        assert await blocking_transactions(settings, events) == []
        await stranger.begin_transaction()
        opened = await stranger.send_and_wait(events, b"aborted")
        await writer.append([NewRecord(events, b"k", b"behind"), NewRecord(facts, b"k", b"fact")])

        assert await blocking_transactions(settings, events) == [
            OpenTransaction(0, 1, 2, opened.timestamp / 1000)
        ]
        assert [record.value for record in await read_all(settings, events)] == [b"before"]
        async with read_topic(settings, events, **ONCE) as reader:
            assert await reader.offsets_at(opened.timestamp / 1000 + 0.001) == {0: 1}

        async with read_inputs(settings, (events, facts), 0) as inputs:
            inputs.seek({events: 0, facts: 0})
            values = set()
            while values != {b"before", b"fact"}:
                values |= {record.value for records in (await inputs.poll(10)).values() for record in records}
            assert (await inputs.lag(), inputs.blocked_for(facts)) == ({events: 0, facts: 0}, 0)
            while not inputs.blocked_for(events):
                await writer.append([NewRecord(facts, b"k", b"ends the idle fetch")])
                assert (await inputs.poll(10, 30)).keys() == {facts}
            # All that can be read has been, but a record waits behind the open transaction.
            assert not await inputs.is_read_to_end()
            # Only a fetch adds to it.
            assert inputs.blocked_for(events) == inputs.blocked_for(events)

            await stranger.abort_transaction()
            assert [record.value for record in (await inputs.poll(10, 30))[events]] == [b"behind"]
            assert inputs.blocked_for(events) == 0


async def test_a_slow_first_answer_about_the_ends_is_not_broken_off(settings, monkeypatch):
    await ensure_topics(settings)
    events, connected, asked = names.Topics(settings).events, asyncio.Event(), []

    async def slow_to_connect(*arguments):
        asked.append(arguments)
        await connected.wait()
        return await high_watermarks(*arguments)

    monkeypatch.setattr("streamer.kafka.inputs.high_watermarks", slow_to_connect)
    async with read_inputs(settings, [events], 0) as inputs, asyncio.timeout(60):
        inputs.seek({events: 0})
        assert (await inputs.is_read_to_end(), await inputs.is_read_to_end(), len(asked)) == (False, False, 1)
        connected.set()
        while not await inputs.is_read_to_end():
            await inputs.poll(1, 0.1)


async def test_an_owner_steps_over_its_own_routed_batches_and_over_nothing_else(settings):
    await ensure_topics(settings)
    store = KafkaStore(settings)
    events, seen = store.topics.events, []
    async with store.own(0, time.time) as (log, inputs), open_writer(settings) as stranger:

        async def ours(*values):
            records = log.records()
            for value in values:
                records.add(events, 0, b"key", value, [] if value == b"signal" else [ROUTED])
            await log.commit(records)

        await ours(b"routed", b"routed too")
        await stranger.append([NewRecord(events, b"key", b"a copy", [ROUTED])])
        await ours(b"beside a signal", b"signal")
        await ours(b"routed")
        await stranger.append([NewRecord(events, b"key", b"last")])
        inputs.seek({events: 0, store.topics.facts: 0})
        while b"last" not in seen:
            seen += [record.value for record in (await inputs.poll(1, 30))[events]]
    assert seen == [b"a copy", b"beside a signal", b"signal", b"last"]
    assert len(await read_all(settings, events)) == 7


async def test_a_deleted_topic_is_an_error_where_aiokafka_is_silent(settings, topics):
    name = f"{settings.prefix}gone"
    await asyncio.to_thread(topics.create, "gone")
    unpatched = AIOKafkaConsumer(bootstrap_servers=settings.bootstrap, fetch_max_wait_ms=20)
    async with unpatched, read_topic(settings, name, **ONCE) as reader:
        unpatched.assign([TopicPartition(name, 0)])
        await unpatched.position(TopicPartition(name, 0))
        batches = reader.follow(0.5, 20)
        assert await anext(batches) == []
        await asyncio.to_thread(topics.delete, "gone")
        with pytest.raises(TopicReplaced, match=name):
            async for _ in batches:
                pass
        # Once this raises, the patch `on_deletion` can go.
        assert await unpatched.getmany(timeout_ms=200) == {}
    with pytest.raises(MissingTopic):
        async with open_writer(settings) as writer:
            await writer.append([NewRecord(name, b"k", b"v")])


async def test_a_refused_tuning_is_left_to_the_broker_and_a_refused_need_is_named(settings, monkeypatch):
    monkeypatch.setitem(names.CONFIGS, "state", names.CONFIGS["state"] | {"segment.bytes": "1"})
    monkeypatch.setitem(names.CONFIGS, "transitions", names.CONFIGS["transitions"] | {"retention.ms": "-2"})
    with pytest.raises(StreamerError, match="cannot create topics with 2 replicas"):
        await ensure_topics(settings.model_copy(update={"replication": 2}))
    with pytest.raises(StreamerError, match="cannot create the topic") as refused:
        await ensure_topics(settings)
    assert refused.value.fix.endswith("with 1 partitions and cleanup.policy=delete, retention.ms=-2")
    async with open_admin(settings) as admin:
        (config,) = (await admin.configs([f"{settings.prefix}state"])).values()
    assert [config[name] for name in ("cleanup.policy", "segment.bytes", "segment.ms")] == [
        "compact",
        str(1 << 30),
        "86400000",
    ]
