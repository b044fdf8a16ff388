"""Reading whole topics, outside any group."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Protocol

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from streamer.errors import StreamerError
from streamer.kafka import clients
from streamer.kafka.clients import CALL_SECONDS, KafkaUnreachable
from streamer.settings.groups import Kafka


class Record(Protocol):
    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]


class TopicReader:
    """Committed records of one topic, in each partition's order. It starts at the beginning."""

    def __init__(self, consumer: Any, topic: str, partitions: Iterable[int]) -> None:
        self._consumer = consumer
        self._partitions = [TopicPartition(topic, number) for number in partitions]
        consumer.assign(self._partitions)

    async def _ask(self, question: Any, *arguments: object) -> dict[int, Any]:
        async with asyncio.timeout(CALL_SECONDS):
            return {where.partition: answer for where, answer in (await question(*arguments)).items()}

    async def beginnings(self) -> dict[int, int]:
        return await self._ask(self._consumer.beginning_offsets, self._partitions)

    async def ends(self) -> dict[int, int]:
        """Up to the first transaction that is still open."""
        return await self._ask(self._consumer.end_offsets, self._partitions)

    async def offsets_at(self, at: float) -> dict[int, int]:
        """Of the first record written at that time or later."""
        times = dict.fromkeys(self._partitions, max(0, int(at * 1000)))
        ends, found = await self.ends(), await self._ask(self._consumer.offsets_for_times, times)
        return {number: first.offset if first else ends[number] for number, first in found.items()}

    def seek(self, offsets: Mapping[int, int]) -> None:
        for where in self._partitions:
            if where.partition in offsets:
                self._consumer.seek(where, offsets[where.partition])

    async def positions(self) -> dict[int, int]:
        async with asyncio.timeout(CALL_SECONDS):
            return {where.partition: await self._consumer.position(where) for where in self._partitions}

    async def poll(self, seconds: float = 5) -> list[Record]:
        """As soon as there are any; none after `seconds`."""
        fetched = await self._consumer.getmany(timeout_ms=int(seconds * 1000))
        return [record for records in fetched.values() for record in records]

    async def catch_up(self, ends: Mapping[int, int] | None = None) -> AsyncIterator[list[Record]]:
        """Until `ends`, by default the present ones. The last batch may reach past them.

        Commit markers take offsets and are never returned, so only the position tells the end.
        """
        ends = await self.ends() if ends is None else ends
        loop = asyncio.get_running_loop()
        last, moved_at = None, loop.time()
        while True:
            positions = await self.positions()
            if all(positions[number] >= end for number, end in ends.items()):
                return
            if positions != last:
                last, moved_at = positions, loop.time()
            elif loop.time() - moved_at > CALL_SECONDS:
                raise TimeoutError
            if records := await self.poll(0.05):
                yield records


@asynccontextmanager
async def read_topic(
    settings: Kafka, topic: str, partitions: Iterable[int] | None = None, **overrides: Any
) -> AsyncIterator[TopicReader]:
    """Kafka's failures inside the block come out as StreamerError. `overrides` go to the consumer."""
    async with clients.consumer(settings, **overrides) as consumer:
        try:
            if partitions is None:
                async with asyncio.timeout(CALL_SECONDS):
                    partitions = (await consumer._client.fetch_all_metadata()).partitions_for_topic(topic)
                if not partitions:
                    raise StreamerError(
                        f"there is no topic {topic}; start `streamer run`, or check STREAMER_KAFKA_PREFIX"
                    )
            yield TopicReader(consumer, topic, sorted(partitions))
        except (KafkaError, TimeoutError) as error:
            raise KafkaUnreachable(
                f"cannot read {topic} at {settings.bootstrap} ({type(error).__name__}); check the broker"
            ) from None
