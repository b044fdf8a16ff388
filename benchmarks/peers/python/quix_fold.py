"""Upserts reports, evicts fairly and emits transitions. Arguments: bootstrap, input, output, most keys."""

import sys
from collections import Counter
from datetime import UTC, datetime

from quixstreams import Application, message_context

BOOTSTRAP, INPUT, OUTPUT, MOST_KEYS = *sys.argv[1:4], int(sys.argv[4])


def upsert(report, _key, timestamp, headers, state):
    """State has a row for each condition, so a report reads and writes only its own, and a list of keys."""
    said = report["condition"]
    key = f"{said['type']}|{said['profile']}|{said['filename']}|{said['process']}"
    old, _ = state.get(key, (None, 0))
    changes = [] if old else admit(key, state)
    same_status = old and old["status"] == said["status"]
    same_reason = same_status and old["reason"] == said["reason"]
    shown = old
    if not same_reason or old["message"] != said["message"]:
        now = datetime.fromtimestamp(timestamp // 1000, UTC).isoformat()
        since = old["lastTransitionTime"] if same_status else now
        shown = {**said, "lastUpdateTime": now, "lastTransitionTime": since}
    state.set(key, (shown, message_context().offset))
    if same_reason:
        return ()
    attributes = dict(headers)
    cause = {"source": attributes["ce_source"].decode(), "id": attributes["ce_id"].decode()}
    return [
        {"subject": report["subject"], "node": None, "previous": previous, "current": current, "cause": cause}
        for previous, current in [*changes, (old, shown)]
    ]


def admit(newcomer, state):
    keys, evicted = state.get("keys", []), []
    if len(keys) >= MOST_KEYS:
        held = Counter(key.rpartition("|")[2] for key in [*keys, newcomer])
        most = max(held.values())
        entries = {key: state.get(key) for key in keys if held[key.rpartition("|")[2]] == most}
        victim = min(entries, key=lambda key: entries[key][1])
        keys.remove(victim)
        state.delete(victim)
        evicted.append((entries[victim][0], None))
    state.set("keys", [*keys, newcomer])
    return evicted


def cloud_event(transition, key, timestamp, _headers):
    return [
        ("ce_specversion", b"1.0"),
        ("ce_id", transition["cause"]["id"] + ("" if transition["current"] else "-evicted")),
        ("ce_source", b"/clusters/default"),
        ("ce_type", b"dev.streamer.transition.v1"),
        ("ce_subject", key),
        ("ce_time", datetime.fromtimestamp(timestamp / 1000, UTC).isoformat()),
        ("content-type", b"application/json"),
    ]


app = Application(
    BOOTSTRAP,
    consumer_group=OUTPUT,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir="quix",
    loglevel="WARNING",
    producer_extra_config={"compression.type": "lz4", "linger.ms": 100},
)
transitions = app.dataframe(app.topic(INPUT)).apply(upsert, stateful=True, metadata=True, expand=True)
transitions.set_headers(cloud_event).to_topic(app.topic(OUTPUT))
app.run()
