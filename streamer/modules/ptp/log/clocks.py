"""The clocks that a log speaks of, and what each kind of line does to them."""

from collections.abc import Callable

from streamer.modules.ptp.limits import Limits
from streamer.modules.ptp.log.servos import Track
from streamer.modules.ptp.observations import Clock, LockState, Observation, Offsets, Port
from streamer.modules.ptp.options import Options

# The daemon's own verdicts, where s1 is holdover and not a servo that steps.
JUDGES = ("T-BC", "T-GM", "dpll", "gnss")
_VERDICTS: dict[str, LockState] = {"0": "FREERUN", "1": "HOLDOVER", "2": "LOCKED"}
_MAX_TRACKS = 128
_MAX_REPEATS = 1024
_MAX_KEY_BYTES = 120


class Clocks:
    def __init__(
        self, options: Options, limits_of: Callable[[int], Limits], emit: Callable[[Observation], None]
    ) -> None:
        self.now = 0.0
        # What lines meant, by the part of them that repeats. While that state holds, they add an offset.
        self.repeats: dict[bytes, tuple[Track, LockState, int]] = {}
        self._options, self._limits_of, self._out = options, limits_of, emit
        self._tracks: dict[tuple[str, int, str], Track] = {}
        self._ports: dict[int, dict[int, str]] = {}
        self._summary_due: float | None = None

    def reconfigure(self) -> None:
        for track in self._tracks.values():
            limits = self._limits_of(track.number)
            if limits != track.limits:
                self.repeats.clear()
            track.limits = limits
            track.ttl = self._ttl(track.limits)

    def tick(self) -> None:
        now, options = self.now, self._options
        for track in self._tracks.values():
            track.note_time(now)
            if track.in_range_since:
                self._emit(track.relock_if_due(now, options.relock_seconds))
        if self._summary_due is None or now >= self._summary_due:
            if self._summary_due is not None:
                self.summarise()
            self._summary_due = now + min(options.summary_seconds, options.expiry_seconds / 3)

    def summarise(self) -> None:
        if clocks := tuple(
            summary for track in self._tracks.values() if (summary := track.summary(self.now))
        ):
            self._out(Offsets(clocks))

    def forget(self, *, ports: bool = True) -> None:
        self._tracks.clear()
        self.repeats.clear()
        if ports:
            self._ports.clear()

    def restart(self, process: str, number: int) -> None:
        """A new run of a process owes nothing to the last: its first reading must come out."""
        judged = JUDGES if process in ("ptp4l", "ts2phc") else ()
        for key in [key for key in self._tracks if key[1] == number and key[0] in (process, *judged)]:
            del self._tracks[key]
        self.repeats.clear()
        if process == "ptp4l":
            self._ports.pop(number, None)

    def servo(self, process: str, number: int, name: str) -> Track:
        if process == "ptp4l":
            return self._track(process, number, "")
        if process == "ts2phc" and (process, number, "") in self._tracks:
            del self._tracks[process, number, ""]
            self._out(Clock(process, number, "UNKNOWN", ttl_seconds=0))  # It stood in for this one.
        return self._track(process, number, name or "CLOCK_REALTIME")

    def offset(
        self, track: Track, offset: int, servo: str, rest: str, stamp: float, line: str, key: bytes
    ) -> None:
        good = servo in "23" and track.limits.admits(offset)
        state: LockState = "HOLDOVER" if "holdover" in rest else "LOCKED" if good else "FREERUN"
        track.keep(offset)
        # A bad sample must also interrupt a return to lock, and ts2phc says more after the frequency.
        if state == "LOCKED" and track.process != "ts2phc":
            self._remember(key, track, state)
        self._sample(track, state, stamp, line)

    def summed(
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

    def pulse_lost(self, number: int, stamp: float, line: str) -> None:
        tracks = [each for key, each in self._tracks.items() if key[:2] == ("ts2phc", number)]
        for track in tracks or [self._track("ts2phc", number, "")]:
            track.keep(None)
            self._sample(track, "FREERUN", stamp, line)

    def verdict(
        self,
        process: str,
        number: int,
        interface: str,
        pairs: str,
        kind: str,
        digit: str,
        line: str,
        key: bytes,
    ) -> bool:
        """Whether the line was one that we know."""
        words = pairs.split()
        values = dict(zip(words[::2], words[1::2], strict=True))
        if kind:
            track = self._track(kind, number, "")
            track.interface = interface  # It is `unknown` at first, and the verdict is the node's anyway.
        elif process in ("dpll", "gnss") and values:
            track = self._track(process, number, interface)
        elif process == "ts2phc" and "nmea_status" in values:
            track = self._track(process, number, "nmea")
        else:
            return False
        track.keep(_whole(values.get("offset")))
        track.fix, track.heard = _whole(values.get("gnss_status")), self.now
        state = _VERDICTS.get(digit, "UNKNOWN")
        if process in (*JUDGES, "GM"):
            self._remember(key, track, state)
        self._emit(track.declare(state, line))
        return True

    def port(self, change: Port, before: str) -> None:
        ports = self._ports.setdefault(change.number, {})
        ports[change.port] = change.state
        # An uncalibrated port feeds the servo too, so a lock may be lost from there as well.
        fed = ("ptp4l", change.number, "") in self._tracks and "UNCALIBRATED" not in ports.values()
        if "SLAVE" not in ports.values() and (before == "SLAVE" or (before == "UNCALIBRATED" and fed)):
            self._emit(self._track("ptp4l", change.number, "").hold_over(self.now, change.line))
        self._out(change)  # After the holdover, or the lock would read FREERUN for an instant.

    def _remember(self, key: bytes, track: Track, state: LockState) -> None:
        if len(key) < _MAX_KEY_BYTES and track.offset is not None:
            if len(self.repeats) >= _MAX_REPEATS:
                self.repeats.clear()
            self.repeats[key] = track, state, track.offset

    def _track(self, process: str, number: int, interface: str) -> Track:
        key = (process, number, interface)
        if key not in self._tracks:
            if len(self._tracks) >= _MAX_TRACKS:
                del self._tracks[next(iter(self._tracks))]
                self.repeats.clear()
            limits = self._limits_of(number)
            self._tracks[key] = Track(process, number, interface, limits, self._ttl(limits))
        return self._tracks[key]

    def _ttl(self, limits: Limits) -> float:
        return max(self._options.expiry_seconds, 2 * limits.summary_seconds + self._options.summary_seconds)

    def _sample(self, track: Track, state: LockState, stamp: float, line: str) -> None:
        track.heard = self.now
        self._emit(track.sample(state, stamp, self.now, self._options.relock_seconds, line))

    def _emit(self, clock: Clock | None) -> None:
        if clock:
            self._out(clock)


def _whole(digits: str | None) -> int | None:
    return int(digits.partition(".")[0]) if digits else None
