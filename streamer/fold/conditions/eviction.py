"""The limit on a subject's keys.

The process with the most keys loses one, so a process that reports many keys cannot push out the others'.
"""

from streamer.fold.conditions.changes import ChangeTracker
from streamer.fold.conditions.part import OWN, Parts
from streamer.fold.conditions.precedence import effective
from streamer.fold.conditions.rows import Entry
from streamer.fold.conditions.sums import Sums
from streamer.fold.outputs import Outputs
from streamer.model.conditions import Key
from streamer.model.module import Fact


class FairEviction:
    """Each process's keys, least recently heard first. Reported and derived keys have separate queues."""

    __slots__ = ("_processes",)

    def __init__(self) -> None:
        self._processes: dict[str, tuple[dict[Key, int], dict[Key, int]]] = {}

    def heard(self, key: Key, rank: int, *, derived: bool) -> None:
        """`rank` must grow with every call."""
        queues = self._processes.get(key[3])
        if queues is None:
            queues = self._processes[key[3]] = ({}, {})
        if queues[derived].pop(key, None) is None:
            queues[not derived].pop(key, None)
        queues[derived][key] = rank

    def forget(self, key: Key) -> None:
        if queues := self._processes.get(key[3]):
            queues[0].pop(key, None)
            queues[1].pop(key, None)
            if not queues[0] and not queues[1]:
                del self._processes[key[3]]

    def is_derived(self, key: Key) -> bool:
        return key in self._processes[key[3]][1]

    def victim(self, newcomer: Key) -> Key | None:
        """The key to evict. The new key counts as one of its process's keys."""
        best: tuple[int, bool, int] | None = None
        victim = None
        for process, (reported, derived) in self._processes.items():
            key, rank = next(iter((reported or derived).items()))
            score = (len(reported) + len(derived) + (process == newcomer[3]), bool(reported), -rank)
            if best is None or score > best:
                best, victim = score, key
        return victim


class KeyLimit:
    """Decides which keys are published. The summary is never evicted."""

    __slots__ = ("_changes", "_max_keys", "_order", "_parts", "_rank", "_summary_key", "_sums", "evicted")

    def __init__(
        self, max_keys: int, summary_key: Key, parts: Parts, sums: Sums, changes: ChangeTracker
    ) -> None:
        self._max_keys, self._summary_key = max_keys, summary_key
        self._parts, self._sums, self._changes = parts, sums, changes
        self._order = FairEviction()
        self._rank = 0
        for key, line in sorted(sums.by_key.items(), key=lambda item: item[1].rank):
            self._rank = line.rank
            if key != summary_key:
                self._order.heard(key, line.rank, derived=sums.is_derived(key))
        # Keys that are not published, and for which the module still has a finding.
        self.evicted = {key for part in parts.values() for key in part.entries if key not in sums.by_key}

    def _is_full(self) -> bool:
        return len(self._sums.by_key) >= self._max_keys

    def heard(self, entry: Entry) -> None:
        """Makes the entry's key the last to be evicted."""
        key = entry.key
        if key != self._summary_key:
            self._sums.by_key[key].rank = self._rank = self._rank + 1
            derived = bool(entry.derived) or (len(self._parts) > 1 and self._sums.is_derived(key))
            self._order.heard(key, self._rank, derived=derived)
            self._changes.to_store.add(OWN)

    def lost(self, entry: Entry) -> None:
        """The entry has lost its finding or its report, or its report has become Unknown."""
        key = entry.key
        if key not in self._sums.by_key:
            self._order.forget(key)
            if not any(key in part.entries for part in self._parts.values()):
                self.evicted.discard(key)
        elif key != self._summary_key and self._order.is_derived(key) and not self._sums.is_derived(key):
            self.heard(entry)  # Moves it to the queue in which a restore would put it.

    def make_room(self, newcomer: Key, fact: Fact, out: Outputs) -> list[tuple[str, Entry]]:
        """Stops publishing other keys until the new one fits. Returns their entries, with the nodes."""
        evicted = []
        while self._is_full() and (key := self._order.victim(newcomer)):
            for node in list(self._sums.members(key)):
                entry = self._parts[node].entries[key]
                self._sums.set(node, entry, None, fact, out)
                evicted.append((node, entry))
                if entry.derived:
                    self.evicted.add(key)
            self._sums.add_up(key, fact, out)
            self._order.forget(key)
            out.evictions += 1
        return evicted

    def admit(self, key: Key, fact: Fact, out: Outputs) -> None:
        """Publishes a key for all parts at once. Otherwise one node's True could hide another's False."""
        for node, part in self._parts.items():
            if entry := part.entries.get(key):
                self._sums.set(node, entry, effective(entry, part.doubt), fact, out)
                last = entry
        self._sums.add_up(key, fact, out)
        self.heard(last)
        self.evicted.discard(key)

    def readmit(self, fact: Fact, out: Outputs) -> None:
        """Publishes evicted keys again while there is room."""
        while self.evicted and not self._is_full():
            self.admit(min(self.evicted), fact, out)
