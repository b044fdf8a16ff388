"""Who is being asked, and when the next round starts. A round is state, so no two can overlap."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.store import Store, Table

TIMER = "round"


class Round(Struct, frozen=True):
    started: float
    # Pods with a later ticket came after the start. It does not wait for them, or churn could keep it open.
    last_ticket: int
    # When the latest round that has ended began; in the first round, that one's start.
    applied: float
    open: bool = True


ROUND = Table("round", Round)
TICKETS = Table("tickets", int)  # of the pods that owe an answer, by ref
_LAST_TICKET = Table("last-ticket", int)


def ask(store: Store, ref: str) -> None:
    """An answer to an earlier question no longer counts."""
    ticket = (store.get(_LAST_TICKET) or 0) + 1
    store.put(_LAST_TICKET, "", ticket)
    store.put(TICKETS, ref, ticket)


def start(store: Store, refs: Iterable[str], at: float) -> None:
    for ref in refs:
        if store.get(TICKETS, ref) is None:
            ask(store, ref)
    last = store.get(ROUND)
    store.put(ROUND, "", Round(at, store.get(_LAST_TICKET) or 0, last.applied if last else at))


def end_if_answered(store: Store, interval: float) -> bool:
    """Whether the round ended just now. Sets the timer whenever none is open, so a new interval counts."""
    current = store.get(ROUND)
    if current is None or any(ticket <= current.last_ticket for ticket in store.all(TICKETS).values()):
        return False
    store.put(ROUND, "", replace(current, open=False, applied=current.started))
    store.set_timer(TIMER, current.started + interval)
    return current.open
