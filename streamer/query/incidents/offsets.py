"""Finds the largest offsets in `events`. A transition has only the offset at its own moment."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Iterable
from operator import attrgetter

import msgspec

from streamer.model.events import RENEWAL_WAIT_SECONDS
from streamer.model.module import Sample
from streamer.model.times import parse_time
from streamer.query.changes import header
from streamer.query.events import affordable_start, between, read_events
from streamer.query.incidents.episodes import Episode, larger
from streamer.query.incidents.grouping import Group
from streamer.query.kinds import SubjectKinds
from streamer.topics.store import TopicStore

MOST_EVENTS = 100_000
_MOST_RANGES = 100
# An event sums up the offsets of the seconds before it.
_SUMMARY_SECONDS = 10
# An event may wait for the next heartbeat, and then the commit takes its time.
_WRITTEN_LATE_SECONDS = RENEWAL_WAIT_SECONDS + 2
_start = attrgetter("start")


class _About(msgspec.Struct):
    node: str


_decode = msgspec.json.Decoder(_About).decode


def largest(samples: Iterable[Sample]) -> int | None:
    return max((round(max(-each.least, each.greatest)) for each in samples), default=None)


class EpisodeOffsets:
    """Gives each offset to the episode in which it was seen."""

    def __init__(self, groups: Iterable[Group], now: float) -> None:
        self._now = now
        self._by_node: dict[str, list[Episode]] = {}
        for each in sorted((one for group in groups for one in group.episodes), key=_start):
            if each.place.node:
                self._by_node.setdefault(each.place.node, []).append(each)

    def ranges(self) -> list[tuple[float, float]]:
        return [(one.start, self._last(one)) for each in self._by_node.values() for one in each]

    def add(self, node: str, at: float, offset: int) -> None:
        episodes = self._by_node.get(node, ())
        if (index := bisect_right(episodes, at, key=_start)) and at <= self._last(
            episode := episodes[index - 1]
        ):
            episode.worst_offset = larger(episode.worst_offset, offset)

    def _last(self, episode: Episode) -> float:
        return (episode.end or self._now) + _SUMMARY_SECONDS


class OffsetSearch:
    """It reads at most MOST_EVENTS in all. `skipped_until` is the latest time that it left out."""

    def __init__(self, store: TopicStore, kinds: SubjectKinds) -> None:
        self.skipped_until = 0.0
        self._store, self._samplers = store, kinds.samplers()
        self._events, self._ranges = MOST_EVENTS, _MOST_RANGES

    async def read(self, ranges: Iterable[tuple[float, float]]) -> AsyncIterator[tuple[str, float, int]]:
        """The node, the time and the largest offset of each event in these ranges, the latest range first."""
        merged: list[list[float]] = []
        for start, end in sorted(ranges):
            if merged and start <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        async with read_events(self._store) as reader:
            trimmed = [number for number, first in (await reader.beginnings()).items() if first]
            kept_since = max(
                (at for number, at in (await reader.first_times()).items() if number in trimmed), default=0
            )
            for wanted, end in reversed(merged):
                if self._events <= 0 or self._ranges <= 0:
                    self.skipped_until = max(self.skipped_until, end)
                    return
                self._ranges -= 1
                start = await affordable_start(reader, wanted, end, self._events)
                if (first := min(end, max(start, kept_since))) > wanted:
                    self.skipped_until = max(self.skipped_until, first)
                async for records in between(reader, start, end + _WRITTEN_LATE_SECONDS):
                    self._events -= len(records)
                    for record in records:
                        type_, value = header(record, "ce_type"), record.value or b""
                        offset = largest(each for sampler in self._samplers for each in sampler(type_, value))
                        if offset is not None and (node := _node_of(value)):
                            at = parse_time(header(record, "ce_time")) or record.timestamp / 1000
                            if wanted <= at <= end:
                                yield node, at, offset


def _node_of(value: bytes) -> str:
    try:
        return _decode(value).node
    except msgspec.DecodeError:
        return ""
