"""One partition with no broker: its records are kept in a list."""

import time
from types import SimpleNamespace

import pytest

from streamer.engine.partition import Partition
from streamer.engine.stats import Stats
from streamer.fold.processor import Processor
from streamer.keeper import Services
from streamer.model.module import Context
from streamer.settings.load import Settings
from tests.support.sensors import Sensors


class Records(list):
    size = 0

    def add(self, topic, partition, key, value, headers):
        self.append(
            SimpleNamespace(topic=topic.removeprefix("streamer."), value=value, headers=dict(headers))
        )


@pytest.fixture
def new_partition(tmp_path):
    def make(*modules, kube=None, stored_time=None, flags=None):
        kube = kube or SimpleNamespace(now=lambda: time.time())
        settings = Settings(flags={"store.path": tmp_path / "unused.db", **(flags or {})})
        services = Services(settings, Context(), kube)
        processor = Processor(modules or [Sensors()])
        return Partition(0, services, Stats(), processor, SimpleNamespace(records=Records), stored_time)

    return make


@pytest.fixture
def clocks(monkeypatch):
    """The monotonic clock, and how far our wall clock and the API server's are from the true time."""
    clocks = SimpleNamespace(monotonic=100.0, wall_error=0.0, api_error=0.0)
    clocks.true = lambda: 1_800_000_000 + clocks.monotonic
    fake = SimpleNamespace(monotonic=lambda: clocks.monotonic, time=lambda: clocks.true() + clocks.wall_error)
    for module in ("clock", "engine.partition_time"):
        monkeypatch.setattr(f"streamer.{module}.time", fake)
    clocks.kube = SimpleNamespace(now=lambda: clocks.true() + clocks.api_error)
    return clocks
