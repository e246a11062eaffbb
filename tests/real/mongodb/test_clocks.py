"""A load must lie below every change that any member may make later."""

from contextlib import closing

import pytest

from lakefeed.config import Table
from lakefeed.connectors import open_sources
from lakefeed.connectors.mongodb.session import Session
from lakefeed.connectors.mongodb.source_block import second_of
from lakefeed.errors import NotReady
from tests.servers.mongodb import MongoDB
from tests.support.rig import eventually


@pytest.mark.long
def test_a_read_waits_for_the_slowest_clock(tmp_path, monkeypatch):
    with MongoDB(tmp_path, members=3) as servers:
        servers.client.shop.items.insert_one({})
        [source] = open_sources(Table(name="items", source=servers.url("shop/items")))
        slow, clocks = next(own for own in servers.members if own is not servers.primary()), Session.clocks

        def skewed(session):
            return {name: ms - 4000 * (name == slow.address) for name, ms in clocks(session).items()}

        with closing(source):
            eventually(lambda: source.session.clocks().keys() == {own.address for own in servers.members})
            monkeypatch.setattr(Session, "clocks", skewed)
            second = second_of(source.position().candidates[0].position)
            assert source.session.clocks()[slow.address] // 1000 > second
            with pytest.raises(NotReady, match=f"clock of {slow.address}"):
                source.position(timeout=1)
            slow.kill()
            assert len(source.session.clocks()) == 2
