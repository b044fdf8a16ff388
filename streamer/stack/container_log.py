"""A container's log as a runtime keeps it, fed from a file that people append to."""

import asyncio
import os
import time
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

Line = tuple[int, bytes]  # Nanoseconds on the node's clock, and the text with its newline.

_ROTATE_BYTES = 10 << 20  # The kubelet's default.
_REMEMBERED_BYTES = 256


class End(Enum):
    CLOSED = auto()
    CUT = auto()


Stream = asyncio.Queue[list[Line] | End]


class ContainerLog:
    def __init__(self, path: Path) -> None:
        self.current: list[Line] = []
        self.previous: list[Line] | None = None
        self.streams: set[Stream] = set()
        self.silenced: set[Stream] = set()
        self._path = path
        self._file: BinaryIO | None = None
        self._last_read = b""
        self._unfinished = b""
        self._size = 0
        self._clock_offset = 0

    def poll(self) -> None:
        """Take in what was appended. A file that was truncated or replaced has been rotated."""
        if self._file:
            start = self._file.tell() - len(self._last_read)
            # Comparing bytes also catches a file that has grown past its old size since it was truncated.
            if os.pread(self._file.fileno(), len(self._last_read), start) == self._last_read:
                self._take(self._file.read())
                if self._is_in_place(self._file):
                    return
            self.close()
            self.rotate()
        try:
            self._file = self._path.open("rb", buffering=0)
        except OSError:
            return
        self._take(self._file.read())

    def rotate(self) -> None:
        self.current, self._size = [], 0

    def restart(self) -> None:
        self.end_streams(End.CLOSED)
        self.previous = self.current
        self.rotate()

    def now(self) -> int:
        return time.time_ns() + self._clock_offset

    def step_clock(self, seconds: float) -> None:
        self._clock_offset += int(seconds * 1e9)

    def end_streams(self, end: End) -> None:
        for stream in self.streams:
            stream.put_nowait(end)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._last_read, self._unfinished = None, b"", b""

    def _is_in_place(self, file: BinaryIO) -> bool:
        try:
            return os.path.samestat(os.fstat(file.fileno()), self._path.stat())
        except OSError:
            return False

    def _take(self, data: bytes) -> None:
        if not data:
            return
        self._last_read = (self._last_read + data[-_REMEMBERED_BYTES:])[-_REMEMBERED_BYTES:]
        *texts, self._unfinished = (self._unfinished + data).split(b"\n")
        if not texts:
            return
        if self._size > _ROTATE_BYTES:
            self.rotate()
        now = self.now()
        lines = [(now + index, text + b"\n") for index, text in enumerate(texts)]
        self.current += lines
        self._size += len(data)
        for stream in self.streams - self.silenced:
            stream.put_nowait(lines)
