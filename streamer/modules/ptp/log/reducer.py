"""The log reducer: lines and a time in, a few observations out.

A change of state comes out at once. Offsets come out as one summary per interval, which also renews
the states that should repeat. Nothing here needs to be saved: a new reducer may take over mid-log.
"""

import math
from collections.abc import Iterable

from streamer.modules.ptp.limits import Limits
from streamer.modules.ptp.log import patterns
from streamer.modules.ptp.log.applies import Listing
from streamer.modules.ptp.log.clocks import JUDGES, Clocks
from streamer.modules.ptp.log.processes import Processes
from streamer.modules.ptp.observations import (
    Apply,
    Clock,
    ClockClass,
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


class LogReducer:
    """Call `feed` with what arrives, and `tick` a few times a second whether or not anything did."""

    def __init__(self, options: Options, limits: Iterable[Limits] = ()) -> None:
        self.lines = 0
        self.skipped = 0
        self._limits: tuple[Limits, ...] = ()
        self._logged: dict[int, Limits] = {}
        self._processes = Processes()
        self._listing: Listing | None = None
        self._out: list[Observation] = []
        self._clocks = Clocks(options, self._limits_of, self._out.append)
        self.configure(limits)

    def configure(self, limits: Iterable[Limits]) -> None:
        """Takes new thresholds. They hold from the next line on."""
        self._limits = tuple(limits)
        expected = self._processes.expected
        expected.clear()
        for each in self._logged.values() or self._limits:
            for process in (*each.processes, *self._limits_of(each.number).processes):
                expected.setdefault(process, set()).add(each.number)
        self._clocks.reconfigure()

    def feed(self, data: bytes, now: float) -> list[Observation]:
        """Takes whole lines, with or without the kubelet's timestamps. `now` is when they arrived."""
        self._clocks.now = now
        lines = data.split(b"\n")
        if not lines[-1]:
            lines.pop()
        self.lines += len(lines)
        repeated, may_matter = self._clocks.repeats.get, patterns.MAY_MATTER.match
        for line in lines:
            # A steady clock says the same few hundred things, so most lines need no parsing.
            key = line.partition(b"]:")[2].partition(b" freq ")[0]
            if key and (known := repeated(key)):
                track, state, offset = known
                if track.state == state:
                    track.offsets.append(offset)
                    continue
            if not ((may_matter(line) or self._listing) and self._parse(line[:MAX_LINE_BYTES], key)):
                self.skipped += 1
        return self.tick(now)

    def tick(self, now: float) -> list[Observation]:
        self._clocks.now = now
        self._changed(self._processes.settle(now))
        if self._listing and now - self._listing.at >= _LISTING_IDLE_SECONDS:
            self._end_listing()
        self._clocks.tick()
        return self._drain()

    def end_replay(self) -> list[Observation]:
        """What was fed so far is history. Clocks must speak again, since an old lock proves nothing."""
        self._clocks.forget(ports=False)
        return [*self._processes.settle(math.inf)]

    def gap(self, message: str) -> list[Observation]:
        """Lines may have been lost here, so everything must be heard again."""
        self._processes.forget()
        self._clocks.forget()
        self._listing, self._logged, self._processes.applying = None, {}, False
        self.configure(self._limits)
        return [*self._drain(), Source("log", "gap", message)]

    def finish(self) -> list[Observation]:
        """The log has ended: gives what was waiting for a later line."""
        self._changed(self._processes.settle(math.inf))
        self._end_listing()
        self._clocks.summarise()
        return self._drain()

    def _parse(self, raw: bytes, key: bytes) -> bool:
        parts = patterns.LINE.match(raw.decode(errors="replace").rstrip("\r"))
        assert parts
        line, text = parts["line"][:_MAX_QUOTED_CHARS], parts["text"]
        if tagged := patterns.TAGGED.match(text):
            process, stamp, text = tagged["process"], tagged["stamp"], tagged["text"]
            number = self._number(process, tagged["number"])
            # The daemon writes some lines in a process's name; those have no fraction in their stamp.
            if not parts["klog"] and process not in JUDGES and ("." in stamp or process == "chronyd"):
                self._changed(self._processes.heard(process, number))
            return self._tagged(process, number, float(stamp), text, line, key)
        if parts["klog"]:
            if self._listing:
                self._listing.close_conf()
            return self._apply_step(text, line) or self._process_step(text, line)
        return self._listing is not None and self._listing.continuation(text)

    def _tagged(self, process: str, number: int, stamp: float, text: str, line: str, key: bytes) -> bool:
        clocks = self._clocks
        if process in _SERVOS and (match := patterns.OFFSET.match(text)):
            track = clocks.servo(process, number, match[1])
            clocks.offset(track, int(match[2]), match[3], match[4], stamp, line, key)
        elif (match := patterns.VERDICT.match(text)) and (match[2] or match[3]):
            return clocks.verdict(
                process, number, match[1] or "", match[2], match[3] or "", match[4], line, key
            )
        elif match := patterns.PROCESS_STATUS.match(text):
            if match[1] == "1":
                self._end_listing()
                self._changed(self._processes.started(process, number, line, certain=False))
            else:
                self._changed(self._processes.down(process, number, line))
        elif match := patterns.CLOCK_CLASS.match(text):
            self._out.append(ClockClass(number, int(match[1]), line))
        elif match := patterns.HA_MEMBER.match(text):
            self._out.append(HaMember(match[1], match[2] == "1", line))
        elif process == "ptp4l" and (match := patterns.PORT.match(text)):
            if int(match[1]):  # Port 0 is a management socket.
                clocks.port(Port(number, int(match[1]), match[4], match[2] or "", line), before=match[3])
        elif process in _SERVOS and (match := patterns.RMS.match(text)):
            worst = int(match[3])
            clocks.summed(clocks.servo(process, number, match[1] or ""), 2, -worst, worst, 0, stamp, line)
        elif process in _SERVOS and (match := patterns.REDUCED.match(text)):
            track = clocks.servo(process, number, match[1] or "")
            clocks.summed(track, int(match[2]), int(match[3]), int(match[4]), float(match[5]), stamp, line)
        elif process == "synce4l" and (match := patterns.SYNCE.match(text)):
            state = _SYNCE_STATES.get(match[1], "FREERUN")
            self._out.append(Clock(process, number, state, match[2], line=line))
        elif process == "chronyd" and (match := patterns.CHRONY.match(text)):
            self._out.append(Clock(process, number, "LOCKED" if match[1] else "FREERUN", line=line))
        elif process == "ts2phc" and patterns.PULSE_LOST.match(text):
            clocks.pulse_lost(number, stamp, line)
        else:
            return False
        return True

    def _apply_step(self, text: str, line: str) -> bool:
        if text.startswith("in applyNodePTPProfiles"):
            self._end_listing()
            self._processes.applying = True
            self._out.append(Apply("stopping", line))
        elif text.startswith("updating NodePTPProfiles to:"):
            self._processes.forget()
            self._clocks.forget()
            self._processes.applying = False
            self._listing = Listing(complete=True, at=self._clocks.now, line=line)
            self._out.append(Apply("stopped", line))
        elif match := patterns.PROFILE_FIELD.match(text):
            self._open_listing().field(match[1], match[2] or "", line)
        elif match := patterns.PROFILE_NUMBER.match(text):
            self._open_listing().named(match[1], line).number = int(match[2])
        elif match := patterns.PROFILE_FAILED.match(text):
            self._open_listing().named(match[1], line).error = match[2] or "no cause given"
            self._end_listing()
        elif text.startswith("All profiles applied"):
            self._end_listing()
        else:
            return False
        return True

    def _process_step(self, text: str, line: str) -> bool:
        if match := patterns.COMMAND.match(text):
            self._end_listing()
            for number in [int(match[2])] if match[2] else self._processes.numbers(match[1])[:1]:
                self._changed(self._processes.started(match[1], number, line, certain=True))
        elif match := patterns.STOPPING.match(text):
            self._processes.stopping(match[1], line, self._clocks.now)
        elif match := patterns.EXITED.match(text):
            self._processes.exited(
                match[1], match[2].removesuffix(", attempting to restart"), line, self._clocks.now
            )
        elif match := patterns.DELAYED.match(text):
            # Also said while profiles are being listed, when file numbers are not settled yet.
            for number in [] if self._listing else self._processes.numbers(match[1]):
                self._out.append(Process(match[1], number, "delayed", line=line))
        else:
            return False
        return True

    def _open_listing(self) -> Listing:
        self._listing = self._listing or Listing(complete=False, at=self._clocks.now)
        self._listing.at = self._clocks.now
        return self._listing

    def _end_listing(self) -> None:
        listing, self._listing = self._listing, None
        if listing and (profiles := listing.profiles()):
            self._out.append(profiles)
            if profiles.complete:
                self._logged = {
                    each.number: Limits(each.number, each.profile.name, each.profile.processes)
                    for each in profiles.profiles
                }
                self.configure(self._limits)

    def _changed(self, changes: list[Process]) -> None:
        for change in changes:
            if change.state != "heard":
                self._clocks.restart(change.process, change.number)
            self._out.append(change)

    def _number(self, process: str, digits: str | None) -> int:
        return int(digits) if digits else next(iter(self._processes.numbers(process)), 0)

    def _limits_of(self, number: int) -> Limits:
        if logged := self._logged.get(number):
            return next(
                (each for each in self._limits if names_profile(logged.profile, each.profile)), logged
            )
        return next((each for each in self._limits if each.number == number), Limits(number))

    def _drain(self) -> list[Observation]:
        out = self._out.copy()
        self._out.clear()
        return out
