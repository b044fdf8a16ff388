"""What only renews a state waits for the heartbeat's commit, and nothing else does."""

import math
import time

import pytest

from streamer.engine.sources.readings import Readings
from streamer.model.events import ADDED, Event
from tests.support.sensors import HEARD, REASON, REF, SENSOR, SILENCE_SECONDS, SOURCE, Heard, Sensors


class Renewing(Sensors):
    """It renders only a change. Its first timer finds the sensor renewed, and only moves on."""

    def fold(self, store, fact):
        before = store.get(REASON)
        if getattr(fact.body, "name", "") == "check":
            return []
        parts = super().fold(store, fact)
        store.set_timer("check", fact.at + 1, SOURCE)
        return parts if before is None or store.get(REASON) != before else []


def wait_after(partition, step):
    """How long the commit may then wait."""
    partition.processor.drain()
    partition.buffer.deadline = None
    step()
    deadline = partition.buffer.deadline
    return math.inf if deadline is None else math.ceil(max(0, deadline - time.monotonic()))


@pytest.mark.parametrize(
    ("flags", "renewal"),
    [({}, math.inf), ({"kafka.linger_seconds": 0}, 0), ({"heartbeat_seconds": 60}, 1)],
    ids=["by default", "with a chosen linger", "with rare heartbeats"],
)
def test_when_each_kind_of_record_is_committed(new_partition, monkeypatch, flags, renewal):
    monkeypatch.setattr("time.monotonic", lambda: 1000.0)
    partition = new_partition(module := Renewing(), flags=flags)
    partition.dispatcher.route(module, Event(ADDED, REF, partition.time.now() - 100, SENSOR))
    with Readings(partition).open(module, SOURCE, 30, lambda: None) as source:

        def heard(urgent):
            return wait_after(partition, lambda: source.observe(HEARD, REF, Heard(), age=60, urgent=urgent))

        assert heard(urgent=False) == min(renewal, 1)
        assert heard(urgent=False) == renewal
        assert heard(urgent=True) == 0
        assert wait_after(partition, lambda: source.advance(58)) == renewal
        assert partition.processor.out.state, "the timer has not fired"
        assert wait_after(partition, lambda: source.advance(59 - SILENCE_SECONDS)) == 0
