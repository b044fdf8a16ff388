"""Conditions, their four-part key, and what modules and operands say about them."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from streamer.model.events import Cause
from streamer.model.resources import Subject
from streamer.model.times import format_time

Status = Literal["True", "False", "Unknown"]
Key = tuple[str, str, str, str]
Details = dict[str, str]

MAX_KEYS = 100
# A hundred entries must fit in one etcd value and in one Kafka record.
MAX_MESSAGE_BYTES = 2048

_PROCESSES = frozenset({"ptp4l", "phc2sys", "ts2phc", "synce4l", "chronyd", "gpsd", "gpspipe"})
_CONFIG_FILE = re.compile(r"[\w-]+\.\d+\.config")


@lru_cache(maxsize=4096)
def condition_key(type_: str, profile: str, filename: str, process: str) -> Key:
    """An empty process is filled in from the type (`PTP4lRunning`) or the file (`ptp4l.0.config`)."""
    if not process:
        named = type_.lower().removesuffix("running")
        file = filename.rpartition("/")[2]
        stem = file.partition(".")[0]
        if named in _PROCESSES:
            process = named
        elif stem in _PROCESSES or _CONFIG_FILE.fullmatch(file):
            process = stem
    return type_, profile, filename, process


def clip(text: str, limit: int = MAX_MESSAGE_BYTES) -> str:
    if len(text) * 4 <= limit or len(encoded := text.encode()) <= limit:
        return text
    return encoded[: limit - 3].decode(errors="ignore") + "..."


class Condition(Struct, frozen=True, kw_only=True, rename="camel"):
    type: str
    profile: str = ""
    filename: str = ""
    process: str = ""
    status: Status
    reason: str = ""
    message: str = ""
    last_update_time: str = ""
    last_transition_time: str = ""

    @property
    def key(self) -> Key:
        return condition_key(self.type, self.profile, self.filename, self.process)


class Finding(Struct, frozen=True, omit_defaults=True):
    """A condition without its times. Unknown means "no evidence", so a report may stand in for it."""

    type: str
    status: Status
    reason: str
    message: str = ""
    profile: str = ""
    filename: str = ""
    process: str = ""
    # When the change really happened, where the source tells; else the fact's time is used.
    at: float | None = None
    # Published beside the condition, never written to a status. Names are lowercase letters and
    # digits, since they become CloudEvents extensions.
    details: Details | None = None

    @property
    def key(self) -> Key:
        return condition_key(self.type, self.profile, self.filename, self.process)


def advance(old: Condition | None, key: Key, finding: Finding, at: float) -> Condition:
    """The old condition itself if the finding changes nothing."""
    message = clip(finding.message)
    if old and old.status == finding.status and old.reason == finding.reason and old.message == message:
        return old
    now = format_time(at)
    if old and old.status == finding.status:
        since = old.last_transition_time
    else:
        since = now if finding.at is None else format_time(finding.at)
        if old and finding.at is None:
            since = max(since, old.last_transition_time)
    return Condition(
        type=key[0],
        profile=key[1],
        filename=key[2],
        process=key[3],
        status=finding.status,
        reason=finding.reason,
        message=message,
        last_update_time=now,
        last_transition_time=since,
    )


class Snapshot(Struct, frozen=True):
    """The data of `conditions.v1`."""

    subject: Subject
    node: str | None
    conditions: list[Condition]


class Transition(Struct, frozen=True):
    """The data of `transition.v1`."""

    subject: Subject
    node: str | None
    previous: Condition | None
    current: Condition | None
    cause: Cause
