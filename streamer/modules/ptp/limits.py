"""What a reducer must know of a node's profiles to judge an offset."""

from msgspec import Struct


class Limits(Struct, frozen=True):
    number: int
    profile: str = ""
    processes: tuple[str, ...] = ()
    cards: tuple[str, ...] = ()  # Interface names and their card aliases.
    min_offset: int = -100
    max_offset: int = 100
    holdover_seconds: float = 5
    summary_seconds: float = 0

    def admits(self, offset: float) -> bool:
        return self.min_offset < offset < self.max_offset
