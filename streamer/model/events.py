"""What streamer observed, before it is encoded as a CloudEvent."""

from typing import Literal

from msgspec import Struct

from streamer.model.resources import Json, resource_of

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
HEARTBEAT_REF = "streamer//heartbeat-{partition}"

RESOURCE_TYPES = frozenset({ADDED, UPDATED, DELETED})
# The longest that an observation which changes nothing waits for its commit.
RENEWAL_WAIT_SECONDS = 10


class Event(Struct, frozen=True):
    """One observation. `at` is when it happened.

    For a resource event `data` is the redacted object. A deletion that was found by a relist, or an
    object that stopped matching the module's selectors, may hold no more than apiVersion, kind, and
    the metadata's namespace, name and uid. For a module's own event it is the Struct that was observed.
    """

    type: str
    ref: str
    at: float
    data: Json | Struct
    id: str = ""
    # It was read from a backlog, some time after it happened.
    replayed: bool = False

    @property
    def resource(self) -> str:
        """Equal to `Resource.name`."""
        return resource_of(self.ref)

    @property
    def object(self) -> Json:
        """The data of a resource event."""
        if not isinstance(self.data, dict):
            raise TypeError(f"an event of the type {self.type} holds no object")
        return self.data

    @property
    def observation(self) -> Struct:
        """The data of WATCH_STATE, or of a module's own event."""
        if isinstance(self.data, dict):
            raise TypeError(f"an event of the type {self.type} holds an object")
        return self.data


class WatchState(Struct, frozen=True):
    """The data of WATCH_STATE. `synced` follows each complete list, so absence can be judged.

    Only a `Watching` intent can be `failing`. For any other watch, the module stalls instead.
    """

    state: Literal["synced", "absent", "forbidden", "failing"]
    # Of the module's `Watching` intents that this is about.
    revisions: tuple[int, ...] = ()
    cause: str = ""


class Cause(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The event behind a transition, with the log line if one was the cause."""

    source: str
    id: str
    line: str | None = None
    line_number: int | None = None
    # Why it happened, in words, where the source tells.
    detail: str | None = None
