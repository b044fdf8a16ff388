"""The log reducer: lines and a time in, a few observations out.

A change of state comes out at once. Offsets come out as one summary per interval, which also renews
the states that should repeat. Nothing here needs to be saved: a new reducer may take over mid-log.
"""

import math
from collections.abc import Iterable

from streamer.modules.ptp.limits import Limits
from streamer.modules.ptp.log import patterns
from streamer.modules.ptp.log.applies import Listing
from streamer.modules.ptp.log.history import History
from streamer.modules.ptp.log.processes import Processes
from streamer.modules.ptp.log.servos import Track
from streamer.modules.ptp.observations import (
    Apply,
    Clock,
    ClockClass,
    HaMember,
    LockState,
    Observation,
    Offsets,
    Port,
    Process,
    Source,
)
from streamer.modules.ptp.options import Options
from streamer.modules.ptp.profiles import names_profile

MAX_LINE_BYTES = 4096
_MAX_QUOTED_CHARS = 500
_MAX_TRACKS = 128
_LISTING_IDLE_SECONDS = 15.0
_VERDICTS: dict[str, LockState] = {"0": "FREERUN", "1": "HOLDOVER", "2": "LOCKED"}
_SYNCE_STATES: dict[str, LockState] = {"LOCKED": "LOCKED", "LOCKED_HO_ACQ": "LOCKED", "HOLDOVER": "HOLDOVER"}
_JUDGES = ("T-BC", "T-GM", "dpll", "gnss")


class LogReducer:
    """Call `feed` with what arrives, and `tick` a few times a second whether or not anything did."""

    def __init__(self, options: Options, limits: Iterable[Limits] = ()) -> None:
        self.lines = 0
        self.skipped = 0
        self._options = options
        self._limits: tuple[Limits, ...] = ()
        self._logged: dict[int, Limits] = {}
        self._processes = Processes()
        self._listing: Listing | None = None
        self._tracks: dict[tuple[str, int, str], Track] = {}
        self._by_prefix: dict[tuple[bytes, bytes], Track] = {}
        self._ports: dict[int, dict[int, str]] = {}
        self._summary_due: float | None = None
        self._out: list[Observation] = []
        self._history = History()
        self._now = 0.0
        self.configure(limits)

    def configure(self, limits: Iterable[Limits]) -> None:
        """Takes new thresholds. They hold from the next line on."""
        self._limits = tuple(limits)
        expected = self._processes.expected
        expected.clear()
        for each in self._logged.values() or self._limits:
            for process in (*each.processes, *self._limits_of(each.number).processes):
                expected.setdefault(process, set()).add(each.number)
        for track in self._tracks.values():
            track.set_limits(self._limits_of(track.number))
            track.ttl = self._ttl(track.limits)

    def feed(self, data: bytes, now: float) -> list[Observation]:
        """Takes whole lines, with or without the kubelet's timestamps. `now` is when they arrived."""
        self._now = now
        lines = data.split(b"\n")
        if not lines[-1]:
            lines.pop()
        self.lines += len(lines)
        servo_line, by_prefix = patterns.SERVO_LINE.match, self._by_prefix
        for line in lines:
            if match := servo_line(line):
                process, stamp, name, digits, servo, rest = match.groups()
                track, offset = by_prefix.get((process, name)), int(digits)
                if track and track.low < offset < track.high and servo in b"23" and b"hold" not in rest:
                    track.offsets.append(offset)
                else:
                    self._servo_line(process, float(stamp), name, offset, servo, rest, line)
            elif not self._other_line(line[:MAX_LINE_BYTES].decode(errors="replace").rstrip("\r")):
                self.skipped += 1
        return self.tick(now)

    def tick(self, now: float) -> list[Observation]:
        self._now = now
        self._changed(self._processes.settle(now))
        if self._listing and now - self._listing.at >= _LISTING_IDLE_SECONDS:
            self._end_listing()
        for track in self._tracks.values():
            track.note_time(now)
            if track.in_range_since:
                self._emit(track.relock_if_due(now, self._options.relock_seconds))
        if self._summary_due is None or now >= self._summary_due:
            if self._summary_due is not None:
                self._summarise(self._tracks.values())
            self._summary_due = now + min(self._options.summary_seconds, self._options.expiry_seconds / 3)
        return self._drain()

    def replay(self, data: bytes, now: float) -> None:
        """Takes lines from long before the follow began. What they add up to is held for `end_replay`."""
        self._history.add(self.feed(data, now))

    def end_replay(self) -> list[Observation]:
        """Gives only what still holds. Clocks must speak again, since an old lock proves nothing."""
        history, self._history = self._history, History()
        history.add(self._processes.settle(math.inf))
        self._tracks.clear()
        self._by_prefix.clear()
        return history.standing()

    def gap(self, message: str) -> list[Observation]:
        """Lines may have been lost here, so everything must be heard again."""
        self._forget()
        self._listing, self._logged, self._processes.applying = None, {}, False
        self.configure(self._limits)
        return [*self._drain(), Source("log", "gap", message)]

    def finish(self) -> list[Observation]:
        """The log has ended: gives what was waiting for a later line."""
        self._changed(self._processes.settle(math.inf))
        self._end_listing()
        self._summarise(self._tracks.values())
        return self._drain()

    def _servo_line(
        self, process: bytes, stamp: float, name: bytes, offset: int, servo: bytes, rest: bytes, raw: bytes
    ) -> None:
        named, parts = patterns.SERVO_NAME.match(name.decode()), patterns.LINE.match(_text(raw))
        if not named or not parts:
            self.skipped += 1
            return
        line, program = parts["line"], process.decode()
        number = self._number(program, named[1])
        self._changed(self._processes.heard(program, number, line))
        track = self._servo(program, number, named[2])
        if len(self._by_prefix) < _MAX_TRACKS:
            self._by_prefix[process, name] = track
        track.keep(offset)
        good = servo in b"23" and track.limits.admits(offset)
        state: LockState = "HOLDOVER" if b"holdover" in rest else "LOCKED" if good else "FREERUN"
        self._sample(track, state, stamp, line)

    def _other_line(self, whole: str) -> bool:
        parts = patterns.LINE.match(whole)
        assert parts
        line, text = parts["line"][:_MAX_QUOTED_CHARS], parts["text"]
        if tagged := patterns.TAGGED.match(text):
            process = tagged["process"]
            number = self._number(process, tagged["number"])
            # The daemon writes some lines in a process's name; those have no fraction in their stamp.
            if (
                not parts["klog"]
                and process not in _JUDGES
                and ("." in tagged["stamp"] or process == "chronyd")
            ):
                self._changed(self._processes.heard(process, number, line))
            return self._tagged(process, number, float(tagged["stamp"]), tagged["text"], line)
        if parts["klog"]:
            if self._listing:
                self._listing.close_conf()
            return self._apply_step(text, line) or self._process_step(text, line)
        return self._listing is not None and self._listing.continuation(text)

    def _tagged(self, process: str, number: int, stamp: float, text: str, line: str) -> bool:
        if match := patterns.PROCESS_STATUS.match(text):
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
            self._port(number, int(match[1]), match[2] or "", match[3], match[4], line)
        elif match := patterns.RMS.match(text):
            worst = int(match[3])
            self._summed(self._servo(process, number, match[1] or ""), 2, -worst, worst, 0, stamp, line)
        elif match := patterns.REDUCED.match(text):
            count, low, high = int(match[2]), int(match[3]), int(match[4])
            track = self._servo(process, number, match[1] or "")
            self._summed(track, count, low, high, float(match[5]), stamp, line)
        elif process == "synce4l" and (match := patterns.SYNCE.match(text)):
            self._out.append(
                Clock(process, number, _SYNCE_STATES.get(match[1], "FREERUN"), match[2], line=line)
            )
        elif process == "chronyd" and (match := patterns.CHRONY.match(text)):
            self._out.append(Clock(process, number, "LOCKED" if match[1] else "FREERUN", line=line))
        elif process == "ts2phc" and patterns.PULSE_LOST.match(text):
            tracks = [each for key, each in self._tracks.items() if key[:2] == (process, number)]
            for track in tracks or [self._track(process, number, "")]:
                track.keep(None)
                self._sample(track, "FREERUN", stamp, line)
        elif match := patterns.VERDICT.match(text):
            return self._verdict(process, number, *match.groups(""), line=line)
        else:
            return False
        return True

    def _verdict(
        self, process: str, number: int, interface: str, pairs: str, status: str, digit: str, *, line: str
    ) -> bool:
        words = pairs.split()
        values = {
            key: int(value) for key, value in zip(words[::2], words[1::2], strict=True) if _whole(value)
        }
        if status:
            track = self._track(status[:4], number, "")
            track.interface = interface  # It is `unknown` at first, and the verdict is the node's anyway.
        elif process in ("dpll", "gnss") and values:
            track = self._track(process, number, interface)
        elif process == "ts2phc" and "nmea_status" in values:
            track = self._track(process, number, "nmea")
        else:
            return False
        track.keep(values.get("offset"))
        track.fix, track.heard = values.get("gnss_status"), self._now
        self._emit(track.declare(_VERDICTS.get(digit, "UNKNOWN"), line))
        return True

    def _port(self, number: int, port: int, interface: str, before: str, state: str, line: str) -> None:
        if port == 0:
            return
        ports = self._ports.setdefault(number, {})
        ports[port] = state
        self._out.append(Port(number, port, state, interface, line))
        if "SLAVE" in ports.values():
            return
        # An uncalibrated port feeds the servo too, so a lock may be lost from there as well.
        track = self._tracks.get(("ptp4l", number, ""))
        feeding = "UNCALIBRATED" in ports.values()
        if before == "SLAVE" or (before == "UNCALIBRATED" and track and not feeding):
            self._emit(self._track("ptp4l", number, "").hold_over(self._now, line))

    def _apply_step(self, text: str, line: str) -> bool:
        if text.startswith("in applyNodePTPProfiles"):
            self._end_listing()
            self._processes.applying = True
            self._out.append(Apply("stopping", line))
        elif text.startswith("updating NodePTPProfiles to:"):
            self._forget()
            self._processes.applying = False
            self._listing = Listing(complete=True, at=self._now, line=line)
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
            self._processes.stopping(match[1], line, self._now)
        elif match := patterns.EXITED.match(text):
            self._processes.exited(
                match[1], match[2].removesuffix(", attempting to restart"), line, self._now
            )
        elif match := patterns.DELAYED.match(text):
            # Also said while profiles are being listed, when file numbers are not settled yet.
            for number in [] if self._listing else self._processes.numbers(match[1]):
                self._out.append(Process(match[1], number, "delayed", line=line))
        else:
            return False
        return True

    def _open_listing(self) -> Listing:
        self._listing = self._listing or Listing(complete=False, at=self._now)
        self._listing.at = self._now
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
                self._restart_clocks(change.process, change.number)
            self._out.append(change)

    def _restart_clocks(self, process: str, number: int) -> None:
        """A new run of a process owes nothing to the last: its first reading must come out."""
        judged = _JUDGES if process in ("ptp4l", "ts2phc") else ()
        for key in [key for key in self._tracks if key[1] == number and key[0] in (process, *judged)]:
            del self._tracks[key]
        self._by_prefix.clear()
        if process == "ptp4l":
            self._ports.pop(number, None)

    def _forget(self) -> None:
        self._processes.forget()
        self._tracks.clear()
        self._by_prefix.clear()
        self._ports.clear()

    def _number(self, process: str, digits: str | None) -> int:
        return int(digits) if digits else next(iter(self._processes.numbers(process)), 0)

    def _servo(self, process: str, number: int, name: str) -> Track:
        if process == "ptp4l":
            return self._track(process, number, "")
        if process == "ts2phc" and (process, number, "") in self._tracks:
            del self._tracks[process, number, ""]
            self._out.append(Clock(process, number, "UNKNOWN", ttl_seconds=0))  # It stood in for this one.
        return self._track(process, number, name or "CLOCK_REALTIME")

    def _track(self, process: str, number: int, interface: str) -> Track:
        key = (process, number, interface)
        if key not in self._tracks:
            if len(self._tracks) >= _MAX_TRACKS:
                del self._tracks[next(iter(self._tracks))]
                self._by_prefix.clear()
            limits = self._limits_of(number)
            self._tracks[key] = Track(process, number, interface, limits, self._ttl(limits))
        return self._tracks[key]

    def _limits_of(self, number: int) -> Limits:
        if logged := self._logged.get(number):
            return next(
                (each for each in self._limits if names_profile(logged.profile, each.profile)), logged
            )
        return next((each for each in self._limits if each.number == number), Limits(number))

    def _ttl(self, limits: Limits) -> float:
        return max(self._options.expiry_seconds, 2 * limits.summary_seconds + self._options.summary_seconds)

    def _summed(
        self, track: Track, count: int, low: int, high: int, mean: float, stamp: float, line: str
    ) -> None:
        """A summary line has no servo state, so its extremes decide."""
        track.keep_summed(count, low, high, mean)
        ports = self._ports.get(track.number, {}).values() if track.process == "ptp4l" else ()
        # The last summary of a lost source is printed after the loss.
        if track.holdover_until and "SLAVE" not in ports:
            return
        good = track.limits.admits(low) and track.limits.admits(high)
        self._sample(track, "LOCKED" if good else "FREERUN", stamp, line)

    def _sample(self, track: Track, state: LockState, stamp: float, line: str) -> None:
        track.heard = self._now
        self._emit(track.sample(state, stamp, self._now, self._options.relock_seconds, line))

    def _summarise(self, tracks: Iterable[Track]) -> None:
        if clocks := tuple(summary for track in tracks if (summary := track.summary(self._now))):
            self._out.append(Offsets(clocks))

    def _emit(self, clock: Clock | None) -> None:
        if clock:
            self._out.append(clock)

    def _drain(self) -> list[Observation]:
        out, self._out = self._out, []
        return out


def _text(raw: bytes) -> str:
    return raw[:_MAX_QUOTED_CHARS].decode(errors="replace").rstrip("\r")


def _whole(digits: str) -> bool:
    return "." not in digits and len(digits) <= 18
