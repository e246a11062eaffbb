import os
from contextlib import closing

import pytest

from lakefeed.demo.broker import EmbeddedBroker
from tests.servers.base import OFFLINE
from tests.support.rig import Rig

os.environ.update(OFFLINE)


@pytest.fixture
def rig(tmp_path):
    """A working folder with an embedded broker of its own."""
    with closing(EmbeddedBroker()) as broker, closing(Rig(tmp_path, broker)) as made:
        yield made
