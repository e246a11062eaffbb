"""A read of the source against changes that are sent after it."""

import pytest

from lakefeed.cassandra.cql.ddl import read_table
from lakefeed.cassandra.events.changes import Cell, CellChange, Order
from lakefeed.cassandra.table.rules import CellRow, apply_changes


@pytest.mark.parametrize(
    ("name", "read", "sent", "kept"),
    [
        ("tags", ["b"], Cell(["a", "b"], 10), ["b"]),
        ("tags", ["b"], Cell(["a", "b"], 11), ["a", "b"]),
        ("tags", ["b"], Cell(None, 10), None),
        ("v", 1, Cell(2, 10), 2),
    ],
)
def test_a_late_copy_of_a_write_does_not_undo_a_collection_that_was_read(name, read, sent, kept):
    table, row = (
        read_table("CREATE TABLE ks.t (p int PRIMARY KEY, v int, tags set<text>)", ["t"], "t.cql"),
        CellRow([1]),
    )
    image = Order.of_read(100, 100).pack(), CellChange("image", [1], {name: Cell(read, 10)})
    apply_changes(table, row, [image, (Order(200, 10, 1, 0).pack(), CellChange("write", [1], {name: sent}))], [], 0)
    assert row.cells[name].value == kept
