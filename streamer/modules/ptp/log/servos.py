"""Judges each clock's offsets, and keeps them until they are summed up."""

from dataclasses import dataclass, field

from streamer.modules.ptp.limits import Limits
from streamer.modules.ptp.observations import Clock, LockState, OffsetSummary

NO_VALUE = (99999999999, 999999, -9999999999999999)


@dataclass(slots=True)
class Track:
    """One clock. Servos get `sample`; the daemon's verdicts get `declare`."""

    process: str
    number: int
    interface: str
    limits: Limits
    ttl: float
    state: LockState | None = None
    offset: int | None = None
    fix: int | None = None
    excursions: int = 0
    offsets: list[int] = field(default_factory=list)
    # Samples that came without an offset, or that the daemon had already summed up.
    extra_count: int = 0
    extra_sum: float = 0
    heard: float = 0
    counted: int = 0
    # When offsets came back in range: as we saw it, and by the process's monotonic stamp.
    in_range_since: tuple[float, float] | None = None
    holdover_until: float = 0
    last_line: str = ""

    def sample(self, state: LockState, stamp: float, now: float, relock: float, line: str) -> Clock | None:
        """Takes one servo reading. Lock is lost at once and regained after `relock` seconds."""
        if state != "LOCKED":
            if self.state == "LOCKED" or self.in_range_since:
                self.excursions += 1
            self.in_range_since = None
            return None if now < self.holdover_until else self.declare(state, line)
        # A holdover that ran out is FREERUN. Saying so keeps the wait for lock from reading as silence.
        ran_out = self.declare("FREERUN", line) if 0 < self.holdover_until <= now else None
        if self.state == "FREERUN":
            seen, stamped = self.in_range_since = self.in_range_since or (now, stamp)
            self.last_line = line
            if max(now - seen, stamp - stamped) < relock:
                return ran_out
        return self.declare("LOCKED", line)

    def relock_if_due(self, now: float, relock: float) -> Clock | None:
        if self.in_range_since and now - self.in_range_since[0] >= relock:
            return self.declare("LOCKED", self.last_line)
        return None

    def hold_over(self, now: float, line: str) -> Clock | None:
        """The port that fed this servo stopped receiving."""
        self.in_range_since = None
        if self.state in ("FREERUN", "HOLDOVER"):
            return None
        self.excursions += 1
        self.declare("HOLDOVER", line)
        self.heard, self.holdover_until = now, now + self.limits.holdover_seconds
        return self._clock(self.limits.holdover_seconds, line)

    def declare(self, state: LockState, line: str) -> Clock | None:
        self.in_range_since = None
        self.holdover_until = 0
        changed, self.state = state != self.state, state
        return self._clock(self.ttl, line) if changed else None

    def keep(self, offset: int | None) -> None:
        self.offset = None if offset in NO_VALUE else offset
        if self.offset is None:
            self.extra_count += 1
        else:
            self.offsets.append(self.offset)

    def keep_summed(self, count: int, low: int, high: int, mean: float) -> None:
        self.offset = max(low, high, key=abs)
        self.offsets += (low, high)
        self.extra_count += count - 2
        self.extra_sum += mean * count - low - high

    def note_time(self, now: float) -> None:
        """Dates the newest sample, which the hot path has no time to do."""
        if len(self.offsets) != self.counted:
            self.counted, self.heard = len(self.offsets), now
        elif self.state and now - self.heard >= self.ttl and not self.holdover_until:
            # The state has expired downstream, so the next sample is news whatever it says.
            self.state = self.in_range_since = None

    def summary(self, now: float) -> OffsetSummary | None:
        offsets, count, extra = self.offsets, len(self.offsets) + self.extra_count, self.extra_sum
        self.offsets, self.counted, self.extra_count, self.extra_sum = [], 0, 0, 0
        # A holdover that the port began runs on its own timer, which must not be renewed.
        if count <= 0 or self.state is None or self.holdover_until:
            return None
        if offsets and self.state == "LOCKED":
            self.offset = offsets[-1]
        clock = self._clock(max(0, round(self.ttl - (now - self.heard), 3)), "")
        if not offsets:
            return OffsetSummary(clock, count)
        mean = (sum(offsets) + extra) / count if extra else sum(offsets) / len(offsets)
        return OffsetSummary(clock, count, min(offsets), max(offsets), round(mean, 1))

    def _clock(self, ttl: float, line: str) -> Clock:
        return Clock(
            self.process,
            self.number,
            self.state or "UNKNOWN",
            self.interface,
            self.offset,
            self.fix,
            self.excursions,
            ttl,
            line,
        )
