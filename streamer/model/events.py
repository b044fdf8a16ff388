"""What streamer observed, before it is encoded as a CloudEvent."""

from typing import Any, Literal

from msgspec import Struct

TYPE_PREFIX = "dev.streamer."
ADDED = "dev.streamer.resource.added.v1"
UPDATED = "dev.streamer.resource.updated.v1"
DELETED = "dev.streamer.resource.deleted.v1"
CONDITIONS = "dev.streamer.conditions.v1"
TRANSITION = "dev.streamer.transition.v1"
REPORTED = "dev.streamer.condition.reported.v1"
HEARTBEAT = "dev.streamer.engine.heartbeat.v1"
REPORT_DUE = "dev.streamer.engine.report-due.v1"
REBUILD = "dev.streamer.engine.rebuild.v1"
REJECTED = "dev.streamer.rejected.v1"
# Routed to the modules that watch the resource, and never published.
WATCH_STATE = "dev.streamer.engine.watch-state"

REBUILD_REF = "streamer//rebuild"

RESOURCE_TYPES = frozenset({ADDED, UPDATED, DELETED})


class Event(Struct, frozen=True):
    """One observation.

    For a resource event `data` is the redacted object. A deletion that was found by a relist, or an
    object that stopped matching the module's selectors, may hold no more than apiVersion, kind, and
    the metadata's namespace, name and uid. For a module's own event it is the Struct that was observed.
    """

    type: str
    ref: str
    at: float
    data: Any
    id: str = ""

    @property
    def resource(self) -> str:
        """Equal to `Resource.name`."""
        return self.ref.partition("/")[0]


class WatchState(Struct, frozen=True):
    """The data of WATCH_STATE. `synced` follows each complete list, so absence can be judged."""

    state: Literal["synced", "absent", "forbidden"]


class Cause(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The event behind a transition, with the log line if one was the cause."""

    source: str
    id: str
    line: str | None = None
    line_number: int | None = None
