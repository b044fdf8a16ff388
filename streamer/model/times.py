"""Times are Unix seconds inside streamer, and RFC 3339 in UTC outside it."""

from datetime import UTC, datetime
from functools import lru_cache


@lru_cache(maxsize=256)
def _whole_seconds(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat()


def format_time(at: float) -> str:
    """Whole seconds, as Kubernetes writes them."""
    return _whole_seconds(int(at)) + "Z"


@lru_cache(maxsize=8)
def format_precise(at: float) -> str:
    """Microseconds, as the CloudEvents SDK writes them."""
    seconds, micros = divmod(round(at * 1_000_000), 1_000_000)
    return f"{_whole_seconds(seconds)}.{micros:06d}Z" if micros else f"{_whole_seconds(seconds)}Z"


def parse_time(text: object) -> float | None:
    """None for anything but an RFC 3339 time with a zone."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC).timestamp() if moment.tzinfo else None
    except (ValueError, OverflowError):
        return None
