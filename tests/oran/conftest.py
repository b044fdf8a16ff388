import pytest

from tests.oran.peers import Subscriber


@pytest.fixture
def subscriber():
    with Subscriber() as server:
        yield server
