"""What tests use to drive a real stack and a real streamer. The fixtures are in tests/conftest.py."""

from tests.harness.builders import claim, pod, profile, ptp_config, unique, volume
from tests.harness.cluster import Cluster, entries, entry, summary
from tests.harness.runner import Streamer
from tests.harness.topics import Record, Topics
from tests.harness.waiting import consistently, eventually

__all__ = [
    "Cluster",
    "Record",
    "Streamer",
    "Topics",
    "claim",
    "consistently",
    "entries",
    "entry",
    "eventually",
    "pod",
    "profile",
    "ptp_config",
    "summary",
    "unique",
    "volume",
]
