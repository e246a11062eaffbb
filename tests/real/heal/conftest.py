from contextlib import closing

import pytest

from tests.real.connectors.conftest import shop
from tests.real.heal.shop_site import Site

__all__ = ["shop"]


@pytest.fixture
def site(shop, rig):
    with closing(Site(shop, rig)) as made:
        yield made
