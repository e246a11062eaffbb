from contextlib import closing

import pytest

from tests.monitor.watching import Clock, Receiver, refusing_address
from tests.support.events import ms


@pytest.fixture
def time(monkeypatch):
    """Noon, far from any merge."""
    made = Clock(monkeypatch)
    made.set(ms("2026-03-01T12:00Z"))
    return made


@pytest.fixture
def hook():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture
def down():
    with refusing_address() as address:
        yield address
