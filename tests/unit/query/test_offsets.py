import time

import msgspec

from streamer.model.events import RENEWAL_WAIT_SECONDS
from streamer.modules.ptp.observations import EVENT_TYPES, Clock, Offsets, OffsetSummary
from streamer.query.incidents.offsets import OffsetSearch
from streamer.query.kinds import SubjectKinds
from streamer.sqlite.store import SqliteStore
from streamer.topics import cloudevent


async def test_an_offset_counts_at_its_own_time_though_it_was_written_with_a_later_heartbeat(tmp_path):
    store, start = SqliteStore(tmp_path / "store.db", 1 << 20), int(time.time()) - 100
    await store.ensure_topics()
    async with store.own(0, lambda: start + second + RENEWAL_WAIT_SECONDS) as (transactions, _):
        for second in (5, 10, 20, 21):
            summary = OffsetSummary(Clock("ptp4l", 0, "LOCKED"), 1, second, second, second)
            value = msgspec.json.encode(Offsets((summary,), node="node-0"))
            headers = cloudevent.headers(EVENT_TYPES[Offsets], "id", b"/tests", start + second, b"key")
            records = transactions.records()
            records.add(store.topics.events, 0, b"key", value, headers)
            await transactions.commit(records)

    search = OffsetSearch(store, SubjectKinds.load())
    found = [each async for each in search.read([(start + 10, start + 20)])]
    assert found == [("node-0", start + 10, 10), ("node-0", start + 20, 20)]
    await store.aclose()
