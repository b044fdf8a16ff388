"""What is observed about one daemon. Each class is the data of one public event type.

`number` is the N of `ptp4l.N.config`. `line` is the log line that told us. Offsets are nanoseconds.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from streamer.model.resources import PODS, Subject
from streamer.modules.ptp.profiles import Profile

LockState = Literal["LOCKED", "HOLDOVER", "FREERUN", "UNKNOWN"]
SourceName = Literal["proxy", "log", "metrics"]
Number = Annotated[int, Meta(ge=0, le=999)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class Record(Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class Observation(Record, frozen=True, kw_only=True):
    """Reducers leave these three empty, and `Daemon.event` fills them in."""

    subject: Subject | None = None
    node: str = ""
    restarts: int = 0


class Apply(Observation, frozen=True):
    """The daemon began to stop every process in order to apply profiles, or has stopped them."""

    phase: Literal["stopping", "stopped"]
    line: str = ""


class NumberedProfile(Record, frozen=True):
    number: Number
    profile: Profile
    error: str = ""


class Profiles(Observation, frozen=True):
    """The profiles that the daemon applied. Not `complete` if we came in halfway through the list."""

    profiles: tuple[NumberedProfile, ...]
    complete: bool
    line: str = ""


class Process(Observation, frozen=True):
    """A process started or ended.

    `heard` is a sign of life from one that we did not see start. `stopped` has no known cause.
    `unknown` is one of several with one name, of which one ended. `delayed` is held back on purpose.
    """

    process: str
    number: Number
    state: Literal["started", "heard", "reconfiguring", "exited", "stopped", "delayed", "unknown"]
    detail: str = ""
    line: str = ""
    age_seconds: Seconds = 0  # How old the line was when it was read, as in a backlog.


class Port(Observation, frozen=True):
    """A port of ptp4l changed state. Older linuxptp gives no interface."""

    number: Number
    port: Number
    state: str
    interface: str = ""
    line: str = ""


class Clock(Observation, frozen=True):
    """A clock changed state. With `ttlSeconds`, the state must be renewed in that time.

    `process` is ptp4l, phc2sys, ts2phc, chronyd, synce4l, T-BC, T-GM, dpll or gnss.
    """

    process: str
    number: Number
    state: LockState
    interface: str = ""
    offset: Int64 | None = None
    fix: Int64 | None = None
    excursions: Int64 = 0
    ttl_seconds: Seconds | None = None
    line: str = ""


class OffsetSummary(Record, frozen=True):
    clock: Clock
    count: int
    min: int | None = None
    max: int | None = None
    mean: float | None = None


class Offsets(Observation, frozen=True):
    """The offsets of each clock that spoke during one interval. It renews their states."""

    clocks: tuple[OffsetSummary, ...]


class ClockClass(Observation, frozen=True):
    """The clock class changed."""

    number: Number
    clock_class: Number
    line: str = ""


class HaMember(Observation, frozen=True):
    """phc2sys took up or left a member of a highly available set."""

    profile: str
    active: bool
    line: str = ""


class Source(Observation, frozen=True):
    """A source of evidence can be read, cannot be read, or may have lost something (`gap`)."""

    source: SourceName
    state: Literal["readable", "unreadable", "gap"]
    message: str = ""
    api_server_down: bool = False


class CardClock(Record, frozen=True):
    """A clock as metrics name it: by process and card alias."""

    process: str
    interface: str
    state: LockState
    offset: Int64 | None = None
    fix: Int64 | None = None


class ProcessLevel(Record, frozen=True):
    process: str
    number: Number
    up: bool
    starts: Int64 = 0


class Metrics(Observation, frozen=True):
    """Every level that the daemon's metrics showed at one poll."""

    processes: tuple[ProcessLevel, ...] = ()
    clocks: tuple[CardClock, ...] = ()
    ports: dict[str, str] = {}
    clock_classes: dict[str, Number] = {}  # By config file, or under "" where metrics name none.
    active_profiles: tuple[str, ...] = ()
    synce_quality: dict[str, Number] = {}  # The highest SSM codes, under `ql` and `extql`.


class ProxyValue(Record, frozen=True):
    """One address of a proxy event. `interface` is a card alias, CLOCK_REALTIME or a SyncE device.

    `state` is the proxy's own word, such as LOCKED or SYNCHRONIZED.
    """

    resource: Literal[
        "lock-state", "os-clock-sync-state", "clock-class", "gnss-sync-status", "synce-state", "synce-quality"
    ]
    interface: str
    state: str = ""
    offset: Int64 | None = None
    fix: Int64 | None = None
    clock_class: Number | None = None
    ql: Number | None = None
    ext_ql: Number | None = None


class Proxy(Observation, frozen=True):
    """What the node's cloud-event-proxy pushed, or gave as its current state."""

    values: tuple[ProxyValue, ...]


EVENT_TYPES: dict[type[Observation], str] = {
    kind: f"dev.streamer.ptp.{what}.v1"
    for kind, what in (
        (Apply, "apply"),
        (Profiles, "profiles"),
        (Process, "process"),
        (Port, "port"),
        (Clock, "clock"),
        (Offsets, "offsets"),
        (ClockClass, "class"),
        (HaMember, "ha"),
        (Source, "source"),
        (Metrics, "metrics"),
        (Proxy, "proxy"),
    )
}


class Daemon(Struct, frozen=True):
    """One run of the daemon's container. What an earlier run said is never evidence."""

    namespace: str
    name: str
    uid: str
    node: str
    restarts: int = 0

    def event(self, observation: Observation) -> tuple[str, str, Observation]:
        """The type, the ref and the data of an observation's event."""
        subject = Subject("v1", "Pod", self.namespace, self.name, self.uid)
        data = replace(observation, subject=subject, node=self.node, restarts=self.restarts)
        return EVENT_TYPES[type(observation)], PODS.ref(self.namespace, self.name), data
