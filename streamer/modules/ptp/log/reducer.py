"""The log reducer: lines and a time in, a few observations out.

A change of state comes out at once. Offsets come out as one summary per interval, which also renews
the states that should repeat. The reducer judges silence, so its time must only pass over parts of the
log that were read. A new reducer can start anywhere in a log, and with a `ReducerState` it misses nothing.
"""

import math
from collections.abc import Iterable
from io import BytesIO

from msgspec import Struct

from streamer.modules.ptp.limits import Limits
from streamer.modules.ptp.log import patterns
from streamer.modules.ptp.log.applies import Listing
from streamer.modules.ptp.log.clocks import VERDICTS, Clocks, ClocksState, Line, TimedLines
from streamer.modules.ptp.log.grandmasters import Grandmasters, GrandmastersState
from streamer.modules.ptp.log.ports import Ports, PortsState
from streamer.modules.ptp.log.processes import Processes, ProcessesState
from streamer.modules.ptp.observations import (
    Apply,
    Clock,
    ClockClass,
    Grandmaster,
    HaMember,
    LockState,
    Observation,
    Port,
    Process,
    Source,
)
from streamer.modules.ptp.options import Options
from streamer.modules.ptp.profiles import names_profile

MAX_LINE_BYTES = 4096
_MAX_QUOTED_CHARS = 500
_SERVOS = ("ptp4l", "phc2sys", "ts2phc")
_LISTING_IDLE_SECONDS = 15.0
_SYNCE_STATES: dict[str, LockState] = {"LOCKED": "LOCKED", "LOCKED_HO_ACQ": "LOCKED", "HOLDOVER": "HOLDOVER"}


class ReducerState(Struct, frozen=True, omit_defaults=True):
    """What a reducer has learned from the lines so far. Its times are on that reducer's clock."""

    clocks: ClocksState = ClocksState()
    ports: PortsState = PortsState()
    processes: ProcessesState = ProcessesState()
    grandmasters: GrandmastersState = GrandmastersState()
    listed: tuple[Limits, ...] = ()
    active_member: str = ""


class LogReducer:
    """Call `feed` with what arrives, and `tick` when the log is known to have had nothing more."""

    def __init__(
        self, options: Options, limits: Iterable[Limits] = (), saved: ReducerState | None = None
    ) -> None:
        saved = saved or ReducerState()
        self.lines = 0
        self.skipped = 0
        self._now = 0.0
        self._limits: tuple[Limits, ...] = ()
        self._listed = {each.number: each for each in saved.listed}
        self._listing: Listing | None = None
        self._active_member = saved.active_member
        self._out: list[Observation] = []
        # What changes with a flapping port waits for that port's next report.
        self._postponed: dict[tuple[type, object], Observation] = {}
        self._ports = Ports(options.summary_seconds, saved.ports)
        self._grandmasters = Grandmasters(saved.grandmasters)
        self._clocks = Clocks(options, self._limits_of, self._ports, self._out.append, saved.clocks)
        self._processes = Processes(saved.processes, self._clocks.last_offset_at)
        self.configure(limits)
        if self._ports.flapping:
            self._follow(self._grandmasters.selected.values())

    def saved(self) -> ReducerState:
        return ReducerState(
            self._clocks.saved(),
            self._ports.saved(),
            self._processes.saved(),
            self._grandmasters.saved(),
            tuple(self._listed.values()),
            self._active_member,
        )

    def configure(self, limits: Iterable[Limits]) -> None:
        """Takes new thresholds. They hold from the next line on."""
        self._limits = tuple(limits)
        expected = self._processes.expected
        expected.clear()
        for each in self._listed.values() or self._limits:
            for process in (*each.processes, *self._limits_of(each.number).processes):
                expected.setdefault(process, set()).add(each.number)
        self._clocks.reconfigure()

    def feed(self, data: bytes, now: float) -> list[Observation]:
        """Takes whole lines, with or without the kubelet's timestamps. `now` is when they were written."""
        self._now = self._clocks.now = self._processes.now = now
        lines = BytesIO(data).readlines()  # It is twice as fast as `split`.
        self.lines += len(lines)
        repeated, may_matter = self._clocks.repeats.get, patterns.MAY_MATTER.match
        for line in lines:
            # A steady clock logs the same few hundred offsets, so most lines need no parsing.
            key = line.partition(b"]:")[2].partition(b" freq ")[0]
            if known := repeated(key):
                track, offset = known
                track.offsets.append(offset)
                track.new_line = line
            elif not ((may_matter(line) or self._listing) and self._parse(line, key)):
                self.skipped += 1
        return self.tick(now)

    def feed_steady(self, timed: TimedLines, start: int, until: float) -> int:
        """The same as `feed` for each line at its own time, as long as that would give and change nothing.

        It takes the lines from `start` that are earlier than `until`, and returns where it stopped.
        """
        if self._processes.endings or timed.keys[start] not in self._clocks.repeats:
            return start
        end = self._clocks.take_repeats(timed, start, min(until, self.due()))
        if end > start:
            self.lines += end - start
            self._now = self._clocks.now = self._processes.now = timed.times[end - 1]
        return end

    def due(self) -> float:
        """The next time at which silence means something. A `tick` at that time dates it exactly."""
        listing = self._listing.at + _LISTING_IDLE_SECONDS if self._listing else math.inf
        return min(self._clocks.due(), self._ports.due(), self._processes.due(), listing)

    def tick(self, now: float) -> list[Observation]:
        self._now = self._clocks.now = self._processes.now = now
        if self._processes.endings:
            self._changed(self._processes.settle(now))
        if self._listing and now >= self._listing.at + _LISTING_IDLE_SECONDS:
            self._end_listing()
        if self._ports.flapping and (reports := self._ports.tick(now)):
            for change, before in reports:
                self._clocks.port(change, before)
            self._send_postponed()
        self._clocks.tick()
        return self._drain()

    def restate(self) -> list[Observation]:
        """Gives the state of every clock again, for a caller that left out the earlier changes."""
        self._clocks.restate()
        return self._drain()

    def gap(self, message: str) -> list[Observation]:
        """Lines may have been lost here, so nothing that is known still holds."""
        self._forget(all_stopped=False)
        self._listing, self._listed = None, {}
        self.configure(self._limits)
        return [*self._drain(), Source("log", "gap", message)]

    def finish(self) -> list[Observation]:
        """The log has ended: gives what was waiting for a later line."""
        self._changed(self._processes.settle(math.inf))
        self._end_listing()
        self._send_postponed()
        self._clocks.summarise()
        return self._drain()

    def _parse(self, whole: bytes, key: bytes) -> bool:
        raw = whole[:MAX_LINE_BYTES].removesuffix(b"\n")
        parts = patterns.LINE.match(raw.decode(errors="replace").rstrip("\r"))
        assert parts
        quoted, text = parts["line"][:_MAX_QUOTED_CHARS], parts["text"]
        if tagged := patterns.TAGGED.match(text):
            process, stamp, text = tagged["process"], tagged["stamp"], tagged["text"]
            number = int(tagged["number"]) if tagged["number"] else self._number(process)
            # The daemon writes some lines in a process's name; those have no fraction in their stamp.
            own = not parts["klog"] and process not in VERDICTS and ("." in stamp or process == "chronyd")
            if own and (changes := self._processes.heard(process, number)):
                self._changed(changes)
            line = Line(process, number, float(stamp), quoted, raw, key)
            return self._tagged(line, text, own=own)
        if parts["klog"]:
            if self._listing:
                self._listing.close_conf()
            return self._apply_step(text, quoted) or self._daemon_line(text, quoted, raw)
        return (self._listing is not None and self._listing.continuation(text)) or self._bare(text, quoted)

    def _tagged(self, line: Line, text: str, *, own: bool) -> bool:
        if line.process in _SERVOS and self._offset(line, text):
            return True
        if self._state(line, text) or (line.process == "ptp4l" and self._ptp4l(line, text)):
            return True
        if own and line.process in _SERVOS and (match := patterns.ANY_OFFSET.match(text)):
            self._clocks.unreadable(line, match[1] or "")
            return True
        return False

    def _offset(self, line: Line, text: str) -> bool:
        if match := patterns.OFFSET.match(text):
            self._clocks.offset(line, match[1] or "", match[2] or "", int(match[3]), match[4], match[5])
        elif match := patterns.RMS.match(text):
            self._clocks.rms(line, match[1] or "", int(match[2]))
        elif match := patterns.REDUCED.match(text):
            count, low, high = int(match[2]), int(match[3]), int(match[4])
            self._clocks.reduced(line, match[1] or "", count, low, high, float(match[5]))
        return match is not None

    def _state(self, line: Line, text: str) -> bool:
        process, number, quoted = line.process, line.number, line.quoted
        if (match := patterns.VERDICT.match(text)) and (match[2] or match[3]):
            return self._clocks.verdict(line, match[1] or "", match[2], match[3] or "", match[4])
        if match := patterns.PROCESS_STATUS.match(text):
            if match[1] == "1":
                self._end_listing()
                self._changed(self._processes.started(process, number, quoted, certain=False))
            else:
                self._changed(self._processes.down(process, number, quoted))
        elif match := patterns.CLOCK_CLASS.match(text):
            self._send(ClockClass(number, int(match[1]), quoted), number)
        elif match := patterns.HA_MEMBER.match(text):
            self._member(match[1], quoted, active=match[2] == "1")
        elif process == "phc2sys" and (match := patterns.SYSTEM_CLOCK_SOURCE.match(text)):
            # With events on, the daemon's own line about this goes to the proxy only.
            if member := self._profile_with(match[1]):
                self._member(member, quoted, active=True)
        elif process == "synce4l" and (match := patterns.SYNCE.match(text)):
            state = _SYNCE_STATES.get(match[1], "FREERUN")
            self._out.append(Clock(process, number, state, match[2], line=quoted))
        elif process == "chronyd" and (match := patterns.CHRONY.match(text)):
            self._out.append(Clock(process, number, "LOCKED" if match[1] else "FREERUN", line=quoted))
        elif match := patterns.ERROR.match(text):
            self._error(line, text, match.lastgroup)
        else:
            return False
        return True

    def _error(self, line: Line, text: str, name: str | None) -> None:
        cause = next(each for each in patterns.ERRORS if each == name)
        process, number = line.process, line.number
        if cause in ("NoSuchDevice", "BadOption"):
            self._processes.error(cause, text, (process, number))
        # An expired leap table also makes ts2phc log that its time is not valid.
        elif cause != "NoTimeOfDay" or not self._ports.recent_cause(process, number, self._now):
            self._ports.error(process, number, cause, self._now)
        if process == "ts2phc" and cause in ("LeapTableExpired", "NoTimeOfDay"):
            self._clocks.pulse_lost(line, cause)

    def _ptp4l(self, line: Line, text: str) -> bool:
        number, quoted = line.number, line.quoted
        if match := patterns.PORT.match(text):
            if port := int(match[1]):  # Port 0 is a management socket.
                change = Port(number, port, match[4], match[2] or "", quoted)
                if sent := self._ports.change(change, match[3], match[5], self._now):
                    self._clocks.port(*sent)
                if change.state == "UNCALIBRATED":
                    self._follow(self._grandmasters.receive_on(number, port, quoted))
        elif match := patterns.LINK.match(text):
            self._ports.link(number, int(match[1]), up=match[3] == "up")
        elif match := patterns.FOREIGN_MASTER.match(text):
            self._grandmasters.foreign_master(number, int(match[1]), match[3])
        elif match := patterns.BEST_MASTER.match(text):
            self._follow(self._grandmasters.select(number, match[2], quoted, local=match[1] == "local"))
        elif match := patterns.SERVING.match(text):
            self._follow(self._grandmasters.serve(number, quoted))
        return match is not None

    def _apply_step(self, text: str, line: str) -> bool:
        if patterns.APPLY_BEGINS.match(text):
            self._end_listing()
            self._processes.applying = True
            self._out.append(Apply("stopping", line))
        elif patterns.LISTING_BEGINS.match(text):
            self._forget(all_stopped=True)
            self._listing = Listing(complete=True, at=self._now, line=line)
            self._out.append(Apply("stopped", line))
        elif match := patterns.PROFILE_FIELD.match(text):
            self._open_listing().field(match[1], match[2] or "", line)
        elif match := patterns.PROFILE_NUMBER.match(text):
            self._open_listing().named(match[1], line).number = int(match[2])
        elif match := patterns.PROFILE_FAILED.match(text):
            self._open_listing().named(match[1], line).error = match[2] or "no cause given"
            self._end_listing()
        elif self._listing and (match := patterns.APPLY_FAILED.match(text)):
            first = min(self._limits, key=lambda each: each.number, default=Limits(0, "a profile"))
            self._listing.fail(match[1] or "no cause given", first.profile, line)
            self._end_listing()
        elif text.startswith("All profiles applied"):
            self._end_listing()
        else:
            return False
        return True

    def _daemon_line(self, text: str, line: str, raw: bytes) -> bool:
        processes = self._processes
        if match := patterns.COMMAND.match(text):
            self._end_listing()
            for number in [int(match[2])] if match[2] else processes.numbers(match[1])[:1]:
                self._changed(processes.started(match[1], number, line, certain=True))
        elif match := patterns.STOPPING.match(text):
            processes.stopping(match[1], line)
        elif match := patterns.EXITED.match(text):
            processes.exited(match[1], match[2], line)
        elif match := patterns.DELAYED.match(text):
            # Also logged while profiles are being listed, when file numbers are not settled yet.
            for number in [] if self._listing else processes.numbers(match[1]):
                self._out.append(Process(match[1], number, "delayed", line=line))
        elif match := patterns.GRANDMASTER_STATE.match(text):
            self._clocks.grandmaster_state(Line("GM", self._number("ts2phc"), 0, line, raw, b""), match[1])
        elif match := patterns.HOLDOVER_TIMERS.match(text):
            self._clocks.holdover_timers(int(match[1]) if match[1] else None, int(match[2] or match[3]))
        else:
            return self._data_set(text, line)
        return True

    def _bare(self, text: str, line: str) -> bool:
        processes = self._processes
        if patterns.BAD_OPTION.match(text):
            processes.error("BadOption", text)
        elif match := patterns.BAD_FILE.match(text):
            processes.bad_file(match[1], int(match[2]))
        else:
            return self._data_set(text, line)
        return True

    def _data_set(self, text: str, line: str) -> bool:
        if match := patterns.DATA_SET_FIELD.match(text):
            numbers = self._processes.numbers("ptp4l")
            self._follow(self._grandmasters.data_set_field(match[1], match[2], numbers, line.strip()))
        return match is not None

    def _member(self, profile: str, line: str, *, active: bool) -> None:
        """The daemon also logs state 0 for the active member, whenever phc2sys looks at its ports again."""
        same = names_profile(profile, self._active_member) or names_profile(self._active_member, profile)
        if active:
            self._active_member = profile
        if active or not same:
            self._send(HaMember(profile, active, line), active or profile)

    def _profile_with(self, interface: str) -> str:
        number = self._ports.number_of(interface)
        if number is not None:
            return self._limits_of(number).profile
        return next((each.profile for each in self._limits if interface in each.cards), "")

    def _follow(self, changes: Iterable[Grandmaster]) -> None:
        for change in changes:
            self._send(change, change.number)

    def _send(self, observation: Observation, about: object) -> None:
        if self._ports.flapping:
            self._postponed[type(observation), about] = observation
        else:
            self._send_postponed()
            self._out.append(observation)

    def _send_postponed(self) -> None:
        self._out += self._postponed.values()
        self._postponed.clear()

    def _open_listing(self) -> Listing:
        self._listing = self._listing or Listing(complete=False, at=self._now)
        self._listing.at = self._now
        return self._listing

    def _end_listing(self) -> None:
        listing, self._listing = self._listing, None
        if listing and (profiles := listing.profiles()):
            self._out.append(profiles)
            if profiles.complete:
                self._listed = {
                    each.number: Limits(
                        each.number,
                        each.profile.name,
                        each.profile.processes,
                        summary_seconds=each.profile.summary_seconds,
                        reduce_seconds=each.profile.reduce_seconds,
                        filters_log=each.profile.filters_log,
                    )
                    for each in profiles.profiles
                }
                self.configure(self._limits)

    def _changed(self, changes: list[Process]) -> None:
        for change in changes:
            if change.state != "heard":
                self._clocks.restart(change.process, change.number)
                if change.process == "ptp4l":
                    self._send_postponed()
                    self._ports.forget(change.number)
                    self._grandmasters.forget(change.number)
            self._out.append(change)

    def _forget(self, *, all_stopped: bool) -> None:
        self._processes.forget(all_stopped=all_stopped)
        self._clocks.forget()
        self._ports.forget()
        self._grandmasters.forget()
        self._postponed.clear()
        self._active_member = ""

    def _number(self, process: str) -> int:
        """The file of a line that names none."""
        return next(iter(self._processes.numbers(process)), 0)

    def _limits_of(self, number: int) -> Limits:
        if listed := self._listed.get(number):
            return next(
                (each for each in self._limits if names_profile(listed.profile, each.profile)), listed
            )
        return next((each for each in self._limits if each.number == number), Limits(number))

    def _drain(self) -> list[Observation]:
        out = self._out.copy()
        self._out.clear()
        return out
