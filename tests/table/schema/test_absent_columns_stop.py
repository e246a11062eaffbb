"""A column that some messages lack is not taken for a dropped one while anything says that the table has it."""

import json

import pytest

from lakefeed.errors import TableStopped
from tests.support.events import Stream
from tests.table.schema.support import column, lake_with
from tests.table.schema.test_declared_changes import Source

COLUMNS = {"id": "int32", "note": "string", "qty": "int32"}


def without(items, name, change, **row):
    whole = dict(items.columns)
    del items.columns[name]
    record, items.columns = getattr(items, change)(**row), whole
    return record


def flattened(record):
    envelope = json.loads(record.value)
    schema, row = envelope["schema"]["fields"][1], envelope["payload"]["after"] | {"__op": envelope["payload"]["op"]}
    schema["fields"].append({"type": "string", "field": "__op"})
    return record._replace(value=json.dumps({"schema": schema, "payload": row}).encode())


@pytest.mark.parametrize("comes_back", [False, True])
@pytest.mark.parametrize("stream", [{}, {"dialect": "postgres"}, {"schemas": False}], ids=str)
def test_a_column_that_ddl_declares_stops_the_table_until_it_is_said_to_be_dropped(tmp_path, stream, comes_back):
    items, lake = Stream(columns=COLUMNS, **stream), lake_with(tmp_path, "note text, qty int")
    lake.ingest([items.insert(id=1, note="a", qty=1)])
    lake.merge()
    lake.ingest([without(items, "note", "update", id=1, qty=2), *[items.insert(id=2, note="b")] * comes_back])
    with pytest.raises(TableStopped, match=r"'note' .* still declares it"):
        lake.merge()
    assert lake.merged()[1]["note"] == "a"
    lake = lake_with(tmp_path, "note text, qty int", renames={"note": None})
    assert column(lake, "qty")[1] == 2
    assert lake.merged()[1].get("note") is None


def test_a_column_that_left_ddl_and_came_back_was_dropped(tmp_path):
    items = Stream(columns=COLUMNS, dialect="postgres")
    lake_with(tmp_path, "note text, qty int").ingest([items.insert(id=1, note="a")])
    lake_with(tmp_path, "qty int").ingest([without(items, "note", "insert", id=2)])
    (lake := lake_with(tmp_path, "note text, qty int")).ingest([items.insert(id=3, note="c")])
    assert column(lake, "note") == {1: None, 2: None, 3: "c"}


def test_a_column_that_the_connector_is_known_to_exclude_leaves_the_table(tmp_path):
    items = Stream(columns=COLUMNS)
    lake = lake_with(tmp_path, "note text, qty int", debezium={"column.exclude.list": "shop.items.note"})
    lake.ingest([items.insert(id=1, note="a", qty=1), without(items, "note", "insert", id=2, qty=2)])
    lake.merge()
    assert lake.merged() == {1: {"id": 1, "qty": 1}, 2: {"id": 2, "qty": 2}}


def test_a_column_that_no_statement_dropped_stops_the_table(tmp_path):
    items = Source(tmp_path, columns=COLUMNS)
    items.run("CREATE TABLE items (...)", {"id": "INT", "note": "TEXT", "qty": "INT"}, "CREATE")
    items.lake.ingest([items.insert(id=1, note="a"), without(items, "note", "update", id=1, qty=2)])
    with pytest.raises(TableStopped, match="still declares it"):
        items.lake.merge()


def test_flattened_updates_that_lack_a_column_stop_the_table_until_an_insert_lacks_it_too(tmp_path):
    items, lake = Stream(columns=COLUMNS), lake_with(tmp_path)
    lake.ingest([flattened(items.insert(id=1, note="a")), flattened(without(items, "note", "update", id=1, qty=2))])
    with pytest.raises(TableStopped, match="no insert shows"):
        lake.merge()
    lake.ingest([flattened(without(items, "note", "insert", id=2, qty=3))])
    lake.merge()
    assert lake.merged() == {1: {"id": 1, "qty": 2}, 2: {"id": 2, "qty": 3}}


def test_a_column_that_only_snapshots_have_stops_the_table_until_it_is_declared_generated(tmp_path):
    items, lake = Stream(columns=COLUMNS, dialect="postgres"), lake_with(tmp_path)
    lake.ingest(items.snapshot([{"id": 1, "note": "1", "qty": 1}, {"id": 2, "note": "2", "qty": 2}]))
    lake.ingest([without(items, "note", "update", id=2, qty=3)])
    lake.ingest([items.event("r", {"id": 1, "note": "1", "qty": 1}, "incremental")])
    with pytest.raises(TableStopped, match="only snapshots have it"):
        lake.merge()
    lake = lake_with(tmp_path, "note text GENERATED ALWAYS AS (qty::text) STORED, qty int")
    assert "'note' is left out" in lake.merge().message
    assert lake.merged() == {1: {"id": 1, "qty": 1}, 2: {"id": 2, "qty": 3}}


@pytest.mark.parametrize(("dialect", "names"), [("postgres", ["id", "qty"]), ("mysql", ["id", "note", "qty"])])
def test_only_postgresqls_generated_columns_are_left_out(tmp_path, dialect, names):
    declared = "note text GENERATED ALWAYS AS (qty) STORED, qty int GENERATED ALWAYS AS IDENTITY"
    lake = lake_with(tmp_path, declared)
    lake.ingest(Stream(columns=COLUMNS, dialect=dialect).snapshot([{"id": 1, "note": "1", "qty": 1}]))
    lake.merge()
    assert list(lake.merged()[1]) == names


@pytest.mark.parametrize("dialect", ["mysql", "postgres"])
def test_envelopes_with_schemas_show_a_drop_that_ddl_lacks(tmp_path, dialect):
    items, lake = Stream(columns=COLUMNS, dialect=dialect), lake_with(tmp_path, "note text, qty int")
    lake.ingest([items.insert(id=1, note="a", qty=1)])
    lake.merge()
    lake.ingest([without(items, "note", "insert", id=2, qty=2)])
    lake.merge()
    assert lake.merged() == {1: {"id": 1, "qty": 1}, 2: {"id": 2, "qty": 2}}
    lake.ingest([items.insert(id=3, note="c")])  # It was only excluded for a while, and row 1 still has its value.
    with pytest.raises(TableStopped, match="still declares it"):
        lake.merge()


def test_a_column_that_postgresql_never_streamed_is_not_taken_for_a_dropped_one(tmp_path):
    items, lake = Stream(columns=COLUMNS, dialect="postgres"), lake_with(tmp_path, "note text, qty int")
    lake.ingest([*items.snapshot([{"id": 1, "note": "a"}]), without(items, "note", "insert", id=2)])
    with pytest.raises(TableStopped, match="still declares it"):
        lake.merge()
