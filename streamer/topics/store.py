"""The interface to a store of topics. Kafka implements it for several replicas, and SQLite for one.

A topic has partitions of keyed records, each with an offset and a time. Offsets grow and may have gaps.
A compacted topic keeps at least the last record of each key, and any other drops its oldest records.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from streamer.topics.names import Topics
from streamer.topics.records import NewRecord, Record

# `bulk` reads up to a known end. `search` does that too, and fetches little in vain. `follow` waits for
# new records, and fails if the topic no longer has the offset that it is at.
ReadMode = Literal["bulk", "search", "follow"]


class TopicReader(Protocol):
    """Records of one topic, in each partition's order, from the beginning. Offsets are by partition."""

    async def beginnings(self) -> dict[int, int]: ...

    async def ends(self) -> dict[int, int]:
        """Up to the first transaction that is still open."""

    async def offsets_at(self, at: float) -> dict[int, int]:
        """Of the first record written at that time or later, or else the end."""

    async def first_times(self) -> dict[int, float]:
        """When the oldest record was written, for each partition that has one."""

    def seek(self, offsets: Mapping[int, int]) -> None: ...

    async def positions(self) -> dict[int, int]: ...

    async def poll(self, seconds: float = 5) -> list[Record]:
        """Returns as soon as there are records, or with none after `seconds`."""

    def catch_up(self, ends: Mapping[int, int] | None = None) -> AsyncIterator[list[Record]]:
        """Reads until `ends`, by default the present ones. The last batch may reach past them."""

    def follow(self, idle_seconds: float, probe_seconds: float) -> AsyncIterator[list[Record]]:
        """Reads for ever. An empty batch means that the store answers and has nothing new."""


class Offsets(Protocol):
    async def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]: ...


class Writer(Protocol):
    async def append(self, records: Iterable[NewRecord]) -> None:
        """Returns once all are durable. It is not atomic. After a failure, open another writer."""

    async def partition_count(self, topic: str) -> int: ...


class PendingRecords(Protocol):
    """The records of one transaction. `size` is about their bytes."""

    size: int

    def add(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes | None]],
    ) -> None: ...


class Transactions(Protocol):
    """After any failure the outcome is unknown, and the partition must be owned anew."""

    # Whether the store may drop the inputs that were read before a commit. Each must then hold the offsets.
    drops_read_inputs: bool

    def records(self) -> PendingRecords: ...

    async def commit(self, records: PendingRecords) -> float | None:
        """Makes all visible or none. Returns the store's own clock, if it has one and told it."""

    def has_reached(self, topic: str, partition: int, end: int) -> None:
        """A later append below `end` then raises `TopicReplaced`."""


class InputReader(Protocol):
    """The owner's partition of `events` and of `facts`. Offsets are by topic. Call `seek` first."""

    async def bounds(self) -> dict[str, tuple[int, int]]:
        """The first offset and the end."""

    def seek(self, offsets: Mapping[str, int]) -> None: ...

    async def poll(self, most: int, seconds: float = 5) -> dict[str, list[Record]]: ...

    async def lag(self) -> dict[str, int]: ...

    async def is_read_to_end(self) -> bool:
        """Whether the store says at once that `poll` has given all, and that no transaction is open."""

    def blocked_for(self, topic: str) -> float:
        """For how many seconds another producer's open transaction has hidden later records."""


class Membership(Protocol):
    """Which partitions are this replica's. It tells `assigned` of each change."""

    joined: bool

    async def run(self) -> None: ...

    async def committed(self, partition: int) -> dict[str, int]:
        """The offsets of the last `commit`, where the store keeps them apart from `state`."""

    async def commit(self, partition: int, offsets: Mapping[str, int]) -> None:
        """Raises `NotOwner` unless the partition is still ours."""


class Retention(NamedTuple):
    seconds: float | None
    # Whether records may also be dropped earlier, to keep within a size.
    by_size: bool


class TopicStore(Protocol):
    topics: Topics
    # The brokers or the file, for messages.
    location: str
    # What to do to give another cluster topics of its own.
    how_to_separate: str

    def read(
        self,
        topic: str,
        partitions: Iterable[int] | None = None,
        *,
        mode: ReadMode = "bulk",
        most: int | None = None,
        uncommitted: bool = False,
    ) -> AbstractAsyncContextManager[TopicReader]:
        """All partitions unless some are named, in batches of at `most` that many records."""

    def offsets(self) -> AbstractAsyncContextManager[Offsets]: ...

    def writer(self) -> AbstractAsyncContextManager[Writer]: ...

    async def retention(self, topic: str) -> Retention: ...

    async def ensure_topics(self) -> list[str]:
        """For `streamer run` alone. Creates the topics that are missing, and returns their names."""

    async def ensure_objects(self) -> bool:
        """The same for the optional topic `objects`. Returns whether it was missing."""

    def membership(self, assigned: Callable[[frozenset[int]], None]) -> Membership: ...

    def own(
        self, partition: int, clock: Callable[[], float]
    ) -> AbstractAsyncContextManager[tuple[Transactions, InputReader]]:
        """Entering fences the last owner: it can commit no more. `clock` stamps the records."""

    async def aclose(self) -> None:
        """For the process that called `ensure_topics`, when it has stopped."""
