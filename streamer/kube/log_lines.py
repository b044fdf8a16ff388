"""A container's log as the kubelet serves it with timestamps: whole lines, and a position among them.

A node's clock can step, so a stamp only identifies a line. Lines are ordered by the file alone.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from streamer.model.times import parse_time

MAX_LINE_BYTES = 16_384

_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d) ")
_TENTH_CHARS = len("2025-09-08T10:12:06.5")
_ONE_TENTH = re.compile(rb"(.{0,%d}).*+\n(?:\1.*+\n)*" % _TENTH_CHARS)


class Position(Struct, frozen=True):
    """After `count` lines with this stamp; a runtime may give many lines one stamp. Empty at the start."""

    stamp: str = ""
    count: int = 0

    def after(self, lines: bytes) -> "Position":
        """The position that follows these whole lines."""
        end = len(lines)
        stamp, count = b"", 0
        while end:
            start = lines.rfind(b"\n", 0, end - 1) + 1
            if not stamp and (match := _STAMP.match(lines, start)):
                stamp = match[0]
            if stamp:
                if not lines.startswith(stamp, start):
                    return Position(stamp[:-1].decode(), count)
                count += 1
            end = start
        if not stamp:
            return self
        text = stamp[:-1].decode()
        return Position(text, count + (self.count if text == self.stamp else 0))


class Splitter:
    """Turns chunks into blocks of whole lines. A line that spans chunks keeps only its beginning."""

    def __init__(self) -> None:
        self._unfinished = b""

    def take(self, chunk: bytes) -> bytes:
        end = chunk.rfind(b"\n") + 1
        if not end:
            self._unfinished = (self._unfinished + chunk[:MAX_LINE_BYTES])[:MAX_LINE_BYTES]
            return b""
        start = chunk.find(b"\n") if len(self._unfinished) == MAX_LINE_BYTES else 0
        lines = self._unfinished + chunk[start:end]
        self._unfinished = chunk[end : end + MAX_LINE_BYTES]
        return lines

    def complaint(self) -> str:
        """A kubelet that fails after its 200 ends the answer with its error, which has no stamp."""
        return "" if _STAMP.match(self._unfinished) else self._unfinished[:200].decode(errors="replace")


class Seeker:
    """Drops lines up to a position. `whole` says that they begin where the file does."""

    def __init__(self, position: Position, *, whole: bool) -> None:
        self._stamp, self._left = position.stamp.encode() + b" ", position.count
        self._may_count = whole
        # The answer begins among the lines with our stamp, so they cannot be counted.
        self.cut_short = False
        self.dropped = 0

    @property
    def found(self) -> bool:
        return not self._left

    def take(self, lines: bytes) -> bytes:
        if self.found or not lines:
            return lines
        if not self._may_count and lines.startswith(self._stamp):
            self.cut_short = True
        if self.cut_short:
            return b""
        self._may_count = True
        start = 0
        while self._left:
            if not lines.startswith(self._stamp, start):
                start = lines.find(b"\n" + self._stamp, start) + 1
                if not start:
                    self.dropped += lines.count(b"\n")
                    return b""
            start = lines.index(b"\n", start) + 1
            self._left -= 1
        return lines[start:]


def runs_of(lines: bytes) -> Iterator[tuple[float | None, bytes]]:
    """Whole lines in runs that were stamped in one tenth of a second, each with its first line's time."""
    if lines and lines.startswith(lines[:_TENTH_CHARS], lines.rfind(b"\n", 0, -1) + 1):
        yield first_time(lines), lines
    else:
        yield from ((first_time(run[0]), run[0]) for run in _ONE_TENTH.finditer(lines))


def first_time(lines: bytes) -> float | None:
    """The time of the first line, on the node's clock."""
    stamp = _STAMP.match(lines)
    return parse_time(stamp[0][:-1].decode()) if stamp else None
