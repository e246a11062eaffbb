import pytest

from lakefeed import clock
from tests.faults.support import Clock
from tests.support.events import Stream


@pytest.fixture
def items(rig):
    stream = Stream()
    rig.table("items", topics=[stream.topic], snapshot="none")
    return stream


@pytest.fixture
def now(monkeypatch):
    """lakefeed's clock, which the test sets."""
    made = Clock()
    monkeypatch.setattr(clock, "now_ms", made)
    return made
