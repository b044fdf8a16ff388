"""What the engine counts. Plain numbers, since they are bumped on the hot path; metrics read them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Stats:
    # Events produced, by the name of the watched resource or of the observing module.
    events: Counter[str] = field(default_factory=Counter)
    # API writes for statuses, by "written", "conflict" or "failed".
    writes: Counter[str] = field(default_factory=Counter)
    relists: Counter[str] = field(default_factory=Counter)
    facts: int = 0
    transitions: int = 0
    transactions: int = 0
    evictions: int = 0
    rejects: int = 0
    worker_restarts: int = 0
    # Records not yet read, by "events" or "facts" and the partition, for the partitions owned here.
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    # When the oldest heartbeat of any partition was sent, as the Lease last showed.
    heartbeat_at: float | None = None
    # Called with the seconds from an observation to the status write that shows it.
    on_delay: Callable[[float], None] = lambda seconds: None
