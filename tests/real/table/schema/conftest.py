from contextlib import ExitStack, closing

import pytest

from tests.real.connectors.conftest import shop
from tests.real.table.schema.followed import Followed

__all__ = ["shop"]


@pytest.fixture
def follow(shop, tmp_path):
    """Makes the table `items` with three rows, and a lake that has merged them."""
    with ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(closing(Followed(shop, tmp_path, *given, **options)))
