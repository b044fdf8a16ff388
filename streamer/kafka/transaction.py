"""Appending records in transactions: a commit makes all of them visible, or none."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer

from streamer.kafka import clients
from streamer.kafka.aiokafka_patches import naming_the_failure
from streamer.kafka.errors import calling
from streamer.kafka.routed_batches import RoutedBatches
from streamer.kafka.writer import PendingRecords as PendingRecords
from streamer.settings.groups import Kafka
from streamer.topics import store
from streamer.topics.errors import TopicReplaced


class Transactions:
    """After any failure the outcome is unknown, and this object must be replaced."""

    drops_read_inputs = False

    def __init__(
        self,
        producer: AIOKafkaProducer,
        clock: Callable[[], float] = time.time,
        routed: RoutedBatches | None = None,
        shrunk_topic: str = "",
    ) -> None:
        self._producer, self._clock, self._routed = producer, clock, routed
        self._shrunk_topic = shrunk_topic
        # The last offset that is known to be taken, by topic and partition.
        self._offsets: dict[tuple[str, int], int] = {}

    def records(self) -> PendingRecords:
        return PendingRecords(self._producer, self._clock)

    async def commit(self, records: store.PendingRecords) -> float | None:
        """Returns the broker's clock at the latest append to a LogAppendTime topic, if there was one."""
        assert isinstance(records, PendingRecords)
        records.shrink_small_batches(self._shrunk_topic)
        async with calling("commit a transaction"):
            with naming_the_failure(self._producer):
                await self._producer.begin_transaction()
                # aiokafka would commit even though a send has failed, so all are awaited first.
                written = await records.send()
                for batch in written:
                    self._check(batch.topic, batch.partition, batch.offset)
                    if self._routed and (batch.topic, batch.partition) not in records.unrouted:
                        self._routed.add(batch.topic, batch.partition, batch.offset, batch.timestamp or 0)
                await self._producer.commit_transaction()
        appended_at = max((batch.timestamp or 0 for batch in written), default=0)
        return appended_at / 1000 if appended_at > 0 else None

    def _check(self, topic: str, partition: int, offset: int) -> None:
        # A retry that the broker knew as a duplicate may come with no offset.
        if offset >= 0:
            if offset <= self._offsets.get((topic, partition), -1):
                raise TopicReplaced(topic)
            self._offsets[topic, partition] = offset

    def has_reached(self, topic: str, partition: int, end: int) -> None:
        """A later append below `end` then raises `TopicReplaced`."""
        self._offsets[topic, partition] = end - 1


@asynccontextmanager
async def transactions(
    settings: Kafka,
    transactional_id: str,
    clock: Callable[[], float] = time.time,
    routed: RoutedBatches | None = None,
    shrunk_topic: str = "",
) -> AsyncIterator[Transactions]:
    """Entering fences the last producer of that id, and aborts its open transaction."""
    async with clients.producer(settings, transactional_id) as producer:
        yield Transactions(producer, clock, routed, shrunk_topic)
