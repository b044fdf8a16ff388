"""The store interface on Kafka."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from streamer.kafka.admin import open_admin
from streamer.kafka.inputs import InputReader, read_inputs
from streamer.kafka.login import connection
from streamer.kafka.membership import Membership
from streamer.kafka.offsets import Offsets, open_offsets
from streamer.kafka.reader import ONCE, SMALL_FETCHES, ReadOptions, TopicReader, read_topic
from streamer.kafka.routed_batches import RoutedBatches
from streamer.kafka.topics import ensure_objects, ensure_topics
from streamer.kafka.transaction import Transactions, transactions
from streamer.kafka.writer import Writer, open_writer
from streamer.settings.groups import Kafka
from streamer.topics.names import Topics
from streamer.topics.store import ReadMode, Retention

_MODES: dict[ReadMode, ReadOptions] = {
    "bulk": ONCE,
    "search": SMALL_FETCHES,
    "follow": ReadOptions(auto_offset_reset="none"),
}


class KafkaStore:
    how_to_separate = "give this one its own STREAMER_KAFKA_PREFIX"

    def __init__(self, settings: Kafka, clock: Callable[[], float] = time.time) -> None:
        """`clock` stamps writes outside a transaction. A broker refuses one that is far in the future."""
        connection(settings)  # A missing broker or TLS file is named before anything is reached.
        self.settings, self.topics, self.location = settings, Topics(settings), settings.bootstrap
        self._routed, self._clock = RoutedBatches(), clock

    def read(
        self,
        topic: str,
        partitions: Iterable[int] | None = None,
        *,
        mode: ReadMode = "bulk",
        most: int | None = None,
        uncommitted: bool = False,
    ) -> AbstractAsyncContextManager[TopicReader]:
        options = _MODES[mode].copy()
        if most:
            options["max_poll_records"] = most
        if uncommitted:
            options["isolation_level"] = "read_uncommitted"
        return read_topic(self.settings, topic, partitions, **options)

    def offsets(self) -> AbstractAsyncContextManager[Offsets]:
        return open_offsets(self.settings)

    def writer(self) -> AbstractAsyncContextManager[Writer]:
        return open_writer(self.settings, self._clock)

    async def retention(self, topic: str) -> Retention:
        async with open_admin(self.settings) as admin:
            config = (await admin.configs([topic])).get(topic, {})
        milliseconds = int(config.get("retention.ms", -1))
        return Retention(
            milliseconds / 1000 if milliseconds >= 0 else None, config.get("retention.bytes") != "-1"
        )

    async def ensure_topics(self) -> list[str]:
        return await ensure_topics(self.settings)

    async def ensure_objects(self) -> bool:
        return await ensure_objects(self.settings)

    def membership(self, assigned: Callable[[frozenset[int]], None]) -> Membership:
        return Membership(self.settings, self.topics, assigned)

    @asynccontextmanager
    async def own(
        self, partition: int, clock: Callable[[], float]
    ) -> AsyncIterator[tuple[Transactions, InputReader]]:
        settings, topics = self.settings, self.topics
        # Only streamer reads `state`, so no consumer meets a compression that was not chosen.
        shrunk = topics.state if settings.compression == "lz4" else ""
        async with (
            transactions(settings, topics.transactional_id(partition), clock, self._routed, shrunk) as writer,
            read_inputs(settings, (topics.events, topics.facts), partition, self._routed) as inputs,
        ):
            yield writer, inputs

    async def aclose(self) -> None:
        """Each client has closed with its own block."""
