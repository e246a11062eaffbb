from uuid import uuid4

import pytest

from tests.support.events import Stream


@pytest.fixture
def items(rig):
    stream = Stream(connector=f"db{uuid4().hex[:8]}")  # the real broker is shared
    rig.table("items", topics=[stream.topic], snapshot="none")
    return stream
