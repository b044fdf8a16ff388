"""Each test shows a fault in the unpatched aiokafka, and then that our patch cures it.

When the first half fails after an upgrade, the library no longer needs that patch.
"""

import asyncio
import importlib.util
import inspect
import random
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

import pytest
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, codec, conn, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer import fetcher
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from streamer.kafka import aiokafka_patches as patches
from streamer.kafka import clients, hedging
from streamer.kafka.login import connection
from streamer.kafka.transaction import Transactions
from streamer.settings.groups import Kafka
from streamer.topics.errors import StoreUnavailable
from streamer.topics.records import UnreadableRecord
from tests.support.fake_brokers import API_VERSIONS, FETCH, PRODUCE, fake_brokers

# The unpatched library waits for its request timeout, which is 40 s.
STALL_SECONDS = 0.1


def unpatched(module):
    """A second copy of one of aiokafka's modules."""
    copy = importlib.util.module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(copy)
    return copy


@pytest.fixture
async def brokers(monkeypatch):
    """Wherever a client would choose a broker at random, it chooses broker 1."""
    monkeypatch.setattr(random, "shuffle", list.sort)
    monkeypatch.setattr(random, "choice", min)
    monkeypatch.setattr(random, "sample", lambda items, _: sorted(items))
    monkeypatch.setattr(hedging, "_FIRST_DELAY_SECONDS", 0.02)
    monkeypatch.setattr(patches, "_OVERDUE_SECONDS", 0.02)
    async with fake_brokers() as found:
        yield found


@pytest.fixture
async def consumer(brokers):
    async with clients.consumer(Kafka(bootstrap=brokers.bootstrap)) as started:
        yield started


@asynccontextmanager
async def network(brokers, patched):
    admin = AIOKafkaAdminClient(bootstrap_servers=brokers.bootstrap)
    if patched:
        patches.apply(admin, connection(Kafka(bootstrap=brokers.bootstrap)))
    try:
        yield admin._client
    finally:
        await admin.close()


async def ends(work, patience):
    task = asyncio.ensure_future(work)
    done, _ = await asyncio.wait([task], timeout=patience)
    task.cancel()
    await asyncio.wait([task])
    return bool(done) and task.result() is not False


async def times_out_early(sending):
    with pytest.raises(errors.RequestTimedOutError):
        await sending


async def hold(brokers, client, broker, request_type):
    fetch = FetchRequest(30_000, 1, 1, 1, [])
    sending = asyncio.ensure_future(
        client.send(broker, fetch if request_type == FETCH else ProduceRequest(None, -1, 1000, []))
    )
    sending.add_done_callback(lambda done: done.cancelled() or done.exception())
    await brokers.has_received(broker, request_type)
    return sending


async def bootstrap_with_a_silent_address(brokers, client):
    brokers.silent = {1}
    return client.bootstrap()


async def metadata_with_a_silent_broker(brokers, client):
    await client.bootstrap()
    brokers.silent = {1}
    return client.force_metadata_update()


async def metadata_behind_idle_fetches(brokers, client):
    await client.bootstrap()
    await hold(brokers, client, 1, FETCH)
    await hold(brokers, client, 2, FETCH)
    return client.force_metadata_update()


async def a_coordinator_look_up_with_a_silent_broker(brokers, client):
    await client.bootstrap()
    brokers.silent = {1}
    return client.coordinator_lookup(0, "group")


async def connecting_while_another_broker_is_silent(brokers, client):
    await client.bootstrap()
    brokers.silent, brokers.received = {1}, []
    stuck = asyncio.ensure_future(client.ready(1))
    await brokers.has_received(1, API_VERSIONS)
    connecting = asyncio.ensure_future(client.ready(2))
    connecting.add_done_callback(lambda _: stuck.cancel())
    return connecting


async def a_request_to_a_broker_that_has_left(brokers, client):
    await client.bootstrap()
    sending = await hold(brokers, client, 1, PRODUCE)
    brokers.silent, brokers.listed = {1}, {2}
    return times_out_early(sending)


async def a_request_that_waits_for_a_broker_that_has_left(brokers, client):
    await client.bootstrap()
    sending = await hold(brokers, client, 2, PRODUCE)
    brokers.silent, brokers.listed = {1}, {2}
    return times_out_early(sending)


async def connecting_to_a_broker_that_has_left(brokers, client):
    await client.bootstrap()
    brokers.silent, brokers.listed = {1}, {2}
    return asyncio.gather(client.ready(1))


async def an_idle_fetch_when_its_broker_gains_a_partition(brokers, client):
    await client.bootstrap()
    sending = await hold(brokers, client, 2, FETCH)
    brokers.leader = 2
    await client.force_metadata_update()
    return times_out_early(sending)


@pytest.mark.parametrize(
    "prepare",
    [
        bootstrap_with_a_silent_address,
        metadata_with_a_silent_broker,
        metadata_behind_idle_fetches,
        a_coordinator_look_up_with_a_silent_broker,
        connecting_while_another_broker_is_silent,
        a_request_to_a_broker_that_has_left,
        a_request_that_waits_for_a_broker_that_has_left,
        connecting_to_a_broker_that_has_left,
        an_idle_fetch_when_its_broker_gains_a_partition,
    ],
)
@pytest.mark.parametrize("patched", [False, True], ids=["stalls", "is cured"])
async def test_waiting_for_a_broker(brokers, prepare, patched):
    async with network(brokers, patched) as client:
        assert await ends(await prepare(brokers, client), 10 if patched else STALL_SECONDS) is patched


async def test_a_slow_request_is_left_alone_while_no_broker_leaves(brokers):
    async with network(brokers, patched=True) as client:
        await client.bootstrap()
        sending = await hold(brokers, client, 1, PRODUCE)
        brokers.leader = 2
        await client.force_metadata_update()
        assert not await ends(sending, STALL_SECONDS)


@pytest.mark.parametrize(
    ("patched", "raised"), [(False, errors.KafkaConnectionError), (True, ConnectionRefusedError)]
)
async def test_a_failed_bootstrap_hides_its_cause(patched, raised):
    async with fake_brokers() as stopped:
        pass
    async with network(stopped, patched) as client:
        with pytest.raises(raised):
            await client.bootstrap()


@pytest.mark.parametrize("patched", [False, True])
async def test_asking_for_a_topic_may_create_it(brokers, patched):
    async with network(brokers, patched) as client:
        await client.bootstrap()
        await client.add_topic("deleted")
    assert brokers.may_create[-1] is not patched


@pytest.mark.parametrize(
    ("send", "raised"), [(patches._send, RuntimeError), (patches._send_if_open, errors.KafkaConnectionError)]
)
def test_a_write_to_a_connection_that_was_just_reset(send, raised):
    async def write():
        async with fake_brokers() as brokers:
            connection = await conn.create_conn("127.0.0.1", brokers.ports[1])
            connection._writer.transport.abort()
            await asyncio.sleep(0)
            with pytest.raises(raised):
                send(connection, ProduceRequest(None, -1, 1000, []))
            connection.close()

    uvloop.run(write())


async def test_a_fenced_producer_blames_its_caller(brokers):
    async with clients.producer(Kafka(bootstrap=brokers.bootstrap), "id") as producer:
        await producer.begin_transaction()
        producer._txn_manager.fatal_error(errors.ProducerFenced())
        steps = {
            lambda: producer.send_batch(producer.create_batch(), "t", partition=0): errors.IllegalOperation,
            producer.commit_transaction: AssertionError,
        }
        for step, raised in steps.items():
            with pytest.raises(raised):
                await step()
            with pytest.raises(errors.ProducerFenced), patches.naming_the_failure(producer):
                await step()
        with pytest.raises(StoreUnavailable, match="ProducerFenced"):
            await (ours := Transactions(producer)).commit(ours.records())


async def test_a_producer_does_not_stop_while_its_broker_is_silent(brokers):
    producer = AIOKafkaProducer(bootstrap_servers=brokers.bootstrap)
    await producer.start()
    await producer.send("t", b"")
    await brokers.has_received(1, PRODUCE)
    assert not await ends(producer.stop(), STALL_SECONDS)

    before, brokers.received = asyncio.all_tasks(), []
    async with asyncio.timeout(10):
        async with clients.producer(Kafka(bootstrap=brokers.bootstrap)) as ours:
            await ours.send("t", b"")
            await brokers.has_received(1, PRODUCE)
        while left := asyncio.all_tasks() - before:
            await asyncio.wait(left)
    patches.abandon(producer)


async def test_a_consumer_knows_no_partitions_before_it_is_assigned(consumer):
    # It has only a cache to look in, and a bootstrap asks for no topic.
    assert not inspect.iscoroutinefunction(AIOKafkaConsumer.partitions_for_topic)
    assert not hasattr(AIOKafkaConsumer, "partitions_for")
    assert await patches.partition_count(consumer, "t") == 1


async def test_a_consumer_has_no_setting_for_fetching_partitions_together(consumer):
    assert not any("prefetch" in name for name in inspect.signature(AIOKafkaConsumer).parameters)
    assert inspect.signature(fetcher.Fetcher).parameters["prefetch_backoff"].default == 0.1
    assert fetcher.FetchResult(None, assignment=None, partition_records=None, backoff=0.1).calculate_backoff()
    assert consumer._fetcher._prefetch_backoff > 60


async def test_lz4_runs_at_its_slow_level(consumer):
    assert not any("level" in name for name in inspect.signature(AIOKafkaProducer).parameters)
    assert unpatched(codec).lz4_encode.__defaults__ == (9,)
    assert codec.lz4_encode.__defaults__ == (0,)


async def test_closing_a_tls_connection_waits_for_the_broker(consumer):
    def aborts(module):
        opened = module.AIOKafkaConnection("broker", 9093, ssl_context=Mock())
        writer = opened._writer = opened._reader = opened._read_task = Mock()
        opened.close()
        return writer.transport.abort.called

    assert (aborts(unpatched(conn)), aborts(conn)) == (False, True)


async def test_a_refused_token_passes_for_a_login(consumer):
    async def refuse(module):
        login = module.OAuthAuthenticator(sasl_oauth_token_provider=Mock(token=AsyncMock(), extensions=dict))
        await login.step(None)
        return await login.step(b'{"status":"invalid_token"}')

    assert await refuse(unpatched(conn)) is None
    with pytest.raises(errors.SaslAuthenticationFailed):
        await refuse(conn)


def records_of(module, data, offset=0):
    return module.PartitionRecords(
        TopicPartition("t", 0), MemoryRecords(data), [], offset, None, None, False, 1
    )


def batch(*header_names):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, 0, 10_000)
    for offset, name in enumerate(header_names):
        builder.append(offset, 1, None, b"v", [(name, b"")])
    return builder.build()


async def test_an_empty_control_batch_stops_a_reader(consumer):
    control = batch()
    control[22] |= 0x30  # The attributes: transactional, and a control batch.
    control[43:51] = (7).to_bytes(8)  # The producer's id.
    with pytest.raises(errors.KafkaError, match="Control batch"):
        list(records_of(unpatched(fetcher), bytes(control)))
    records = records_of(fetcher, bytes(control))
    assert (list(records), records.next_fetch_offset) == ([], 1)


async def test_a_header_name_that_is_not_utf8_stops_a_reader(consumer):
    data = bytes(batch("good", "evil")).replace(b"evil", b"\xff\xff\xff\xff")
    with pytest.raises(UnicodeDecodeError):
        list(records_of(unpatched(fetcher), data))
    good, unreadable = records = records_of(fetcher, data)
    assert (good.value, type(unreadable), unreadable.offset) == (b"v", UnreadableRecord, 1)
    assert records.next_fetch_offset == 2


def test_one_batch_cannot_have_another_compression_than_its_producer():
    assert list(inspect.signature(AIOKafkaProducer.create_batch).parameters) == ["self"]
    usual = BatchBuilder(10_000, DefaultRecordBatch.CODEC_LZ4, is_transactional=1)
    usual.append(timestamp=5, key=b"k", value=b"v" * 2000, headers=[("name", b"text")])
    again = MemoryRecords(bytes(patches.with_gzip(usual)._build())).next_batch()
    assert (again.compression_type, again.is_transactional) == (DefaultRecordBatch.CODEC_GZIP, True)
    assert [(each.timestamp, each.value, each.headers) for each in again] == [
        (5, b"v" * 2000, [("name", b"text")])
    ]
