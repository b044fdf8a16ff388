"""The parts that everything in one partition's task works with."""

from msgspec import Struct

from streamer.engine.buffer import CommitBuffer
from streamer.engine.collector import RecordCollector
from streamer.engine.dispatcher import FactDispatcher
from streamer.engine.partition_time import PartitionTime
from streamer.engine.rejects import Rejects
from streamer.engine.stats import Stats
from streamer.fold import facts
from streamer.fold.facts import FactCodec
from streamer.fold.processor import Processor
from streamer.keeper import Services
from streamer.model.events import RENEWAL_WAIT_SECONDS, Cause
from streamer.model.module import Fact
from streamer.topics.store import Transactions


class Partition:
    def __init__(
        self,
        number: int,
        services: Services,
        stats: Stats,
        processor: Processor,
        transactions: Transactions,
        stored_time: bytes | None,
    ) -> None:
        self.number, self.services, self.stats, self.processor = number, services, stats, processor
        self.topics = topics = services.store.topics
        self.time = PartitionTime(services.clock, services.kube.now, processor, stored_time)
        self.codec = codec = FactCodec(processor.modules.values())
        kafka, heartbeat = services.settings.kafka, services.settings.general.heartbeat_seconds
        waits = "linger_seconds" not in kafka.model_fields_set and heartbeat <= RENEWAL_WAIT_SECONDS
        self.buffer = buffer = CommitBuffer(transactions, kafka.linger_seconds, renewals_wait=waits)
        self.collector = collector = RecordCollector(number, topics, services.context, buffer, self.time.now)
        self.rejects = Rejects(number, topics, services.context.cluster, buffer, collector, codec, stats)
        self.dispatcher = FactDispatcher(
            number, topics.partitions, processor, codec, buffer, collector, self.rejects, stats
        )
        processor.send = self.dispatcher.deliver

    def timers_fired(self) -> None:
        """Most timers find that their state was renewed in time, and only move on."""
        out = self.processor.out
        if out.has_news or out.reports_due or out.rejected:
            self.buffer.commit_now()
        else:
            self.buffer.commit_with_heartbeat()

    def cause(self, what: str) -> Cause:
        """For a change that no event has caused."""
        return Cause(self.services.context.source, f"{what}/{self.collector.new_id()}")

    def tell(self, partition: int, body: Struct, what: str) -> None:
        """Sends one of the engine's own facts to a partition's task, behind all that we sent it before."""
        self.dispatcher.send(Fact(facts.ENGINE, "", self.time.now(), self.cause(what), body), partition)
        self.buffer.commit_now()
