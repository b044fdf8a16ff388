"""Tells which files of a folder changed, so that hundreds of idle logs cost nothing."""

import asyncio
import ctypes
import os
import struct
from collections.abc import Callable
from pathlib import Path

_CHANGES = 0x002 | 0x040 | 0x080 | 0x100 | 0x200  # Modify, move from, move to, create, delete.
_HEADER = struct.Struct("iIII")
_POLL_SECONDS = 0.05


def watch_folder(folder: Path, changed: Callable[[str], None]) -> None:
    """Call `changed` with a file's name, or with "" when any file may have changed."""
    loop = asyncio.get_running_loop()
    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def read() -> None:
        events, offset, names = os.read(descriptor, 1 << 16), 0, set()
        while offset < len(events):
            length = _HEADER.unpack_from(events, offset)[3]
            offset += _HEADER.size + length
            names.add(os.fsdecode(events[offset - length : offset].rstrip(b"\0")))
        for name in names:  # The event for an overflowed queue has no name.
            changed(name)

    def poll() -> None:
        loop.call_later(_POLL_SECONDS, poll)
        changed("")

    if descriptor >= 0 and libc.inotify_add_watch(descriptor, bytes(folder), _CHANGES) >= 0:
        loop.add_reader(descriptor, read)
    else:  # The user's inotify instances are used up.
        poll()
