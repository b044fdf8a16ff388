"""Corrections to aiokafka 0.15. No other file uses its internals.

Each has a test that shows the fault in the unpatched library, and so fails once the patch can go.
"""

import asyncio
import random
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, codec, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import AIOKafkaConnection, CloseReason, OAuthAuthenticator, collect_hosts, create_conn
from aiokafka.consumer import fetcher
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.producer.transaction_manager import TransactionState
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.api import Request
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest, FetchRequest_v11
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords

from streamer.kafka.hedging import first_answer
from streamer.kafka.login import Connection
from streamer.topics.records import ReadRecord, Record, UnreadableRecord

Client = AIOKafkaAdminClient | AIOKafkaConsumer | AIOKafkaProducer
BatchTest = Callable[[str, int, int, int], bool]

# While a broker's answer is this late, we ask the others this often whether it has left the cluster.
_OVERDUE_SECONDS = 0.5
# A broker serves one request of a connection at a time. This third kind is for when the usual is busy.
_SPARE_CONNECTION = max(ConnectionGroup) + 1

_close, _send = AIOKafkaConnection.close, AIOKafkaConnection.send
_oauth_step = OAuthAuthenticator.step
_unpack_records = fetcher.PartitionRecords._unpack_records


def apply(client: Client, connection: Connection) -> None:
    """Call this before the client starts."""
    # aiokafka has no setting for the level, and its 9 is LZ4's slow variant.
    codec.lz4_encode.__defaults__ = (0,)
    AIOKafkaConnection.close = _close_at_once  # type: ignore[method-assign]
    AIOKafkaConnection.send = _send_if_open  # type: ignore[method-assign]
    OAuthAuthenticator.step = _notice_refused_token  # type: ignore[method-assign]
    if isinstance(client, AIOKafkaConsumer):
        fetcher.PartitionRecords._contains_abort_marker = _contains_abort_marker  # type: ignore[method-assign]
        fetcher.PartitionRecords._unpack_records = _unpack_or_step_over  # type: ignore[method-assign]
        # Its own `__next__` only passes each record on, at the cost of a call.
        fetcher.PartitionRecords.__iter__ = _own_records  # type: ignore[method-assign]
        fetcher.PartitionRecords._consumer_record = _light_record  # type: ignore[method-assign]
    # A client builds its network layer itself, and takes no class for it.
    network = _network(client)
    network.__class__ = _Network
    network.prepare(connection)


def _network(client: Client) -> "_Network":
    return cast("_Network", client.client if isinstance(client, AIOKafkaProducer) else client._client)


class _Network(AIOKafkaClient):
    """aiokafka's network layer, changed so that a silent broker delays nothing that can do without it.

    aiokafka waits out the request timeout each time it turns to that broker: for a request under way,
    for a new connection, and for metadata, for which it picks a broker at random. It opens one
    connection at a time, so the other brokers wait too. Here, what any broker can answer is asked of
    several, and waiting ends as soon as the cluster itself has given the broker up.
    """

    _get_conn_lock: Any = nullcontext()

    def prepare(self, connection: Connection) -> None:
        self._connection = connection
        self._connecting: defaultdict[tuple[int, int], asyncio.Lock] = defaultdict(asyncio.Lock)
        # Each with its broker, and its request or None for a connection that is being opened.
        self._waits: dict[asyncio.Timeout, tuple[int, object]] = {}
        self.abandoned, self.overdue_seconds = False, _OVERDUE_SECONDS

    async def bootstrap(self) -> None:
        """It raises the real error, where aiokafka raises the same one for every cause."""

        async def ask(address: tuple[str, int, int]) -> Any:
            broker = await create_conn(address[0], address[1], **self._connection)
            try:
                metadata = await broker.send(MetadataRequest([]))
            finally:
                broker.close()
            if not metadata.brokers:
                raise errors.MetadataEmptyBrokerList()
            return metadata

        # An address may be a load balancer's, so a silent one is tried again.
        self.cluster.update_metadata(await first_answer(ask, collect_hosts(self._bootstrap_servers) * 3))
        self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def _get_conn(self, node_id: int, *, group: int = 0, no_hint: bool = False) -> Any:
        if self.abandoned:
            raise asyncio.CancelledError  # Ends the retry loops that `abandon` cannot reach.
        if (known := self._conns.get((node_id, group))) and known.connected():
            return known
        try:
            async with self._waiting(node_id, None), self._connecting[node_id, group]:
                return await super()._get_conn(node_id, group=group)
        except TimeoutError:
            return None

    async def send(self, node_id: int, request: Any, *, group: int = 0) -> Any:
        if isinstance(request, MetadataRequest | FindCoordinatorRequest | DescribeConfigsRequest) or (
            isinstance(request, InitProducerIdRequest) and request._transactional_id is None
        ):
            return await self.ask_any_broker(request)
        if not (broker := await self._get_conn(node_id, group=group)):
            raise errors.NodeNotReadyError(node_id)
        try:
            async with self._waiting(node_id, request):
                return await super().send(node_id, request, group=group)
        except TimeoutError:
            broker.close()
            raise errors.RequestTimedOutError() from None

    async def ask_any_broker(self, request: Any) -> Any:
        if isinstance(request, MetadataRequest):
            # By default a broker would remake a deleted topic for any client, with the wrong settings.
            request._allow_auto_topic_creation = False

        async def ask(node_id: int) -> Any:
            usual = self._conns.get((node_id, ConnectionGroup.DEFAULT))
            group = _SPARE_CONNECTION if usual and usual._requests else ConnectionGroup.DEFAULT
            return await AIOKafkaClient.send(self, node_id, request, group=group)

        brokers = [broker.nodeId for broker in self.cluster.brokers()]
        return await first_answer(ask, random.sample(brokers, len(brokers)))

    async def list_offsets(
        self, broker: int, places: Iterable[tuple[str, int]], which: int, *, group: int = 0
    ) -> dict[tuple[str, int], int]:
        """It reads past open transactions. A partition for which the broker has an error is left out."""
        wanted = [(topic, [(number, which)]) for topic, number in places]
        answer = await self.send(broker, OffsetRequest(-1, 0, wanted), group=group)
        return {
            (topic, number): offset
            for topic, partitions in answer.topics
            for number, code, _, offset in partitions
            if not code
        }

    async def _metadata_update(self, cluster_metadata: Any, topics: Any) -> bool:
        try:
            metadata = await self.ask_any_broker(MetadataRequest(list(topics) if topics else None))
        except errors.KafkaError:
            return False
        brokers, leaders = self.cluster._brokers, self.cluster._broker_partitions
        cluster_metadata.update_metadata(metadata)
        self._interrupt(brokers.keys() - self.cluster._brokers, leaders != self.cluster._broker_partitions)
        return bool(metadata.brokers)

    def _interrupt(self, lost: set[int], leaders_moved: bool) -> None:
        """Ends the waits that new metadata has made useless. aiokafka then sends those requests again.

        After a loss that is every request, since a healthy broker may be waiting for the lost one.
        An idle fetch must end when a leader moves, or it delays the partition that its broker gained.
        """
        for wait, (node_id, request) in self._waits.items():
            useless = (
                node_id in lost or (request and lost) or (leaders_moved and isinstance(request, FetchRequest))
            )
            if useless and not wait.expired():
                wait.reschedule(0)
        for (node_id, _), connection in self._conns.items():
            if node_id in lost:
                connection.close()

    @asynccontextmanager
    async def _waiting(self, node_id: int, request: object) -> AsyncIterator[None]:
        """Raises TimeoutError if `_interrupt` ends the wait."""
        timer: asyncio.TimerHandle

        def overdue() -> None:
            nonlocal timer
            self.force_metadata_update()
            timer = self._loop.call_later(self.overdue_seconds, overdue)

        expected = request._max_wait_ms / 1000 if isinstance(request, FetchRequest) else 0
        async with asyncio.timeout(None) as wait:
            timer = self._loop.call_later(expected + self.overdue_seconds, overdue)
            self._waits[wait] = node_id, request
            try:
                yield
            finally:
                del self._waits[wait]
                timer.cancel()


def _close_at_once(self: Any, reason: object = None, exc: object = None) -> Any:
    """A TLS close waits for the broker's reply, which does not come while the broker holds a fetch."""
    if self._writer and self._ssl_context:
        self._writer.transport.abort()
    return _close(self, reason, exc)


def _send_if_open(self: Any, request: object, expect_response: bool = True) -> Any:
    """uvloop raises RuntimeError on a write to a connection that was just reset. aiokafka expects OSError."""
    if self._writer and self._writer.is_closing():
        self.close(CloseReason.CONNECTION_BROKEN)
    return _send(self, request, expect_response)


@contextmanager
def naming_the_failure(producer: AIOKafkaProducer) -> Iterator[None]:
    """Once a producer is fenced or refused, aiokafka takes the next step for the caller's mistake."""
    try:
        yield
    except (errors.IllegalOperation, AssertionError):
        manager: Any = producer._txn_manager
        if manager.state in (TransactionState.FATAL_ERROR, TransactionState.ABORTABLE_ERROR):
            raise manager._transaction_waiter.exception() from None
        raise


async def _notice_refused_token(self: Any, payload: bytes | None) -> Any:
    """A broker refuses a token by replying to it (RFC 7628, 3.2.2). aiokafka takes any reply for success."""
    if payload:
        raise errors.SaslAuthenticationFailed()
    return await _oauth_step(self, payload)


def _contains_abort_marker(self: object, next_batch: Any) -> bool:
    """Kafka's cleaner leaves empty control batches. aiokafka raises on one, and never gets past it."""
    marker = next(next_batch, None)
    return marker is not None and bool(fetcher.ControlRecord.parse(marker.key) == fetcher.ABORT_MARKER)


def _unpack_or_step_over(self: Any) -> Iterator[Record]:
    """aiokafka raises on a header name that is not UTF-8, drops what it had read, and never gets past it."""
    try:
        yield from _unpack_records(self)
    except UnicodeDecodeError:
        offset, cause = self.next_fetch_offset, "a header's name in its batch is not UTF-8"
        self.next_fetch_offset += 1
        yield UnreadableRecord(self._tp.topic, self._tp.partition, offset, int(time.time() * 1000), cause)


def _own_records(self: Any) -> Any:
    return self._records_iterator


def _light_record(self: object, place: TopicPartition, record: Any) -> Any:
    """aiokafka's own record takes longer to make than the rest of reading it. We set no deserializer."""
    topic, partition = place
    return ReadRecord(
        topic,
        partition,
        record.offset,
        record.timestamp,
        record.timestamp_type,
        record.key,
        record.value,
        record.headers,
    )


def with_gzip(batch: BatchBuilder) -> BatchBuilder:
    """The same records of a transaction. aiokafka has one compression for all batches of a producer."""
    again = BatchBuilder(2 * batch.size(), DefaultRecordBatch.CODEC_GZIP, is_transactional=1)
    for record in cast(Any, MemoryRecords(bytes(batch._build())).next_batch()):
        again.append(timestamp=record.timestamp, key=record.key, value=record.value, headers=record.headers)
    return again


def step_over_batches(consumer: AIOKafkaConsumer, unwanted: BatchTest) -> None:
    """aiokafka decodes every record. `unwanted` gets a batch's topic, partition, first offset and time."""
    assert consumer._fetcher
    consumer._fetcher._records = _FilteredFetches(unwanted)


class _FilteredFetches(OrderedDict[TopicPartition, Any]):
    def __init__(self, unwanted: BatchTest) -> None:
        super().__init__()
        self._unwanted = unwanted

    def __setitem__(self, place: TopicPartition, fetched: Any) -> None:
        if records := getattr(fetched, "_partition_records", None):  # Otherwise it is an error.
            batches = records._records
            next_batch = partial(self._next_batch, place, batches)
            records._records = SimpleNamespace(has_next=batches.has_next, next_batch=next_batch)
        super().__setitem__(place, fetched)

    def _next_batch(self, place: TopicPartition, batches: Any) -> Any:
        batch = batches.next_batch()
        # Batches of Kafka's old formats have no producer, and no time of their own.
        if batch.producer_id is None or not self._unwanted(*place, batch.base_offset, batch.max_timestamp):
            return batch
        # aiokafka steps over a control batch.
        return SimpleNamespace(
            validate_crc=lambda: True, producer_id=None, is_control_batch=True, next_offset=batch.next_offset
        )


def fetch_partitions_together(consumer: AIOKafkaConsumer) -> None:
    """After 0.1 s with unread records, aiokafka long-polls the other partitions alone.

    The busy one then waits until that poll ends. Call this on a started consumer that is read promptly.
    """
    assert consumer._fetcher
    consumer._fetcher._prefetch_backoff = 3600


def look_for_missing_topics(consumer: AIOKafkaConsumer) -> None:
    """A broker that is starting may deny a topic, and aiokafka believes that for five minutes.

    As the group's leader it then assigns nothing to anyone. New metadata makes it assign again.
    """
    if not all(map(consumer.partitions_for_topic, consumer.subscription())):
        consumer._client.force_metadata_update()


def on_deletion(consumer: AIOKafkaConsumer, topic: str, deleted: Callable[[], None]) -> None:
    """aiokafka raises nothing when a topic is deleted, and keeps its offsets for a new one of that name."""

    def check(known: ClusterMetadata) -> None:
        if not known.partitions_for_topic(topic):
            deleted()

    consumer._client.cluster.add_listener(check)


async def partition_count(client: Client, topic: str) -> int:
    """0 for a missing topic. A consumer cannot ask before it is assigned, and a producer waits 15 s."""
    answer = await _network(client).ask_any_broker(MetadataRequest([topic]))
    return len(answer.topics[0][-1])


async def high_watermarks(
    consumer: AIOKafkaConsumer, places: Iterable[TopicPartition]
) -> dict[tuple[str, int], int]:
    """aiokafka's `end_offsets` waits behind an idle fetch, and stops at an open transaction.

    A partition whose leader does not tell is left out.
    """
    network, latest = _network(consumer), fetcher.OffsetResetStrategy.LATEST
    found: dict[tuple[str, int], int] = {}
    for place in places:
        if (leader := network.cluster.leader_for_partition(place)) not in (None, -1):
            found |= await network.list_offsets(leader, [place], latest, group=_SPARE_CONNECTION)
    return found


def abandon(client: Client) -> None:
    """Ends a client's tasks and connections. Its own `stop()` waits for a broker that may never answer."""
    network = _network(client)
    client._closed = network.abandoned = True
    # Whoever waits for new metadata, now or later, is cancelled.
    network._md_update_fut = network._md_update_fut or asyncio.Future()
    network._md_update_fut.cancel()
    for part in (network, *(getattr(client, name, None) for name in ("_sender", "_coordinator", "_fetcher"))):
        for value in vars(part).values() if part else ():
            for task in value if isinstance(value, set) else (value,):
                if isinstance(task, asyncio.Task):
                    task.cancel()
    for connection in network._conns.values():
        connection.close()


class FetchedPartition(NamedTuple):
    place: tuple[str, int]
    error: type[Exception]
    end: int
    data: bytes | None


class _SessionFetch(Request[FetchRequest_v11]):
    API_KEY = FetchRequest.API_KEY

    def __init__(self, *fields: object) -> None:
        self._fields = fields

    def build(self, request_struct_class: type[FetchRequest_v11]) -> FetchRequest_v11:
        return request_struct_class(*self._fields)


class RawFetcher:
    """Fetches within a session, which aiokafka's consumer never opens. Give it one with no assignment."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._network = _network(consumer)
        # Its metadata covers every topic, and is too large to ask for twice a second.
        self._network.overdue_seconds = 3

    async def partition_counts(self) -> dict[str, int]:
        if not await self._network.force_metadata_update():
            raise errors.KafkaConnectionError()
        return {topic: len(partitions) for topic, partitions in self._network.cluster._partitions.items()}

    def places_by_leader(self) -> Mapping[int, set[tuple[str, int]]]:
        return self._network.cluster._broker_partitions

    async def fetch(
        self,
        broker: int,
        session_id: int,
        epoch: int,
        changed: Mapping[tuple[str, int], int],
        forgotten: Iterable[tuple[str, int]],
        partition_bytes: int,
        total_bytes: int,
    ) -> tuple[int, list[FetchedPartition]]:
        """Returns the session's id, and the partitions that have news. `changed` has their new offsets."""
        wanted = [
            (topic, [(number, -1, offset, -1, partition_bytes)])
            for (topic, number), offset in changed.items()
        ]
        dropped = [(topic, [number]) for topic, number in forgotten]
        # As a client (-1), with no wait and no least size, and reading uncommitted records (0).
        request = _SessionFetch(-1, 0, 0, total_bytes, 0, session_id, epoch, wanted, dropped, "")
        answer = await self._network.send(broker, request)
        if answer.error_code:
            raise errors.for_code(answer.error_code)()
        return answer.session_id, [
            FetchedPartition((topic, number), errors.for_code(code), end, data)
            for topic, partitions in answer.topics
            for number, code, end, *_, data in partitions
        ]

    async def first_offsets(
        self, broker: int, places: Iterable[tuple[str, int]]
    ) -> dict[tuple[str, int], int]:
        return await self._network.list_offsets(broker, places, fetcher.OffsetResetStrategy.EARLIEST)


def unpack(place: tuple[str, int], data: bytes, offset: int, most: int) -> tuple[list[Record], int]:
    """At most that many records of a `RawFetcher`, from `offset` on, and the offset after them."""
    records = fetcher.PartitionRecords(
        TopicPartition(*place), MemoryRecords(data), [], offset, None, None, True, 0
    )
    return list(islice(records, most)), records.next_fetch_offset
