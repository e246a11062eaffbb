"""An update of a row's key stops nothing where the column without a placeholder was null already."""

import pytest

from lakefeed.errors import TableStopped
from tests.support.direct import Direct
from tests.support.toast import LARGE, Toasted, edited


def move(items, old, new):
    delete, insert = items.move({"id": old}, id=new, n=1, v=None)
    return [delete._replace(headers=(("__debezium.newkey", "{}"),)), insert]


@pytest.mark.parametrize("earlier", ["in the batch", "in raw", "merged"])
def test_a_null_moves_with_its_row(tmp_path, earlier):
    lake, items = Direct(tmp_path, {"retain": "0s"}), Toasted()
    records = [items.insert(id=1, n=0, v=None), items.update(id=1, n=1, v=None)]
    if earlier != "in the batch":
        lake.ingest(records)
        records = []
    if earlier == "merged":
        lake.merge()
        lake.compact()
    lake.ingest([*records, *move(items, 1, 2), *move(items, 2, 3)])
    lake.merge()
    assert lake.merged() == {3: {"id": 3, "n": 1, "v": None}}


@pytest.mark.parametrize("hidden_before", [False, True])
def test_a_large_value_under_the_old_key_stops_the_table(tmp_path, hidden_before):
    lake, items = Direct(tmp_path), Toasted()
    lake.ingest([items.insert(id=1, n=0, v=LARGE), *[items.update(id=1, n=1, v=None)] * hidden_before])
    lake.ingest(move(items, 1, 2))
    with pytest.raises(TableStopped, match="null in column 'v'"):
        lake.merge()


def test_a_repeat_does_not_take_the_null_from_before_a_folded_value(tmp_path):
    lake, items = Direct(tmp_path), Toasted()
    lake.ingest([items.insert(id=1, n=0, v=None)])
    items.now += 86_400_000
    records = [items.update(id=1, n=1, v=LARGE), *(moved := move(items, 1, 2)), items.insert(id=9, n=0, v=None)]
    lake.ingest(records)
    lake.ingest([edited(record, lambda event: event | {"ts_ms": items.now + 9000}) for record in moved])
    with pytest.raises(TableStopped, match="null in column 'v'"):
        lake.merge()


def test_a_dead_letter_may_have_replaced_the_null_under_the_old_key(tmp_path):
    lake, items = Direct(tmp_path), Toasted()
    first, filled = items.insert(id=1, n=0, v=None), items.update(id=1, n=1, v=LARGE)
    assert lake.ingest([first, filled._replace(value=filled.value[:-40])])
    lake.ingest(move(items, 1, 2))
    with pytest.raises(TableStopped, match="null in column 'v'"):
        lake.merge()
