"""A new record is not lost because it looks like one that came before a failover."""

import pytest

from tests.debezium.order.test_offset_wins import MINUTE, Items
from tests.debezium.order.test_order import ingest, names
from tests.support.direct import Direct

MANY = 600  # more positions than the trail keeps apart, so that it remembers the older ones as ranges


def test_a_statements_second_row_is_no_copy_of_its_first_after_a_failover(tmp_path):
    """The new server has the old one's id and a clock that is behind, and the rows are in two partitions."""
    lake, items = Direct(tmp_path), Items(own_clock=False)
    items.file = 9
    old = items.write("c", 1, "old")
    items.file, items.now = 2, items.now - MINUTE
    lake.ingest([old, items.write("c", 2, "new"), items.write("u", 1, "new", step=0, row=1)])
    assert names(lake) == {1: "new", 2: "new"}


@pytest.mark.parametrize("size", [1, 100])
def test_a_rebuilt_server_passes_through_its_old_positions_after_a_failback(tmp_path, size):
    lake, items = Direct(tmp_path), Items()
    items.file, began = 5, items.now
    lake.ingest([items.write("c", 1, "first"), *(items.write("u", 1, "first") for _ in range(MANY))])
    items.file, items.server, items.now = 2, 2, items.now + MINUTE
    lake.ingest([items.write("u", 1, "second")])
    items.file, items.server, items.now = 3, 1, items.now + MINUTE
    back = items.write("c", 3, "rebuilt")
    # A long statement has both a position and a source time among those of the server's first life.
    items.file, items.position = 5, 5050
    ingest(lake, [back, items.write("u", 1, "rebuilt", earlier_ms=items.now - began - 405)], size)
    assert names(lake) == {1: "rebuilt", 3: "rebuilt"}


def test_a_partition_that_was_read_ahead_hides_no_record_of_another(tmp_path):
    lake, items = Direct(tmp_path), Items(dialect="postgres")
    ahead = [items.write("c", 2, "old"), *(items.write("u", 2, "old") for _ in range(40))]
    late = [items.write("c", 1, "old")]
    items.position -= 250  # A failover to a replica that was a little behind.
    late.append(items.write("u", 1, "new"))
    ahead += [items.write("u", 2, "new") for _ in range(MANY)]
    lake.ingest(ahead)
    lake.ingest(late)
    assert names(lake) == {1: "new", 2: "new"}
