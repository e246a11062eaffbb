import os
from contextlib import closing

import pytest

pytest.register_assert_rewrite("tests.support")

from lakefeed import clock  # noqa: E402
from lakefeed.demo.broker import EmbeddedBroker  # noqa: E402
from tests.servers.base import OFFLINE  # noqa: E402
from tests.support.events import Stream  # noqa: E402
from tests.support.faults.helpers import Clock  # noqa: E402
from tests.support.rig import Rig  # noqa: E402

os.environ.update(OFFLINE)
# Typer sets this and deletes it again for each command, which breaks a test's thread that is reading the environment.
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"


@pytest.fixture
def rig(tmp_path):
    """A working folder with an embedded broker of its own."""
    with closing(EmbeddedBroker()) as broker, closing(Rig(tmp_path, broker)) as made:
        yield made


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


def pytest_itemcollected(item):
    if item.get_closest_marker("platform"):
        item.add_marker("long")
