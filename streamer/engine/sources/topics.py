"""Reads one partition of `events` and of `facts` into the open transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable

import msgspec
import structlog
from msgspec.structs import replace

from streamer.engine.health.progress import Progress
from streamer.engine.partition import Partition
from streamer.fold import facts
from streamer.fold.facts import Pulse, RebuildAsked, RebuildStep, UnreadableFact
from streamer.fold.router import ReportRouter
from streamer.log_once import LogOnce
from streamer.model import events
from streamer.model.events import Cause
from streamer.model.module import Fact
from streamer.model.reports import InvalidReport, ReportDue, Reported
from streamer.topics import cloudevent
from streamer.topics.cloudevent import InvalidEvent
from streamer.topics.formats import FORMAT, ROUTED, check_format
from streamer.topics.records import LOG_APPEND_TIME, Record, UnreadableRecord
from streamer.topics.state import WATCHING_PARTITION
from streamer.topics.store import InputReader

log = structlog.get_logger()

# More would not fit in the CPU's cache, and each would then cost a tenth more.
_RECORDS_AT_ONCE = 200
_CAUSE_CHARS = 512
_REPORTED = events.REPORTED.encode()
# Our own transactions stay open for much less.
_BLOCKED_SECONDS = 15


def _cause(source: str, event_id: str) -> Cause:
    return Cause(source[:_CAUSE_CHARS], event_id[:_CAUSE_CHARS])


class TopicSource:
    def __init__(
        self,
        partition: Partition,
        inputs: InputReader,
        progress: Progress,
        engine_fact: Callable[[Fact], None],
    ) -> None:
        self._partition, self._inputs, self._progress, self._engine_fact = (
            partition,
            inputs,
            progress,
            engine_fact,
        )
        self._reports = ReportRouter(partition.processor.modules.values())
        self._our_source = partition.services.context.source.encode()
        # By topic, of the first record that is in no transaction yet.
        self.offsets: dict[str, int] = {}
        # Whether `offsets` have passed a record that must not be taken twice, since they were last stored.
        self.must_store = False
        self._without_effect = 0
        # The records of a batch share the broker's time, so it is converted once in each poll.
        self._batch_times: dict[int, float] = {}
        self._has_news = False
        self._expiries: deque[tuple[float, ReportDue]] = deque()
        self._blocked = LogOnce()

    async def seek(self, stored: dict[str, int], *, state_lost: bool) -> RebuildAsked | None:
        """Returns the rebuild that repairs a loss, if records that we never read are gone."""
        partition, bounds, repair = self._partition, await self._inputs.bounds(), None
        for topic, (first, end) in bounds.items():
            offset = stored.get(topic, first)
            if not first <= offset <= end:
                replaced = offset > end
                why = "the topic was deleted and made again" if replaced else "their retention passed"
                text = f"records were lost before they were read: {why}; healing from a fresh list"
                log.warning(text, topic=topic, partition=partition.number)
                offset = first
                repair = RebuildAsked(replaced and topic == partition.topics.events).merged(repair)
            self.offsets[topic] = offset
        self._inputs.seek(self.offsets)
        rebuild, end = partition.processor.rebuild, bounds[partition.topics.facts][1]
        if state_lost:
            partition.processor.rebuild = rebuild.skip_facts_below(end)
        elif not self.offsets[partition.topics.facts] < rebuild.outdated_below <= end:
            partition.processor.rebuild = rebuild.skip_facts_below(0)
        return repair

    async def run(self) -> None:
        while True:
            await self._partition.buffer.wait_for_capacity()
            # If a backlog has ended with a full poll, its news must not wait for the next record.
            self._take(await self._inputs.poll(_RECORDS_AT_ONCE, 0 if self._has_news else 5))
            await asyncio.sleep(0)

    def expect(self, expiries: Iterable[tuple[int, ReportDue]]) -> None:
        """These expiries were sent through `events`, so that none can overtake a renewal."""
        self._expiries.extend((time.monotonic(), due) for _, due in expiries)

    async def check(self, stale_seconds: float) -> None:
        """Counts the lag, and keeps a report from staying True while `events` cannot be read."""
        partition, topics = self._partition, self._partition.topics
        lag = await self._inputs.lag()
        for name, topic in (("events", topics.events), ("facts", topics.facts)):
            partition.stats.lag[name, partition.number] = lag[topic]
        blocked = self._inputs.blocked_for(topics.events) > _BLOCKED_SECONDS
        if self._blocked.is_new(blocked) and blocked:
            text = "another producer has left a transaction open, so reports behind it cannot be read"
            log.warning(text, topic=topics.events, partition=partition.number)
        # Folding an expiry twice, or after a renewal, changes nothing.
        while self._expiries and time.monotonic() - self._expiries[0][0] > stale_seconds:
            self._expire(self._expiries.popleft()[1], partition.cause("expiry"))

    def _take(self, fetched: dict[str, list[Record]]) -> None:
        partition, count = self._partition, sum(map(len, fetched.values()))
        self._without_effect, self._batch_times = 0, {}
        for topic, records in fetched.items():
            take = self._take_event if topic == partition.topics.events else self._take_fact
            for record in records:
                if type(record) is UnreadableRecord:
                    partition.rejects.unreadable(topic, record.offset, record.cause)
                else:
                    take(record)
            self.offsets[topic] = records[-1].offset + 1
        if count > self._without_effect:
            self.must_store = True
            partition.buffer.commit_after_linger()
        # While a backlog is being read, larger transactions work it off sooner than quick ones would.
        if self._has_news and count < _RECORDS_AT_ONCE:
            self._has_news = False
            partition.buffer.commit_now()

    def _take_fact(self, record: Record) -> None:
        partition = self._partition
        try:
            if not check_format(record.headers, record.topic, record.partition, record.offset):
                raise UnreadableFact("not one of streamer's facts; produce reports to the topic events")
            fact = partition.codec.decode(record.value or b"")
        except UnreadableFact as error:
            partition.rejects.record(record, str(error))
            return
        is_report = type(fact.body) is Reported
        outdated = record.offset < partition.processor.rebuild.outdated_below
        if outdated and not is_report and not isinstance(fact.body, RebuildAsked | RebuildStep):
            return
        if fact.module == facts.ENGINE:
            self._without_effect += type(fact.body) is Pulse
            self._engine_fact(fact)
            return
        # Another replica's clock may have dated it. It is not from the future, and unless it says
        # otherwise it is no older than the last mark that we read.
        base = partition.time.base()
        earliest = -float("inf") if is_report or fact.replayed else base + self._progress.facts_read_to
        at = min(max(fact.at, earliest), base + time.monotonic())
        if partition.dispatcher.deliver(fact if at == fact.at else replace(fact, at=at), urgent=False):
            self._has_news = True

    def _take_event(self, record: Record) -> None:
        """Anyone may produce to `events`, so nothing in a record here may stop the partition."""
        partition, headers = self._partition, record.headers
        found = dict(headers)
        # A stranger may copy our mark, so it counts only beside our source.
        if found.get(ROUTED[0]) == ROUTED[1] and found.get("ce_source") == self._our_source:
            self._without_effect += 1
            return
        try:
            if usual := cloudevent.source_and_id(found, _REPORTED):
                self._take_report(record, record.value or b"", _cause(*usual))
                return
            event = cloudevent.decode(headers, record.value)
            cause = _cause(event.attributes["source"], event.attributes["id"])
            if event.type == events.REPORTED:
                self._take_report(record, event.raw, cause)
            elif FORMAT in headers:
                self._take_signal(event, cause)
            else:
                raise InvalidEvent(f"streamer takes {events.REPORTED} from others, not {event.type[:100]}")
        except (InvalidEvent, InvalidReport, msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            partition.rejects.record(record, str(error))

    def _take_report(self, record: Record, data: bytes, cause: Cause) -> None:
        partition = self._partition
        # The broker's time, since a report that waited through an outage is old. A topic that somebody
        # else made may have the producer's time instead, which is not trusted.
        if record.timestamp_type != LOG_APPEND_TIME:
            at = partition.time.now()
        elif record.timestamp in self._batch_times:
            at = self._batch_times[record.timestamp]
        else:
            at = self._batch_times[record.timestamp] = partition.time.of_broker(record.timestamp / 1000)
        fact = self._reports.decode(data, at, cause, record.partition)
        if partition.dispatcher.deliver(fact, urgent=False):
            self._has_news = True

    def _take_signal(self, event: cloudevent.CloudEvent, cause: Cause) -> None:
        if event.type == events.REBUILD:
            asked = msgspec.json.decode(event.raw, type=RebuildAsked)
            self._partition.tell(WATCHING_PARTITION, asked, "rebuild")
        elif event.type == events.REPORT_DUE:
            self._expire(msgspec.json.decode(event.raw, type=ReportDue), cause)
        elif event.type == events.HEARTBEAT:
            self._without_effect += 1
        else:
            raise InvalidEvent(f"streamer has no signal {event.type[:100]}")

    def _expire(self, due: ReportDue, cause: Cause) -> None:
        if fact := self._reports.due(due, self._partition.time.now(), cause):
            self._partition.dispatcher.deliver(fact)
