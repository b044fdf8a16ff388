"""The open transaction: what it holds so far, and when it must be committed.

Sources add to it without awaiting, while the one before it is being committed.
"""

import asyncio
import time
from collections.abc import Callable

from streamer.topics.store import Transactions

# Past either bound, sources wait. That keeps memory flat in an outage, and a clock fault quick.
_FULL_BYTES = 2_000_000
_FULL_FACTS = 5_000


class CommitBuffer:
    def __init__(self, transactions: Transactions, linger: float, *, renewals_wait: bool = False) -> None:
        self._transactions, self._linger, self._renewals_wait = transactions, linger, renewals_wait
        self.records = transactions.records()
        # The engine's own rows of `state`. Adding one asks for no commit, so it waits for the next.
        self.rows: dict[str, bytes | None] = {}
        self.facts = 0.0
        # When the commit is due, on the monotonic clock.
        self.deadline: float | None = None
        self.changed = asyncio.Event()
        self._after: list[Callable[[], None]] = []
        self._has_capacity = asyncio.Event()
        self._committing_since: float | None = None

    def commit_now(self) -> None:
        self.deadline = 0.0
        self.changed.set()

    def commit_after_linger(self) -> None:
        if self.deadline is None:
            self.deadline = time.monotonic() + self._linger
            self.changed.set()

    def commit_with_heartbeat(self) -> None:
        """For what only renews a state. It joins the next commit, and each heartbeat makes one."""
        if not self._renewals_wait:
            self.commit_after_linger()

    async def wait_for_capacity(self) -> None:
        while self.records.size > _FULL_BYTES or self.facts > _FULL_FACTS:
            self._has_capacity.clear()
            self.commit_now()
            await self._has_capacity.wait()

    def after_commit(self, action: Callable[[], None]) -> None:
        self._after.append(action)

    async def committed(self) -> None:
        """Returns when all that was added so far is committed. Each commit writes, so it proves ownership."""
        done = asyncio.Event()
        self.after_commit(done.set)
        self.commit_now()
        await done.wait()

    def is_idle(self) -> bool:
        """Whether all that was added is committed, apart from rows and renewals."""
        return self.deadline is None and self._committing_since is None

    def committing_seconds(self) -> float:
        """How long the commit that is under way has taken so far."""
        return 0 if self._committing_since is None else time.monotonic() - self._committing_since

    async def commit(self) -> tuple[float | None, list[Callable[[], None]]]:
        """Returns the broker's time if it told it, and the actions that waited for this commit."""
        records, actions = self.records, self._after
        self.records, self._after, self.rows = self._transactions.records(), [], {}
        self.facts, self.deadline = 0, None
        self._has_capacity.set()
        self._committing_since = time.monotonic()
        broker_at = await self._transactions.commit(records)
        self._committing_since = None
        return broker_at, actions
