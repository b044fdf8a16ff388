"""What every store must do. A test file derives a class from this, with a fixture `new_store`."""

import asyncio
import time

import pytest

from streamer.errors import TransientError
from streamer.topics.errors import MissingTopic
from streamer.topics.follow import follow
from streamer.topics.names import CONFIGS
from streamer.topics.records import NewRecord

HEADERS = (("first", b"\xff"), ("none", None), ("first", b"again"))


async def read_all(store, topic, **options):
    async with store.read(topic, **options) as reader:
        return [record async for records in reader.catch_up() for record in records]


async def values(store, topic):
    return [record.value for record in await read_all(store, topic)]


async def commit(transactions, *records):
    pending = transactions.records()
    for topic, value in records:
        pending.add(topic, 0, b"key", value, [])
    assert pending.size > 0
    await transactions.commit(pending)


class Conformance:
    async def test_topics_are_created_once_and_start_empty(self, new_store):
        store = new_store()
        assert await store.ensure_topics() == sorted(store.topics.configs)
        assert await store.ensure_topics() == []
        assert len(store.topics.configs) == len(CONFIGS)
        async with store.read(store.topics.events) as reader:
            assert await reader.beginnings() == await reader.ends() == await reader.offsets_at(0) == {0: 0}
            assert await reader.first_times() == {}
        assert (await store.retention(store.topics.transitions)) == (30 * 86400, False)
        with pytest.raises(MissingTopic, match="elsewhere"):
            await read_all(store, "elsewhere")

    async def test_records_come_back_whole_and_in_order(self, store):
        topic, large = store.topics.rejects, bytes(range(256)) * 12_000
        sent = [
            (b"k", b"v"),
            (None, b""),
            (b"k", None),
            (b"large", large),
            *((b"n", b"%d" % n) for n in range(500)),
        ]
        async with store.writer() as writer:
            await writer.append(NewRecord(topic, key, value, HEADERS) for key, value in sent)
        records = await read_all(store, topic, mode="search", most=7)
        assert [(record.key, record.value) for record in records] == sent
        assert {(each.topic, each.partition, tuple(each.headers)) for each in records} == {
            (topic, 0, HEADERS)
        }
        assert [record.offset for record in records] == sorted({record.offset for record in records})
        async with store.read(topic, most=7) as reader, store.offsets() as offsets:
            reader.seek({0: records[250].offset})
            batch = await reader.poll()
            assert [each.value for each in batch] == [value for _, value in sent[250:257]]
            assert await reader.positions() == {0: batch[-1].offset + 1}
            assert await offsets.ends(topic, [0]) == await reader.ends() == {0: records[-1].offset + 1}

    async def test_a_time_finds_the_first_record_written_then_or_later_though_times_go_back(self, store):
        topic, start = store.topics.transitions, int(time.time()) - 100
        now = [0]
        async with store.own(0, lambda: start + now[0]) as (transactions, _):
            for times in ((10, 20), (5, 30)):
                pending = transactions.records()
                for now[0] in times:
                    pending.add(topic, 0, b"key", b"%d" % now[0], [])
                await transactions.commit(pending)
        async with store.read(topic) as reader:
            assert (await reader.offsets_at(time.time() + 3600)) == await reader.ends()
            for at, expected in ((0, b"10"), (10, b"10"), (11, b"20")):
                reader.seek(await reader.offsets_at(start + at))
                assert (await reader.poll(30))[0].value == expected
            assert await reader.first_times() == {0: start + 10}

    async def test_a_transaction_shows_only_once_it_is_committed(self, store):
        topics = store.topics
        async with store.own(0, time.time) as (transactions, _):
            transactions.records().add(topics.state, 0, b"key", b"never", [])
            await commit(transactions, (topics.state, b"row"), (topics.conditions, b"condition"))
        assert (await values(store, topics.state), await values(store, topics.conditions)) == (
            [b"row"],
            [b"condition"],
        )

    async def test_a_new_owner_fences_the_last(self, store):
        topic = store.topics.state
        async with store.own(0, time.time) as (old, _):
            await commit(old, (topic, b"before"))
            async with store.own(0, time.time) as (new, _):
                with pytest.raises(TransientError):
                    await commit(old, (topic, b"zombie"))
                await commit(new, (topic, b"after"))
        assert await values(store, topic) == [b"before", b"after"]

    async def test_the_owner_reads_its_inputs_from_anyone(self, store, second_store):
        events, facts = store.topics.events, store.topics.facts
        async with store.own(0, time.time) as (transactions, inputs), second_store.writer() as writer:
            assert await inputs.bounds() == {events: (0, 0), facts: (0, 0)}
            inputs.seek({events: 0, facts: 0})
            await writer.append([NewRecord(events, None, b"report", partition=0)])
            await commit(transactions, (facts, b"fact"))
            read = {}
            async with asyncio.timeout(60):
                while len(read) < 2:
                    read |= await inputs.poll(10)
            assert {topic: [each.value for each in read[topic]] for topic in read} == {
                events: [b"report"],
                facts: [b"fact"],
            }
            assert abs(read[events][0].timestamp / 1000 - time.time()) < 120
            assert (await inputs.lag())[events] == inputs.blocked_for(events) == 0

    async def test_the_owner_can_tell_that_nothing_is_left_to_read(self, store):
        events, facts = store.topics.events, store.topics.facts
        async with store.own(0, time.time) as (transactions, inputs), asyncio.timeout(60):
            inputs.seek({events: 0, facts: 0})
            for topic in (events, facts):
                await commit(transactions, (topic, b"unread"))
                assert not await inputs.is_read_to_end()
                read = {}
                while not await inputs.is_read_to_end():
                    read |= await inputs.poll(10, 0.1)
                assert list(read) == [topic]

    async def test_rows_of_any_size_come_back_whole(self, store):
        rows = [(b"key", b"%d" % size * size) for size in (1, 400, 1500, 50_000)]
        async with store.own(0, lambda: 1_700_000_000.5) as (transactions, _):
            for row in rows:
                pending = transactions.records()
                for key, value in (row, (b"gone", None)):
                    pending.add(store.topics.state, 0, key, value, list(HEADERS))
                await transactions.commit(pending)
        records = await read_all(store, store.topics.state)
        assert [(each.key, each.value) for each in records] == [
            each for row in rows for each in (row, (b"gone", None))
        ]
        assert {(each.timestamp, tuple(each.headers)) for each in records} == {(1_700_000_000_500, HEADERS)}

    async def test_a_follower_hears_another_process(self, store, second_store):
        topic = store.topics.conditions
        batches = follow(second_store, topic, {0: 0})
        async with store.writer() as writer, asyncio.timeout(60):
            for value in (b"one", None):
                waiting = asyncio.ensure_future(anext(batches))
                await writer.append([NewRecord(topic, b"key", value)])
                while not (records := await waiting):
                    waiting = anext(batches)
                assert [record.value for record in records] == [value]
        await batches.aclose()

    async def test_a_follower_fails_at_an_offset_that_the_topic_lacks(self, store):
        with pytest.raises(TransientError):
            async for _ in follow(store, store.topics.conditions, {0: 1000}):
                pass

    async def test_the_only_replica_is_given_the_partition(self, store):
        given = asyncio.Queue()
        membership = store.membership(given.put_nowait)
        running = asyncio.create_task(membership.run())
        async with asyncio.timeout(60):
            while await given.get() != {0}:
                pass
        assert membership.joined
        assert await membership.committed(0) == {}
        await membership.commit(0, {})
        running.cancel()
        await asyncio.wait([running])

    @pytest.fixture
    async def store(self, new_store):
        store = new_store()
        await store.ensure_topics()
        return store

    @pytest.fixture
    def second_store(self, store, new_store):
        """The same topics, as another process has them."""
        return new_store()
