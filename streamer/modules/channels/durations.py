"""Durations as Go writes them, which is how a channel's spec has them."""

import re

from streamer.modules.channels.messages import InvalidSpec

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"\+?(?:{_TERM.pattern})+")
_LONGEST = 2**63 / 1e9  # Go's own limit, about 292 years


def parse_duration(text: object, field: str) -> float:
    """In seconds, and at least one."""
    if isinstance(text, str) and _DURATION.fullmatch(text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text))
        if 1 <= seconds < _LONGEST:
            return seconds
    raise InvalidSpec(
        f"{field} is {text!r:.60}; write a duration of at least 1s in h, m and s, such as 90s or 1h30m"
    )
