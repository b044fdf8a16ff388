"""Encodes events, facts and the fold's outputs as records of the open transaction."""

import os
from collections.abc import Callable
from itertools import count

import msgspec

from streamer.engine.buffer import CommitBuffer
from streamer.fold.outputs import Outputs, Published, TimedTransition
from streamer.model import events
from streamer.model.events import Event
from streamer.model.module import Context, Fact
from streamer.topics import cloudevent
from streamer.topics.cloudevent import Headers
from streamer.topics.formats import FORMAT, ROUTED
from streamer.topics.keys import scope_key, subject_key
from streamer.topics.names import Topics, partition_for
from streamer.topics.state import module_key

# A broker's default limit is 1 MiB for a batch.
MAX_EVENT_BYTES = 900_000
INTERNAL: Headers = [FORMAT]
TRUNCATED = ("ce_truncated", b"true")
_REPLAYED = ("ce_replayed", b"true")
_encode = msgspec.json.Encoder().encode


class RecordCollector:
    def __init__(
        self, partition: int, topics: Topics, context: Context, buffer: CommitBuffer, now: Callable[[], float]
    ) -> None:
        self._partition, self._topics, self._buffer, self._now = partition, topics, buffer, now
        self._cluster, self._source = context.cluster, context.source.encode()
        self._id_start, self._serial = os.urandom(8).hex(), count(1)

    def new_id(self) -> str:
        return f"{self._id_start}-{next(self._serial)}"

    def headers(self, type_: str, subject: bytes, at: float | None = None, event_id: str = "") -> Headers:
        when = self._now() if at is None else at
        return cloudevent.headers(type_, event_id or self.new_id(), self._source, when, subject)

    def _add(self, topic: str, key: bytes, value: bytes | None, headers: Headers) -> None:
        self._buffer.records.add(topic, partition_for(key, self._topics.partitions), key, value, headers)

    def event(self, event: Event) -> None:
        """An event that is routed in this transaction, so that the reader of `events` skips it."""
        key, value = subject_key(self._cluster, event.ref), _encode(event.data)
        headers = self.headers(event.type, key, event.at, event.id)
        if len(value) > MAX_EVENT_BYTES:
            value = b"{}"
            headers.append(TRUNCATED)
        if event.replayed:
            headers.append(_REPLAYED)
        self._add(self._topics.events, key, value, [*headers, ROUTED])
        self._buffer.commit_with_heartbeat()

    def signal(self, type_: str, ref: str, data: object, partition: int) -> None:
        """An event that takes effect only when it has passed through that partition of `events`."""
        key = subject_key(self._cluster, ref)
        headers = [*self.headers(type_, key), FORMAT]
        self._buffer.records.add(self._topics.events, partition, key, _encode(data), headers)
        self._buffer.commit_now()

    def fact(self, fact: Fact, value: bytes, partition: int) -> None:
        self._buffer.records.add(
            self._topics.facts, partition, scope_key(fact.module, fact.scope), value, INTERNAL
        )
        self._buffer.commit_after_linger()

    def transition(self, timed: TimedTransition) -> None:
        key = subject_key(self._cluster, timed.ref)
        headers = self.headers(events.TRANSITION, key, timed.at)
        if timed.details:
            headers += [(f"ce_{name}", text.encode()) for name, text in timed.details.items()]
        if timed.replayed:
            headers.append(_REPLAYED)
        self._add(self._topics.transitions, key, _encode(timed.transition), headers)

    def conditions(self, ref: str, node: str | None, published: Published | None) -> None:
        """None writes a tombstone."""
        key = subject_key(self._cluster, ref, node)
        headers = self.headers(events.CONDITIONS, key) if published else []
        if published and published.details:
            headers.append(("ce_details", _encode(published.details)))
        self._add(self._topics.conditions, key, _encode(published.snapshot) if published else None, headers)

    def outputs(self, out: Outputs) -> None:
        """All but the rejected facts."""
        add, topic = self._buffer.records.add, self._topics.state
        for state_key, value in out.state.items():
            add(topic, self._partition, module_key(state_key), value, INTERNAL)
        for timed in out.transitions:
            self.transition(timed)
        for (ref, node), published in out.snapshots.items():
            self.conditions(ref, node, published)
        for partition, due in out.reports_due:
            self.signal(events.REPORT_DUE, due.ref, due, partition)

    def own_rows(self) -> None:
        add, topic = self._buffer.records.add, self._topics.state
        for key, value in self._buffer.rows.items():
            add(topic, self._partition, key.encode(), value, INTERNAL)
