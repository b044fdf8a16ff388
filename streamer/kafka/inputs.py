"""Reading one partition of several topics, for the task that owns that partition."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, TopicPartition

from streamer.kafka import clients
from streamer.kafka.aiokafka_patches import high_watermarks, step_over_batches
from streamer.kafka.errors import CALL_SECONDS, KafkaUnreachable, calling
from streamer.kafka.routed_batches import RoutedBatches
from streamer.settings.groups import Kafka
from streamer.topics.records import Record

# A heartbeat waits this long for the brokers to say where the topics end.
_PROMPT_SECONDS = 0.1


@dataclass
class _Block:
    """An open transaction at `offset`. `fetch` tells apart the fetches that saw it."""

    offset: int
    fetch: int
    first_seen: float
    last_seen: float


class InputReader:
    """Committed records. Offsets are given and returned by topic. Call `seek` before `poll`."""

    def __init__(self, consumer: AIOKafkaConsumer, topics: Iterable[str], partition: int) -> None:
        self._consumer, self._action = consumer, f"read partition {partition}"
        self._inputs = {topic: TopicPartition(topic, partition) for topic in topics}
        self._blocked: dict[str, _Block] = {}
        self._asking: asyncio.Task[bool] | None = None
        consumer.assign(list(self._inputs.values()))

    async def bounds(self) -> dict[str, tuple[int, int]]:
        """The first offset and the end, which is at the first transaction that is still open."""
        inputs = list(self._inputs.values())
        async with calling(self._action):
            firsts = await self._consumer.beginning_offsets(inputs)
            ends = await self._consumer.end_offsets(inputs)
        return {where.topic: (firsts[where], ends[where]) for where in inputs}

    def seek(self, offsets: Mapping[str, int]) -> None:
        for topic, offset in offsets.items():
            self._consumer.seek(self._inputs[topic], offset)

    async def poll(self, most: int, seconds: float = 5) -> dict[str, list[Record]]:
        """Returns as soon as there are records, or with none after `seconds`."""
        async with calling(self._action, seconds + CALL_SECONDS):
            fetched = await self._consumer.getmany(timeout_ms=int(seconds * 1000), max_records=most)
        self._note_blocked()
        return {where.topic: [*records] for where, records in fetched.items()}

    async def lag(self) -> dict[str, int]:
        """How many offsets could be read and are not yet, as of the last fetch."""
        lag = {}
        async with calling(self._action):
            for topic, where in self._inputs.items():
                end = self._consumer.last_stable_offset(where)
                lag[topic] = max(0, end - await self._consumer.position(where)) if end else 0
        return lag

    async def is_read_to_end(self) -> bool:
        # A late request goes on, since it may be opening the connection that the next one needs.
        if self._asking and not self._asking.done():
            return False
        self._asking = asyncio.create_task(self._reaches_ends())
        done, _ = await asyncio.wait([self._asking], timeout=_PROMPT_SECONDS)
        return bool(done) and not self._asking.cancelled() and self._asking.result()

    async def _reaches_ends(self) -> bool:
        inputs = self._inputs.values()
        try:
            async with calling(self._action):
                ends = await high_watermarks(self._consumer, inputs)
                return ends == {where: await self._consumer.position(where) for where in inputs}
        except KafkaUnreachable:
            return False

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    def blocked_for(self, topic: str) -> float:
        """For how many seconds one open transaction has hidden later records, or 0.

        It counts from the first fetch that saw it to the latest, so it grows in steps of up to 5 s,
        and not at all while the broker does not answer.
        """
        self._note_blocked()
        block = self._blocked.get(topic)
        return block.last_seen - block.first_seen if block else 0

    def _note_blocked(self) -> None:
        now = time.monotonic()
        for topic, where in self._inputs.items():
            stable, fetch = (
                self._consumer.last_stable_offset(where),
                self._consumer.last_poll_timestamp(where),
            )
            if stable is None or stable >= self._consumer.highwater(where):
                self._blocked.pop(topic, None)
            elif not (block := self._blocked.get(topic)) or block.offset != stable:
                self._blocked[topic] = _Block(stable, fetch, now, now)
            elif block.fetch != fetch:
                block.fetch, block.last_seen = fetch, now


@asynccontextmanager
async def read_inputs(
    settings: Kafka, topics: Iterable[str], partition: int, routed: RoutedBatches | None = None
) -> AsyncIterator[InputReader]:
    """The reader leaves out the batches in `routed`."""
    async with clients.consumer(settings, auto_offset_reset="none") as consumer:
        if routed:
            step_over_batches(consumer, routed.take)
        with closing(InputReader(consumer, topics, partition)) as reader:
            yield reader
