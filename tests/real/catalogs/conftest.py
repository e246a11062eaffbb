import pytest

from tests.real.engines.conftest import database, readers  # noqa: F401
from tests.support.events import Stream


@pytest.fixture
def items(rig):
    stream = Stream()
    rig.table("items", topics=[stream.topic], snapshot="none")
    return stream
