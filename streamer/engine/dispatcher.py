"""Routes events to facts, and brings each fact to the partition that owns its scope."""

from msgspec import Struct

from streamer.engine.buffer import CommitBuffer
from streamer.engine.collector import RecordCollector
from streamer.engine.rejects import Rejects
from streamer.engine.stats import Stats
from streamer.fold.facts import MAX_FACT_BYTES, FactCodec
from streamer.fold.processor import Processor, describe_failure
from streamer.fold.router import route
from streamer.model.events import Event
from streamer.model.module import Fact, Module
from streamer.topics.keys import scope_partition

# Such a fact adds little to the open transaction.
_WEIGHT_OF_NO_NEWS = 0.1


class FactDispatcher:
    def __init__(
        self,
        partition: int,
        partitions: int,
        processor: Processor,
        codec: FactCodec,
        buffer: CommitBuffer,
        collector: RecordCollector,
        rejects: Rejects,
        stats: Stats,
    ) -> None:
        self._partition, self._partitions, self._processor, self._codec = (
            partition,
            partitions,
            processor,
            codec,
        )
        self._buffer, self._collector, self._rejects, self._stats = buffer, collector, rejects, stats

    def observe(
        self,
        module: Module,
        type_: str,
        ref: str,
        data: Struct,
        at: float,
        *,
        replayed: bool = False,
        urgent: bool = True,
    ) -> None:
        """Produces a keeper's observation to `events`, and routes it."""
        event = Event(type_, ref, at, data, self._collector.new_id(), replayed)
        self._collector.event(event)
        self.route(module, event, urgent=urgent)
        if urgent:
            self._buffer.commit_now()
        self._stats.events[module.name] += 1

    def route(self, module: Module, event: Event, *, urgent: bool = True) -> None:
        try:
            facts = route(module, event)
            for fact in facts:
                str.encode(fact.scope)  # It becomes a key, so it must be text.
        except Exception as error:
            self._rejects.event(event, f"the module {module.name} cannot route it: {describe_failure(error)}")
            return
        for fact in facts:
            self.deliver(fact, urgent=urgent)

    def deliver(self, fact: Fact, *, urgent: bool = True) -> bool:
        """Folds a fact of our own partition at once, and sends any other to its owner.

        Returns False if it is known to change no condition. Such a fact is not urgent.
        """
        partition, buffer, is_news = (
            scope_partition(fact.module, fact.scope, self._partitions),
            self._buffer,
            True,
        )
        if partition == self._partition:
            is_news = self._processor.fold(fact)
            buffer.facts += 1 if is_news else _WEIGHT_OF_NO_NEWS
            self._stats.facts += 1
        else:
            self.send(fact, partition)
        if urgent and is_news:
            buffer.commit_now()
        elif is_news:
            buffer.commit_after_linger()
        elif buffer.deadline is None:
            buffer.commit_with_heartbeat()
        return is_news

    def send(self, fact: Fact, partition: int) -> None:
        try:
            value = self._codec.encode(fact)
            if len(value) > MAX_FACT_BYTES:
                raise ValueError(f"it takes {len(value)} bytes, and the limit is {MAX_FACT_BYTES}")
        except (TypeError, ValueError) as error:
            self._rejects.fact(fact, f"the fact cannot be stored: {error}")
        else:
            self._collector.fact(fact, value, partition)
