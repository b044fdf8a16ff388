"""The metrics reducer: a Prometheus page in, an observation out when a level changed or needs renewing."""

import math
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from streamer.modules.ptp.limits import Limits
from streamer.modules.ptp.observations import CardClock, LockState, Metrics, ProcessLevel
from streamer.modules.ptp.options import Options

# Most of a page is the Go runtime's. Picking our few series out costs a fraction of parsing it all.
_SAMPLE = re.compile(
    r"^openshift_ptp_(clock_state|offset_ns|clock_class|interface_role|process_status|process_restart_count"
    r"|ha_profile_status|gnss_status|synce_ssm_ql)\{([^\n]{0,2000})\} +(\S{1,40})",
    re.MULTILINE,
)
_LABEL = re.compile(r'(?<!\w)(\w{1,40})="((?:[^"\\]|\\.){0,253})"')
_FILE_NUMBER = re.compile(r"\w+\.(\d{1,3})\.config", re.ASCII)
_STATES: dict[int, LockState] = {0: "FREERUN", 1: "LOCKED", 2: "HOLDOVER"}
_ROLES = {0: "PASSIVE", 1: "SLAVE", 2: "MASTER", 3: "FAULTY", 5: "LISTENING"}
_PROCESS_NAMES = {"GM": "T-GM", "BC": "T-BC"}
_SERVOS = ("ptp4l", "phc2sys", "ts2phc")
_MAX_SAMPLES = 1000


class MetricsReducer:
    def __init__(self, options: Options, limits: Iterable[Limits] = ()) -> None:
        self._renew_seconds = options.expiry_seconds / 3
        self._limits = tuple(limits)
        self._sent: tuple[Metrics, float] | None = None

    def configure(self, limits: Iterable[Limits]) -> None:
        self._limits = tuple(limits)

    def failed(self) -> None:
        """A poll failed, so the next page must come out even if it shows no change."""
        self._sent = None

    def feed(self, page: str, now: float) -> list[Metrics]:
        metrics = read_metrics(page, self._limits)
        levels = replace(metrics, clocks=tuple(replace(clock, offset=None) for clock in metrics.clocks))
        if self._sent and self._sent[0] == levels and now - self._sent[1] < self._renew_seconds:
            return []
        self._sent = (levels, now)
        return [metrics]


def read_metrics(page: str, limits: tuple[Limits, ...]) -> Metrics:
    series: dict[str, dict[tuple[str, str], int]] = {}
    for name, labels, value in _samples(page):
        process = labels.get("process", "")
        which = labels.get("iface") or labels.get("config") or labels.get("profile", "")
        if name == "synce_ssm_ql":
            process = "extql" if "Extended" in labels.get("ql_type", "") else "ql"
        series.setdefault(name, {})[_PROCESS_NAMES.get(process, process), which] = value

    def levels(name: str) -> list[tuple[tuple[str, str], int]]:
        return sorted(series.get(name, {}).items())

    starts, offsets, fixes = (
        series.get(n, {}) for n in ("process_restart_count", "offset_ns", "gnss_status")
    )
    return Metrics(
        processes=tuple(
            ProcessLevel(key[0], int(file[1]), value == 1, starts.get(key, 0))
            for key, value in levels("process_status")
            if (file := _FILE_NUMBER.match(key[1]))
        ),
        clocks=tuple(
            _clock(*key, value, offsets.get(key), fixes.get(key), limits)
            for key, value in levels("clock_state")
        ),
        ports={name: _ROLES[value] for (_, name), value in levels("interface_role") if value in _ROLES},
        clock_classes={file: value for (_, file), value in levels("clock_class") if 0 < value < 256},
        active_profiles=tuple(name for (_, name), value in levels("ha_profile_status") if value == 1),
        synce_quality={
            code: value
            for (code, _), value in sorted(levels("synce_ssm_ql"), key=lambda item: item[1])
            if 0 <= value < 256
        },
    )


def _samples(page: str) -> Iterator[tuple[str, dict[str, str], int]]:
    for name, labels, digits in _SAMPLE.findall(page)[:_MAX_SAMPLES]:
        try:
            value = float(digits)
        except ValueError:
            continue
        if math.isfinite(value):
            yield name, dict(_LABEL.findall(labels)), int(max(-1e18, min(value, 1e18)))


def _clock(
    process: str, card: str, level: int, offset: int | None, fix: int | None, limits: tuple[Limits, ...]
) -> CardClock:
    state = _STATES.get(level, "UNKNOWN")
    # With events off, the daemon's gauge is the servo's state alone: it says LOCKED at any offset.
    if state == "LOCKED" and process in _SERVOS and offset is not None:
        running = [each for each in limits if process in each.processes]
        owner = next((each for each in running if card in each.cards), running[0] if running else Limits(0))
        if not owner.admits(offset):
            state = "FREERUN"
    return CardClock(process, card, state, offset, fix)
