"""What a single-node site costs: one healthy clock, on SQLite, with its uplink."""

import asyncio
import re
import subprocess
import time
from pathlib import Path

from benchmarks.checks import require
from benchmarks.contestants import Streamer
from benchmarks.daemons import CONFIGS, Feed, add_node, all_ready, ptp_config, status_of
from benchmarks.figures import Figure
from benchmarks.topics import log_bytes

_DAY_SECONDS = 86_400
# IPv4 and TCP with timestamps.
_HEADER_BYTES = 52


def _disk_bytes(pid):
    """As the kernel counts them: whole pages, each time that one is made dirty."""
    return int(re.search(r"^write_bytes: (\d+)", Path(f"/proc/{pid}/io").read_text(), re.MULTILINE)[1])


class _Wan:
    """The bytes of a process's connections to the broker, both ways and with their packets' headers."""

    def __init__(self, pid, broker):
        self._pid, self._port, self._by_connection = pid, broker.rpartition(":")[2], {}

    def total(self):
        listing = subprocess.check_output(["ss", "-tinpHO", f"dport = :{self._port}"], text=True)
        for line in (line for line in listing.splitlines() if f"pid={self._pid}," in line):
            counts = {name: int(number) for name, number in re.findall(r"(\w+):(\d+)\b", line)}
            payload = counts.get("bytes_sent", 0) + counts.get("bytes_received", 0)
            packets = counts.get("segs_out", 0) + counts.get("segs_in", 0)
            self._by_connection[line.split()[3]] = payload + packets * _HEADER_BYTES
        return sum(self._by_connection.values())


async def site(stack, plan):
    stack.apply(ptp_config("followers"))
    seconds, path = plan.size(300), stack.directory / "site" / "store.db"
    with Feed([add_node(stack, "node-0", "followers")], 16).running():
        config = {"cluster": "site-1", "store": {"path": str(path)}, "uplink": {"bootstrap": stack.bootstrap}}
        streamer = await Streamer(stack, plan.profiles, **config).ready()
        await all_ready(streamer)
        await asyncio.sleep(35)  # A change of message alone is written up to 30 s late.
        wan = _Wan(streamer.pid, stack.bootstrap)

        def counts():
            stored = sum(size for topic, size in log_bytes(stack).items() if topic.endswith("site.site-1"))
            return time.monotonic(), streamer.cpu, _disk_bytes(streamer.pid), wan.total(), stored

        before = counts()
        with streamer.measured(1):
            for _ in range(seconds // 5):
                await asyncio.sleep(5)
                wan.total()  # A connection that closes takes its counts with it.
        after = counts()
        shown = status_of(stack.api.request("GET", f"{CONFIGS}/followers"), "PTPServiceReady")
    elapsed, cpu, disk, sent, stored = (end - start for start, end in zip(before, after, strict=True))
    require(shown == "True", "the site's node is no longer ready")
    require(disk > 0, "the kernel counts no disk writes for this folder; set TMPDIR to one on a disk")
    require(sent > 0 and stored > 0, "the uplink sent nothing")
    work, days = f"a site with one clock, {seconds} s", elapsed / _DAY_SECONDS
    return [
        Figure(f"{work}: CPU", "% of a core", [100 * cpu / elapsed], at_most=1.5),
        Figure(f"{work}: peak memory", "MB", [streamer.peak_megabytes], at_most=130),
        Figure(f"{work}: disk writes", "MB a day", [disk / 1e6 / days], at_most=500),
        Figure(f"{work}: on the WAN", "MB a day", [sent / 1e6 / days], at_most=10),
        Figure(f"{work}: its topic at the hub", "MB a day", [stored / 1e6 / days]),
    ]
