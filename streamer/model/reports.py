"""Conditions that operands report, and the check of their form."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from streamer.model.conditions import Finding, Key, Status, clip, condition_key

_Name = Annotated[str, Meta(min_length=1, max_length=253)]
_Optional = Annotated[str, Meta(max_length=253)]
MAX_TTL_SECONDS = 10 * 365 * 86400


class InvalidReport(ValueError):
    """Its text names the field at fault."""


class ReportedSubject(Struct, frozen=True, rename="camel", kw_only=True):
    api_version: _Name
    kind: _Name
    namespace: _Optional | None = None
    name: _Name
    uid: _Optional | None = None


class ReportedCondition(Struct, frozen=True, omit_defaults=True):
    """A reporter's own times are ignored: its clock may be the very thing at fault."""

    type: _Name
    status: Status
    reason: _Optional = ""
    message: str = ""
    profile: _Optional = ""
    filename: _Optional = ""
    process: _Optional = ""

    def finding(self) -> Finding:
        type_, profile, filename, process = condition_key(
            self.type, self.profile, self.filename, self.process
        )
        return Finding(type_, self.status, self.reason, clip(self.message), profile, filename, process)


class Report(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The data of `condition.reported.v1`."""

    subject: ReportedSubject
    condition: ReportedCondition
    node: _Optional | None = None
    ttl_seconds: Annotated[float, Meta(gt=0, le=MAX_TTL_SECONDS)] | None = None


class Reported(Struct, frozen=True, omit_defaults=True):
    """A report as the body of a fact."""

    ref: str
    uid: str
    node: str | None
    finding: Finding
    ttl: float | None = None
    # The partition of `events` that it came through, and that a renewal will come through.
    # It is -1 for an entry that was found in a status.
    via: int = 0


class ReportDue(Struct, frozen=True):
    """A report's time to live has passed, unless a renewal was ahead of this in `events`."""

    ref: str
    node: str | None
    key: Key
    due: float


_decode = msgspec.json.Decoder(Report).decode


def parse_report(data: bytes | object) -> Report:
    """From JSON, or from what JSON was parsed into."""
    try:
        if isinstance(data, bytes):
            return _decode(data.removeprefix(b"\xef\xbb\xbf"))
        return msgspec.convert(data, Report)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InvalidReport(f"not a valid report: {error}") from None
