"""Appending records."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import zip_longest

from aiokafka import AIOKafkaProducer
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.structs import RecordMetadata

from streamer.kafka import clients
from streamer.kafka.aiokafka_patches import partition_count, with_gzip
from streamer.kafka.errors import calling
from streamer.settings.groups import Kafka
from streamer.topics.errors import MissingTopic
from streamer.topics.formats import ROUTED
from streamer.topics.names import partition_for
from streamer.topics.records import NewRecord

# About what one node stores with each heartbeat. A smaller batch gains nothing.
_SMALL_BYTES = range(1000, 8000)


class PendingRecords:
    """Records that are encoded and not yet sent. `clock` stamps each one, in Unix seconds."""

    def __init__(self, producer: AIOKafkaProducer, clock: Callable[[], float]) -> None:
        self._producer, self._clock = producer, clock
        self._batches: dict[tuple[str, int], list[BatchBuilder]] = {}
        self._open: dict[tuple[str, int], BatchBuilder] = {}
        # The topics and partitions that have a record which was not routed.
        self.unrouted: set[tuple[str, int]] = set()
        self.size = 0

    def add(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes | None]],
    ) -> None:
        batch, now = self._open.get((topic, partition)), int(self._clock() * 1000)
        while not (batch and (added := batch.append(timestamp=now, key=key, value=value, headers=headers))):
            batch = self._open[topic, partition] = self._producer.create_batch()
            self._batches.setdefault((topic, partition), []).append(batch)
        self.size += added.size
        if not headers or headers[-1] != ROUTED:
            self.unrouted.add((topic, partition))

    def shrink_small_batches(self, topic: str) -> None:
        """For a transaction that is complete. gzip is slow, but takes a third less than lz4 does."""
        for (name, _), batches in self._batches.items():
            if name == topic and batches[0].size() in _SMALL_BYTES:
                batches[0] = with_gzip(batches[0])

    async def send(self) -> list[RecordMetadata]:
        """For this package only. Returns where each batch was written, once all are."""
        queues = [[(where, batch) for batch in batches] for where, batches in self._batches.items()]
        sent: list[asyncio.Future[RecordMetadata]] = []
        try:
            # A partition takes one batch at a time, so they go in rounds.
            for turn in zip_longest(*queues):
                for (topic, partition), batch in filter(None, turn):
                    sent.append(await self._producer.send_batch(batch, topic, partition=partition))
            return [await acknowledgement for acknowledgement in sent]
        finally:
            for acknowledgement in sent:
                # Only the first failure is raised. asyncio would log each of the others.
                acknowledgement.add_done_callback(lambda done: done.cancelled() or done.exception())


class Writer:
    """Appends outside a transaction. After a failure this object must be replaced."""

    def __init__(self, producer: AIOKafkaProducer, clock: Callable[[], float] = time.time) -> None:
        self._producer, self._clock = producer, clock
        self._partitions: dict[str, int] = {}

    async def append(self, records: Iterable[NewRecord]) -> None:
        """Returns once the brokers have them all. Their order is kept within each partition."""
        pending = PendingRecords(self._producer, self._clock)
        async with calling("write to Kafka"):
            for record in records:
                count, partition = await self.partition_count(record.topic), record.partition
                if partition is None:
                    partition = partition_for(record.key or b"", count)
                pending.add(record.topic, partition, record.key, record.value, list(record.headers))
            await pending.send()

    async def partition_count(self, topic: str) -> int:
        if not self._partitions.get(topic):
            async with calling(f"look up the topic {topic}"):
                self._partitions[topic] = await partition_count(self._producer, topic)
        if not self._partitions[topic]:
            raise MissingTopic(topic)
        return self._partitions[topic]


@asynccontextmanager
async def open_writer(settings: Kafka, clock: Callable[[], float] = time.time) -> AsyncIterator[Writer]:
    async with clients.producer(settings) as producer:
        yield Writer(producer, clock)
