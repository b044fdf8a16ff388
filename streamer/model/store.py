"""One scope's state: typed tables and timers, with changes that can be kept or undone."""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

MAX_ROW_BYTES = 4_000_000

_encode = msgspec.json.Encoder().encode
_MISSING: Any = object()


class Table(Generic[T]):
    """A named map from strings to immutable values of one type.

    The name and the type's fields are a stored format: add fields with defaults, and rename nothing.
    `from_cluster` marks a table that a fresh list of the watched kinds fills again in full;
    `streamer rebuild` empties those and keeps the others.
    """

    def __init__(self, name: str, value_type: type[T], *, from_cluster: bool = False) -> None:
        self.name = f"{name}@cluster" if from_cluster else name
        self.decode = msgspec.json.Decoder(value_type).decode


TIMERS = Table("_timers", float)


class Store:
    __slots__ = ("_stored", "_tables", "_undo", "scope")

    def __init__(self, scope: str) -> None:
        self.scope = scope
        self._tables: dict[str, dict[str, Any]] = {}
        # Restored values stay encoded until their table is used, since only a Table knows their type.
        self._stored: dict[str, dict[str, bytes]] = {}
        self._undo: dict[tuple[str, str], Any] = {}

    def _rows(self, table: Table[T]) -> dict[str, T]:
        rows = self._tables.get(table.name)
        if rows is None:
            stored = self._stored.get(table.name, {})
            rows = self._tables[table.name] = {key: table.decode(raw) for key, raw in stored.items()}
            self._stored.pop(table.name, None)
        return rows

    def all(self, table: Table[T]) -> Mapping[str, T]:
        """A live view, in no promised order: copy it before you change the table in a loop."""
        return self._rows(table)

    def get(self, table: Table[T], key: str = "") -> T | None:
        return self._rows(table).get(key)

    def put(self, table: Table[T], key: str, value: T) -> bool:
        """Whether that changed anything."""
        rows = self._rows(table)
        old = rows.get(key, _MISSING)
        if old == value:
            return False
        self._undo.setdefault((table.name, key), old)
        rows[key] = value
        return True

    def delete(self, table: Table[T], key: str = "") -> bool:
        """Whether it was there."""
        rows = self._rows(table)
        if key not in rows:
            return False
        self._undo.setdefault((table.name, key), rows.pop(key))
        return True

    def set_timer(self, name: str, due: float) -> None:
        """Have `Tick(name)` folded once, at `due` or soon after. Setting a timer again moves it."""
        self.put(TIMERS, name, float(due))

    def cancel_timer(self, name: str) -> None:
        self.delete(TIMERS, name)

    def timer(self, name: str) -> float | None:
        return self.get(TIMERS, name)

    # The rest is for the pipeline.

    def has(self, table: Table[Any]) -> bool:
        return bool(self._tables.get(table.name) or self._stored.get(table.name))

    def is_empty(self) -> bool:
        return not self._stored and not any(self._tables.values())

    def restore(self, table: str, key: str, raw: bytes) -> None:
        self._stored.setdefault(table, {})[key] = raw

    def keep(self) -> list[tuple[str, str, bytes | None]]:
        """The rows changed since the last call, encoded; None for a deleted one."""
        changes = []
        for (table, key), old in self._undo.items():
            new = self._tables[table].get(key, _MISSING)
            if new is not old:
                raw = None if new is _MISSING else _encode(new)
                if raw and len(raw) > MAX_ROW_BYTES:
                    raise ValueError(f"the row {key} of {table} takes {len(raw)} bytes, over {MAX_ROW_BYTES}")
                changes.append((table, key, raw))
        self._undo.clear()
        return changes

    def undo(self) -> None:
        for (table, key), old in self._undo.items():
            if old is _MISSING:
                self._tables[table].pop(key, None)
            else:
                self._tables[table][key] = old
        self._undo.clear()

    def forget_cluster_tables(self) -> Iterator[tuple[str, str]]:
        for tables in (self._tables, self._stored):
            for name in [name for name in tables if name.endswith("@cluster")]:
                yield from ((name, key) for key in tables.pop(name))
