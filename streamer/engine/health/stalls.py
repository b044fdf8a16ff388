"""Records each module's stalls in `transitions`, so that the history shows when streamer was blind."""

import msgspec
import structlog
from msgspec import Struct

from streamer.engine.health.heartbeat import Heartbeats
from streamer.engine.health.lease import lease_name
from streamer.engine.partition import Partition
from streamer.fold.outputs import TimedTransition
from streamer.model.conditions import Condition, Finding, Transition, advance
from streamer.model.freshness import STALL_RESOURCES, STALL_TYPE, STALLED
from streamer.model.resources import LEASES, Subject
from streamer.topics.state import ENGINE

log = structlog.get_logger()

STALLS_ROW = "stalls"


class _Known(Struct, omit_defaults=True):
    # When the module was last fresh, in steady time.
    fresh_at: float
    # The condition that the stall's first transition added, until the stall ends.
    stall: Condition | None = None


class StallRecorder:
    """It runs in the partition that holds the watches, which every module needs.

    A stall in which that partition could not commit is therefore recorded afterwards, whole.
    """

    def __init__(self, partition: Partition, heartbeats: Heartbeats, stored: bytes | None) -> None:
        self._partition, self._heartbeats = partition, heartbeats
        self._known = msgspec.json.decode(stored or b"{}", type=dict[str, _Known])

    def check(self) -> bool:
        """Returns whether a module is not fresh, so that another check is due soon."""
        partition, heartbeats = self._partition, self._heartbeats
        now = partition.time.now() - partition.processor.clock_offset
        for name in self._known.keys() - partition.processor.modules.keys():
            self._end(name, self._known.pop(name), now)
        for name in partition.processor.modules:
            last = now - heartbeats.age(name)
            known = self._known.setdefault(name, _Known(now))
            gap = last - known.fresh_at > heartbeats.limit_of(name)
            if known.stall is None and (gap or heartbeats.freshness(name) == "stalled"):
                self._begin(name, known, known.fresh_at if gap else max(known.fresh_at, last))
            if not heartbeats.overdue(name):
                self._end(name, known, last)
            known.fresh_at = max(known.fresh_at, round(last, 3))
        partition.buffer.rows[ENGINE + STALLS_ROW] = msgspec.json.encode(self._known)
        return any(heartbeats.freshness(name) != "fresh" for name in self._known)

    def _begin(self, module: str, known: _Known, at: float) -> None:
        cause = self._heartbeats.cause(module) if self._heartbeats.overdue(module) else ""
        message = f"the module {module} was not kept up to date" + (f": {cause}" if cause else "")
        finding = Finding(STALL_TYPE, "False", STALLED, message, process=module)
        known.stall = advance(None, finding.key, finding, at + self._partition.processor.clock_offset)
        self._record(module, at, None, known.stall)
        log.warning(message)

    def _end(self, module: str, known: _Known, at: float) -> None:
        if known.stall:
            self._record(module, at, known.stall, None)
            known.stall = None

    def _record(self, name: str, at: float, old: Condition | None, new: Condition | None) -> None:
        partition, settings = self._partition, self._partition.services.settings
        subject = Subject(LEASES.api_version, LEASES.kind, settings.general.namespace, lease_name(settings))
        resources = ",".join(partition.processor.conditions.resources_of(name))
        partition.collector.transition(
            TimedTransition(
                LEASES.ref(subject.namespace, subject.name),
                at + partition.processor.clock_offset,
                Transition(subject, None, old, new, partition.cause("stall")),
                {STALL_RESOURCES: resources} if resources else None,
            )
        )
        partition.buffer.commit_now()
