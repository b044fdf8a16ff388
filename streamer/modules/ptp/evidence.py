"""What one run of a daemon has shown, by source, and how it ages. It knows file numbers, not profiles."""

import copy
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from streamer.modules.ptp.observations import Clock, Metrics, Port, Profiles, ProxyValue

CRASH_WINDOW_SECONDS = 60
CRASH_LOOP_EXITS = 3
# A crash loop is over once the process has stayed up this long.
STEADY_SECONDS = 10
# How long a state is kept while we wait for the next sample to confirm or replace it.
BRIDGE_SECONDS = 5


class Run(Struct, frozen=True, omit_defaults=True):
    state: str  # As in `Process`.
    at: float
    detail: str = ""
    exits: tuple[float, ...] = ()
    looping: bool = False

    @property
    def up(self) -> bool:
        return self.state in ("started", "heard")


class Reading(Struct, frozen=True, omit_defaults=True):
    clock: Clock
    expires: float | None = None
    weak: bool = False  # Our inference and not a sample, so any source that can tell goes first.


class PortReading(Struct, frozen=True):
    port: Port
    at: float


class ProxyReading(Struct, frozen=True, omit_defaults=True):
    value: ProxyValue
    at: float
    relock: tuple[float, ProxyValue] | None = None  # A lock that counts if it lasts until then.


class Health(Struct, frozen=True, omit_defaults=True):
    """`unconfirmed` follows a takeover. It and `unreadable` turn `lapsed` if they last."""

    state: Literal["readable", "unconfirmed", "unreadable", "lapsed"]
    since: float = 0  # Later than now while we are more patient than usual.
    message: str = ""


class Evidence(Struct, omit_defaults=True):
    """Stored values are never changed: work on a `thawed` copy."""

    health: dict[str, Health] = {}
    # When the evidence began: under "" for all files, and by number for one that restarted since.
    began: dict[str, float] = {}
    # By `<process>/<number>`, or "" for all: a lock that another source told of before then is void.
    voided: dict[str, float] = {}

    applying: bool = False
    listed: Profiles | None = None
    listed_is_current: bool = False
    listed_is_due: bool = False  # An apply has stopped everything, and not yet said what follows.
    lost_lines: bool = False
    runs: dict[str, Run] = {}
    ports: dict[str, PortReading] = {}
    clocks: dict[str, Reading] = {}
    clock_classes: dict[int, int] = {}
    boundary_clocks: tuple[int, ...] = ()  # Files with a T-BC verdict, which outlasts the verdict itself.
    active_members: tuple[str, ...] = ()

    metrics: Metrics | None = None
    metrics_at: float = 0
    metrics_changed: dict[str, float] = {}  # When each process and port took its present level.
    metrics_restarts: dict[str, tuple[float, ...]] = {}

    proxy: dict[str, ProxyReading] = {}

    def thawed(self) -> "Evidence":
        fresh = copy.copy(self)
        for name in self.__struct_fields__:
            if type(value := getattr(self, name)) is dict:
                setattr(fresh, name, dict(value))
        return fresh

    def began_at(self, number: int) -> float | None:
        return max(self.began[""], self.began.get(str(number), 0)) if self.began else None

    def forget_file(self, number: int) -> None:
        self.runs = {key: run for key, run in self.runs.items() if not key.endswith(f"/{number}")}
        self.ports = {key: each for key, each in self.ports.items() if each.port.number != number}
        self.clocks = {key: each for key, each in self.clocks.items() if each.clock.number != number}
        self.clock_classes.pop(number, None)
        self.boundary_clocks = tuple(each for each in self.boundary_clocks if each != number)

    def forget_log(self, now: float) -> None:
        """Lines were missed. Clocks repeat themselves, so they get a moment to do that."""
        self.applying = self.listed_is_current = False
        self.lost_lines = True
        self.runs, self.ports, self.clock_classes, self.active_members = {}, {}, {}, ()
        self.clocks = {
            key: replace(each, expires=min(each.expires, now + BRIDGE_SECONDS), weak=True)
            for key, each in self.clocks.items()
            if each.expires is not None
        }

    def age(self, now: float, expiry: float) -> None:
        for source, health in list(self.health.items()):
            if health.state in ("unconfirmed", "unreadable") and now >= health.since + expiry:
                self.health[source] = replace(health, state="lapsed")
        if self.metrics and now >= self.metrics_at + expiry:
            self.metrics, self.metrics_changed = None, {}
            self.health["metrics"] = replace(self.health.get("metrics", Health("lapsed")), state="lapsed")
        for key, reading in list(self.clocks.items()):
            if reading.expires is not None and now >= reading.expires:
                del self.clocks[key]
                if reading.clock.process == "ptp4l" and reading.clock.state == "HOLDOVER":
                    free = replace(reading.clock, state="FREERUN")
                    self.clocks[key] = Reading(free, reading.expires + BRIDGE_SECONDS, weak=True)
        for key, run in list(self.runs.items()):
            if run.looping and run.up and now >= run.at + STEADY_SECONDS:
                self.runs[key] = replace(run, looping=False)
        for key, held in list(self.proxy.items()):
            if held.relock and now >= held.relock[0]:
                self.proxy[key] = ProxyReading(held.relock[1], held.at)

    def deadlines(self, expiry: float) -> Iterator[float]:
        """Every time at which `age` would change something."""
        yield from (
            h.since + expiry for h in self.health.values() if h.state in ("unconfirmed", "unreadable")
        )
        if self.metrics:
            yield self.metrics_at + expiry
        yield from (each.expires for each in self.clocks.values() if each.expires is not None)
        yield from (run.at + STEADY_SECONDS for run in self.runs.values() if run.looping and run.up)
        yield from (held.relock[0] for held in self.proxy.values() if held.relock)
