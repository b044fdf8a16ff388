"""Appending to the file: the owner's transactions, and single writes from anyone."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence

from streamer.sqlite.database import Database, append
from streamer.sqlite.reader import PARTITION, InputReader
from streamer.sqlite.tables import Stored
from streamer.sqlite.upkeep import Upkeep
from streamer.topics import store
from streamer.topics.errors import NotOwner
from streamer.topics.records import NewRecord


class PendingRecords:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._name_of, self._clock = database.name_of, clock
        self.by_table: dict[str, list[Stored]] = {}
        self.size = 0

    def add(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes | None]],
    ) -> None:
        record = Stored(0, int(self._clock() * 1000), key, value, headers)
        self.by_table.setdefault(self._name_of(topic), []).append(record)
        self.size += record.size


class Writer:
    def __init__(self, database: Database, upkeep: Upkeep) -> None:
        self._database, self._upkeep = database, upkeep

    async def partition_count(self, topic: str) -> int:
        return 1

    async def append(self, records: Iterable[NewRecord]) -> None:
        pending = PendingRecords(self._database, time.time)
        for record in records:
            pending.add(record.topic, PARTITION, record.key, record.value, record.headers)
        self._database.notice_replacement()
        await self._database.write(
            lambda connection: self._upkeep.wrote(append(connection, pending.by_table))
        )


class Transactions:
    """The owner also does the upkeep, before a commit, so that the commit finds room."""

    drops_read_inputs = True

    def __init__(
        self, database: Database, inputs: InputReader, clock: Callable[[], float], upkeep: Upkeep, state: str
    ) -> None:
        self._database, self._inputs, self._clock, self._upkeep, self._state = (
            database,
            inputs,
            clock,
            upkeep,
            state,
        )
        self._generation = database.generation
        self._unread = dict.fromkeys(map(database.name_of, inputs.positions), 0)
        self.fenced = False

    def records(self) -> PendingRecords:
        return PendingRecords(self._database, self._clock)

    def has_reached(self, topic: str, partition: int, end: int) -> None:
        """A topic is replaced only with its file, and `commit` notices that."""

    async def commit(self, records: store.PendingRecords) -> None:
        assert isinstance(records, PendingRecords)
        if self.fenced:
            raise NotOwner(PARTITION)
        self._database.check(self._state, self._generation)
        unread = {self._database.name_of(topic): offset for topic, offset in self._inputs.positions.items()}
        now = self._clock()

        def work(connection: sqlite3.Connection) -> None:
            self._upkeep.run(connection, now, self._unread)
            self._upkeep.wrote(append(connection, records.by_table))

        await self._database.write(work)
        self._unread = unread
