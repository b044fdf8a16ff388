"""A CNF's status as text, and `status.information` within a bound. What is cut stays JSON, and says so."""

from collections.abc import Sequence
from typing import Any

import orjson
from msgspec import Struct

from streamer.model.resources import Json
from streamer.modules.cnf.facts import NOT_AVAILABLE, Cnf

_CUT_MARK = "truncatedBytes"
# Room for a status that is one mark and no more, and for the entry that counts the pods left out.
_LEAST_STATUS_BYTES = 72
_LAST_ENTRY_BYTES = 128


def status_text(modules: Sequence[Json]) -> str:
    """As the SDEWAN controller writes it: compact, `name` then `status`, and inner keys sorted."""
    kept = [{"name": module["name"], "status": module.get("status")} for module in modules]
    return orjson.dumps(kept, option=orjson.OPT_SORT_KEYS).decode()


def _size(value: Any) -> int:
    return len(orjson.dumps(value))


def _size_in_text(value: Any) -> int:
    """What a value takes once it is JSON inside a JSON string."""
    return _size(orjson.dumps(value).decode()) - 2


def cut_status(text: str, limit: int) -> str:
    """Gives up the largest modules first, so that a long `conntrack` costs no other its place."""
    excess = _size(text) - limit
    if excess <= 0:
        return text
    modules: list[Json] = orjson.loads(text)
    sizes = [_size_in_text(module) for module in modules]
    lengths = [module.get(_CUT_MARK) or _size(module["status"]) for module in modules]
    for index in sorted(range(len(modules)), key=lambda index: -sizes[index]):
        mark = {"name": modules[index]["name"], "status": None, _CUT_MARK: lengths[index]}
        if excess > 0 and (saved := sizes[index] - _size_in_text(mark)) > 0:
            modules[index] = mark
            excess -= saved
    if excess > 0:
        modules = [{"name": "*", "status": None, _CUT_MARK: sum(lengths)}]
    return orjson.dumps(modules).decode()


class Information(Struct, frozen=True):
    entries: list[Json]
    truncated: list[str]  # the pods whose status was cut, here or when it was read
    left_out: int


def information(statuses: Sequence[tuple[Cnf, str]], limit: int) -> Information:
    """Small statuses stay whole and large ones share the rest. Pods go only if their names do not fit."""
    entries: list[Json] = []
    room = limit - _LAST_ENTRY_BYTES
    reserved = 0
    for cnf, status in statuses:
        fields = {"name": cnf.name, "namespace": cnf.namespace, "node": cnf.node, "purpose": cnf.purpose}
        entry = {name: value for name, value in (fields | {"ip": cnf.ip}).items() if value}
        frame = _size(entry) + len(',"status":,')
        reserved += min(_size(status), _LEAST_STATUS_BYTES)
        if frame + reserved > room:
            break
        room -= frame
        entries.append(entry | {"status": status})
    for done, entry in enumerate(sorted(entries, key=lambda entry: _size(entry["status"]))):
        if entry["status"] != NOT_AVAILABLE:
            entry["status"] = cut_status(
                entry["status"], max(room // (len(entries) - done), _LEAST_STATUS_BYTES)
            )
        room -= _size(entry["status"])
    truncated = [f"{each['namespace']}/{each['name']}" for each in entries if _is_cut(each["status"])]
    if left_out := len(statuses) - len(entries):
        entries.append({"name": "(truncated)", "status": f"{left_out} more pods do not fit in {limit} bytes"})
    return Information(entries, truncated, left_out)


def _is_cut(text: str) -> bool:
    return f'"status":null,"{_CUT_MARK}":' in text
