"""Reading the file's topics by offset. Each has one partition."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from msgspec import Struct

from streamer.sqlite.database import Database
from streamer.sqlite.tables import Table
from streamer.topics.errors import StoreUnavailable
from streamer.topics.records import LOG_APPEND_TIME, Record

PARTITION = 0
_POLL_RECORDS, _POLL_BYTES = 500, 1 << 20


class _Record(Struct, gc=False):
    topic: str
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]
    partition: int = PARTITION
    # Every writer runs on this machine, so its time is as good as a broker's.
    timestamp_type: int = LOG_APPEND_TIME


class TopicReader:
    def __init__(self, database: Database, topic: str, most: int | None, *, strict: bool) -> None:
        """A `strict` reader fails when records are dropped before it reads them. Another skips them."""
        self._database, self._topic, self._most, self._strict = database, topic, most or _POLL_RECORDS, strict
        self._generation = database.generation
        self.position: int | None = None

    async def beginnings(self) -> dict[int, int]:
        with self._database.table(self._topic) as table:
            return {PARTITION: table.first()}

    async def ends(self) -> dict[int, int]:
        with self._database.table(self._topic) as table:
            return {PARTITION: table.end()}

    async def offsets_at(self, at: float) -> dict[int, int]:
        timestamp = int(at * 1000)
        with self._database.table(self._topic) as table:
            records = table.scan(table.batch_reaching(timestamp), table.end())
            return {
                PARTITION: next((each.offset for each in records if each.timestamp >= timestamp), table.end())
            }

    async def first_times(self) -> dict[int, float]:
        with self._database.table(self._topic) as table:
            return {PARTITION: records[0].timestamp / 1000} if (records := table.batch(0)) else {}

    def seek(self, offsets: Mapping[int, int]) -> None:
        self.position = offsets.get(PARTITION, self.position)

    async def positions(self) -> dict[int, int]:
        return await self.beginnings() if self.position is None else {PARTITION: self.position}

    def take(self, most: int) -> list[Record]:
        """The records that are there now."""
        self._database.check(self._topic, self._generation)
        found: list[Record] = []
        size = 0
        with self._database.table(self._topic) as table:
            position = self._start(table)
            while len(found) < most and size < _POLL_BYTES and (batch := table.batch(position)):
                for each in batch[: most - len(found)]:
                    found.append(
                        _Record(self._topic, each.offset, each.timestamp, each.key, each.value, each.headers)
                    )
                    position, size = each.offset + 1, size + each.size
        self.position = position
        return found

    def _start(self, table: Table) -> int:
        first = table.first()
        if self.position is not None and first <= self.position <= table.end():
            return self.position
        if self._strict and self.position is not None:
            raise StoreUnavailable(f"{self._topic} no longer has the offset {self.position}")
        return first

    async def poll(self, seconds: float = 5) -> list[Record]:
        deadline = time.monotonic() + seconds
        await asyncio.sleep(0)
        while not (records := self.take(self._most)) and (left := deadline - time.monotonic()) > 0:
            await self._database.changed(left)
        return records

    async def catch_up(self, ends: Mapping[int, int] | None = None) -> AsyncIterator[list[Record]]:
        end = (await self.ends() if ends is None else ends).get(PARTITION, 0)
        while (await self.positions())[PARTITION] < end and (records := await self.poll(0)):
            yield records

    async def follow(self, idle_seconds: float, probe_seconds: float) -> AsyncIterator[list[Record]]:
        while True:
            yield await self.poll(idle_seconds)


class InputReader:
    def __init__(self, database: Database, topics: Iterable[str]) -> None:
        self._database = database
        self._readers = {topic: TopicReader(database, topic, None, strict=True) for topic in topics}

    @property
    def positions(self) -> dict[str, int]:
        return {topic: reader.position or 0 for topic, reader in self._readers.items()}

    async def bounds(self) -> dict[str, tuple[int, int]]:
        return {
            topic: ((await reader.beginnings())[PARTITION], (await reader.ends())[PARTITION])
            for topic, reader in self._readers.items()
        }

    def seek(self, offsets: Mapping[str, int]) -> None:
        for topic, offset in offsets.items():
            self._readers[topic].position = offset

    async def poll(self, most: int, seconds: float = 5) -> dict[str, list[Record]]:
        deadline = time.monotonic() + seconds
        while True:
            found = {topic: taken for topic, reader in self._readers.items() if (taken := reader.take(most))}
            if found or (left := deadline - time.monotonic()) <= 0:
                return found
            await self._database.changed(left)

    async def lag(self) -> dict[str, int]:
        positions = self.positions
        return {topic: end - positions[topic] for topic, (_, end) in (await self.bounds()).items()}

    async def is_read_to_end(self) -> bool:
        return not any((await self.lag()).values())

    def blocked_for(self, topic: str) -> float:
        return 0  # A transaction that is still open has no offsets yet, so it hides nothing.
