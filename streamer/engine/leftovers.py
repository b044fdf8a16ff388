"""Withdraws conditions that nothing keeps fresh any more."""

import time
from collections.abc import Mapping

import msgspec

from streamer.engine.status.keeper import StatusKeeper
from streamer.engine.writer import Writer, encode
from streamer.kafka.reader import read_topic
from streamer.kafka.state import ENGINE
from streamer.model.ledger import PAGES
from streamer.model.outputs import StateKey
from streamer.model.pages import SubjectPage
from streamer.settings.groups import Kafka

_HIDDEN_ROW = "hidden"


def hide_idle_modules(
    writer: Writer, statuses: StatusKeeper, rows: Mapping[StateKey, bytes], own_rows: Mapping[str, bytes]
) -> None:
    """A module that is turned off keeps its state, and shows it again when it is turned on."""
    running, now = writer.pipeline.modules, time.time()
    hidden = set(msgspec.json.decode(own_rows.get(_HIDDEN_ROW, b"[]"), type=list[str]))
    idle = set()
    for (module, _, table, row), raw in rows.items():
        if table == PAGES and module not in running:
            idle.add(module)
            if module not in hidden:
                writer.snapshot(row, None, None, now)
                if row.count("/") == 2:
                    statuses.retire(row, msgspec.json.decode(raw, type=SubjectPage).subject)
    if hidden - idle:
        writer.pipeline.ledger.republish()
    if hidden != idle:
        writer.batch.rows[ENGINE + _HIDDEN_ROW] = encode(sorted(idle)) if idle else None


async def sweep_conditions(settings: Kafka, writer: Writer) -> None:
    """After state was lost, `conditions` may hold subjects that left while nobody knew of them."""
    live: set[bytes] = set()
    async with read_topic(settings, writer.topics.conditions, fetch_max_wait_ms=50) as reader:
        async for records in reader.catch_up():
            for record in records:
                if record.key:
                    (live.discard if record.value is None else live.add)(record.key)
    ledger = writer.pipeline.ledger
    for key in live:
        cluster, *steps = key.decode(errors="replace").split("/", 4)
        if cluster != writer.context.cluster or len(steps) < 3 or not ledger.keeps(steps[0]):
            continue
        ref, node = "/".join(steps[:3]), "".join(steps[3:])
        module, book = ledger.owner(ref), ledger.books.get(ref)
        ours = writer.scope_partition(module.name, module.scope_of(ref)) == writer.partition
        if ours and (book is None or node not in book.sheets):
            writer.snapshot(ref, node or None, None, time.time())
            writer.batch.soon()
            await writer.batch.room()
