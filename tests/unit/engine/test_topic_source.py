"""What reading the input topics asks of the open transaction."""

from types import SimpleNamespace

import pytest

from streamer.engine.sources import topics
from streamer.fold import facts
from streamer.model.events import Cause
from streamer.model.module import Fact
from streamer.model.resources import Subject
from streamer.topics.formats import FORMAT
from tests.support.sensors import REF, SENSOR, Seen

NEWS = Fact("sensors", REF, 0, Cause("", ""), Seen(Subject.of(SENSOR)))
MARK = Fact(facts.ENGINE, "", 0, Cause("", ""), facts.Pulse("token"))


async def read(partition, *waiting):
    """Runs a source until it would wait for more."""
    records = [
        SimpleNamespace(topic="facts", partition=0, offset=offset, headers=(FORMAT,), value=value)
        for offset, value in enumerate(map(partition.codec.encode, waiting))
    ]

    async def poll(most, seconds):
        taken, records[:] = records[:most], records[most:]
        if seconds and not taken:
            raise TimeoutError
        return {partition.topics.facts: taken} if taken else {}

    progress = SimpleNamespace(facts_read_to=0)
    source = topics.TopicSource(partition, SimpleNamespace(poll=poll), progress, lambda fact: None)
    with pytest.raises(TimeoutError):
        await source.run()
    return source


@pytest.mark.parametrize("count", [1, topics._RECORDS_AT_ONCE, topics._RECORDS_AT_ONCE + 1])
async def test_news_are_committed_at_once_wherever_a_backlog_ends(new_partition, count):
    partition = new_partition()
    source = await read(partition, *[NEWS] * count)
    assert (partition.buffer.deadline, source.must_store) == (0, True)


async def test_reading_a_mark_needs_no_commit(new_partition):
    partition = new_partition()
    source = await read(partition, MARK)
    assert source.offsets == {partition.topics.facts: 1}
    assert (partition.buffer.deadline, source.must_store) == (None, False)
