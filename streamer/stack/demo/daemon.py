"""A simulated linuxptp-daemon with one profile and one port. It writes the real daemon's log format."""

import random
import threading
import time
from datetime import UTC, datetime

from streamer.stack.client import Object
from streamer.stack.node import Node

_PORT = "ens1f0"
_FIELDS = {
    "Profile Name": "name",
    "Interface": "interface",
    "Ptp4lOpts": "ptp4lOpts",
    "Ptp4lConf": "ptp4lConf",
    "Phc2sysOpts": "phc2sysOpts",
}


def klog(text: str, severity: str = "I") -> str:
    return f"{severity}{datetime.now(UTC):%m%d %H:%M:%S.%f}    4242 daemon.go:1] {text}"


def process_status(process: str, up: bool) -> str:
    return klog(f"{process}[{time.time():.0f}]:[ptp4l.0.config] PTP_PROCESS_STATUS:{up:d}")


def _linuxptp(process: str, text: str) -> str:
    return f"{process}[{time.monotonic():.3f}]: [ptp4l.0.config:6] {text}"


class Daemon:
    def __init__(self, node: Node, profile: Object) -> None:
        self.node = node
        self._profile = profile
        self._port_state = "INITIALIZING"
        self._random = random.Random(node.name)
        # Keeps an offset from being written after the port has lost its master.
        self._lock = threading.Lock()

    def apply_profile(self) -> None:
        fields = [f"{label}: {self._profile[key]}" for label, key in _FIELDS.items() if key in self._profile]
        self.node.log(*map(klog, ["in applyNodePTPProfiles", "updating NodePTPProfiles to:", *fields]))
        self.start("ptp4l")
        if "phc2sysOpts" in self._profile:
            self.start("phc2sys")

    def start(self, process: str) -> None:
        command = f"/usr/sbin/{process} -f /var/run/{process}.0.config {self._profile[f'{process}Opts']} -m"
        self.node.log(
            klog(f"Starting {process}..."), klog(f"{process} cmd: {command}"), process_status(process, True)
        )
        if process == "ptp4l":
            self._port_state = "INITIALIZING"
            self.move_port("LISTENING", "INIT_COMPLETE")

    def crash(self, process: str) -> None:
        cause = klog(f"CmdRun() error waiting for {process}: exit status 1", "E")
        self.node.log(cause, process_status(process, False))

    def move_port(self, state: str, event: str) -> None:
        with self._lock:
            self.node.log(_linuxptp("ptp4l", f"port 1 ({_PORT}): {self._port_state} to {state} on {event}"))
            self._port_state = state

    def serve(self) -> None:
        self.move_port("MASTER", "ANNOUNCE_RECEIPT_TIMEOUT_EXPIRES")

    def follow(self) -> None:
        self.move_port("UNCALIBRATED", "RS_SLAVE")
        self.move_port("SLAVE", "MASTER_CLOCK_SELECTED")

    def tick(self) -> None:
        """One sample from each servo, as long as the port receives time."""
        with self._lock:
            if self._port_state == "SLAVE":
                card, system = (f"{self._random.randint(-20, 20):9} s2 freq   +2840" for _ in range(2))
                self.node.log(
                    _linuxptp("ptp4l", f"master offset {card} path delay      1588"),
                    _linuxptp("phc2sys", f"CLOCK_REALTIME phc offset {system} delay    552"),
                )
