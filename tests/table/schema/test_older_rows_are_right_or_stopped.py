"""The rows from before a column was added have the value that the database gave them, or the table stops."""

import hashlib

import pytest

from lakefeed.errors import NotReady, TableStopped
from tests.support.events import Stream
from tests.table.schema.support import Database, column, lake_with, postgres_column
from tests.table.schema.test_declared_changes import Source

DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
# For each type: the field that Debezium sends when the default is a function, and a constant that looks the same.
STAND_INS = {
    "text": ({"type": "string", "default": ""}, "''", ""),
    "integer": ({"type": "int32", "default": 0}, "0", "0"),
    "boolean": ({"type": "boolean", "default": False}, "false", "False"),
    "float8": ({"type": "double", "default": 0.0}, "0", "0.0"),
    "numeric(19,2)": (DECIMAL | {"default": "AA=="}, "0", "0.00"),
    "jsonb": ({"type": "string", "name": "io.debezium.data.Json", "default": "{}"}, "'{}'::jsonb", "{}"),
    "time": ({"type": "int64", "name": "io.debezium.time.MicroTime", "default": 0}, "'00:00:00'", "0"),
    "date": ({"type": "int32", "name": "io.debezium.time.Date", "default": 0}, "'1970-01-01'", "1970-01-01"),
}
REQUIRED = {"type": "boolean", "optional": False}


def add_column(lake, field, value=None, merge_between=False, **stream):
    """Row 1 is from before the column `x`, and row 2 from after it."""
    items = Stream(**{"dialect": "postgres", "columns": {"id": "int32"}} | stream)
    lake.ingest([items.insert(id=1)])
    if merge_between:
        lake.merge()
    items.columns["x"] = field
    lake.ingest([items.insert(id=2, x=value)])
    return items


@pytest.fixture
def database():
    return Database()


@pytest.mark.parametrize("type", STAND_INS)
def test_a_default_that_may_stand_for_a_function_needs_a_witness(tmp_path, type):
    field, constant, value = STAND_INS[type]
    add_column(lake_with(tmp_path), field)
    for declared in (None, f"x {type} DEFAULT f()", f"x {type}"):
        with pytest.raises(TableStopped, match="older rows is not known"):
            lake_with(tmp_path, declared).merge()
    assert str(column(lake_with(tmp_path, f"x {type} DEFAULT {constant}"), "x")[1]) == value


def test_mysqls_zero_is_a_real_default(tmp_path):
    add_column(lake := lake_with(tmp_path), {"type": "int32", "default": 0}, 4, dialect="mysql")
    assert column(lake, "x") == {1: 0, 2: 4}


@pytest.mark.parametrize(("declared", "older"), [(None, None), ("DEFAULT (uuid())", None), ("", "")])
def test_a_required_column_of_a_table_that_gh_ost_swapped_in_needs_a_witness(tmp_path, declared, older):
    items = Source(tmp_path, columns={"id": "int32"})
    items.run("CREATE TABLE items (...)", {"id": "INT"}, "CREATE")
    items.add(id=1)
    fields = {"id": "INT", "x": {"typeName": "TEXT", "optional": False}}
    items.run("RENAME TABLE _items_gho TO items", fields, renamed=("_items_gho", "items"))
    lake = lake_with(tmp_path, None if declared is None else f"x text NOT NULL {declared}")
    if older is None:
        with pytest.raises(TableStopped, match="older rows is not known"):
            lake.merge()
    else:
        assert column(lake, "x") == {1: older}


def test_a_stand_in_is_noticed_under_a_hash(tmp_path):
    mask = {"hash": [{"column": "x", "algorithm": "sha-256"}], "optional": ["x"]}
    add_column(lake := lake_with(tmp_path, mask=mask), {"type": "string", "default": ""}, "a")
    with pytest.raises(TableStopped, match="older rows is not known"):
        lake.merge()


def test_a_text_default_that_debezium_cut_short_is_taken_from_the_declaration(tmp_path):
    add_column(lake_with(tmp_path), {"type": "string", "default": "it"})
    with pytest.raises(TableStopped, match="computed default"):
        lake_with(tmp_path, "x text DEFAULT ('it'::text || f())").merge()
    assert column(lake_with(tmp_path, "x text DEFAULT 'it''s'"), "x")[1] == "it's"


@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize("merge_between", [False, True])
@pytest.mark.parametrize("stream", [{}, {"dialect": "mysql"}, {"schemas": False}], ids=str)
def test_a_required_column_whose_default_was_dropped_stops_until_backfill(tmp_path, stream, merge_between, mode):
    lake = lake_with(tmp_path, "x boolean NOT NULL", mode=mode)
    add_column(lake, REQUIRED, True, merge_between, **stream)
    with pytest.raises(TableStopped, match="NOT NULL"):
        lake.merge()
    lake = lake_with(tmp_path, "x boolean NOT NULL", mode=mode, backfill={"x": False})
    assert column(lake, "x") == {1: False, 2: True}


@pytest.mark.parametrize("merge_between", [False, True])
@pytest.mark.parametrize("change", ["update", "delete"])
def test_nothing_stops_once_no_older_row_is_left(tmp_path, merge_between, change):
    items = add_column(lake := lake_with(tmp_path), REQUIRED, True, merge_between)
    items.now += 86_400_000  # so that no fold removes the older row
    lake.ingest([getattr(items, change)(id=1, x=False)])
    expected = {2: True} | ({1: False} if change == "update" else {})
    assert column(lake, "x") == expected
    lake.ingest([items.insert(id=3, x=True)])
    assert column(lake, "x") == expected | {3: True}


def test_an_older_row_that_arrives_after_the_column_was_merged_stops_the_table(tmp_path):
    items, lake = Stream(dialect="postgres", columns={"id": "int32"}), lake_with(tmp_path)
    late = items.insert(id=1)._replace(partition=1)
    items.columns["x"] = REQUIRED
    lake.ingest([items.insert(id=2, x=True)])
    lake.merge()
    lake.ingest([late])
    with pytest.raises(TableStopped, match="older rows is not known"):
        lake.merge()


@pytest.mark.parametrize("merge_between", [False, True])
def test_a_column_that_took_anothers_name_stops_the_table_until_its_rows_are_sent_again(tmp_path, merge_between):
    items = Stream(dialect="postgres", columns={"id": "int32", "x": "string", "n": "int32", "better": "string"})
    (lake := lake_with(tmp_path)).ingest([items.insert(id=1, x="old", better="new")])
    if merge_between:
        lake.merge()
    items.columns = {"id": "int32", "n": "int32", "x": "string"}
    lake.ingest([items.insert(id=2, x="other")])
    with pytest.raises(TableStopped, match="'x' of items was replaced"):
        lake.merge()
    lake.ingest(items.snapshot([{"id": 1, "x": "new"}, {"id": 2, "x": "other"}]))
    assert column(lake, "x") == {1: "new", 2: "other"}


def test_the_migration_in_ddl_gives_the_value(tmp_path):
    migration = "ALTER TABLE items ADD x boolean DEFAULT false NOT NULL; ALTER TABLE items ALTER x DROP DEFAULT;"
    add_column(lake := lake_with(tmp_path, "name text", migration), REQUIRED, True)
    assert column(lake, "x") == {1: False, 2: True}


@pytest.mark.parametrize("schemas", [False, True])
def test_a_declared_default_that_changed_before_the_first_event_stops_the_table(tmp_path, schemas):
    add_column(lake_with(tmp_path, "x int DEFAULT 5"), {"type": "int32", "default": 6}, 1, schemas=schemas)
    with pytest.raises(TableStopped, match="more than one default"):
        lake_with(tmp_path, "x int DEFAULT 6").merge()


def test_a_default_that_changed_after_the_first_event_changes_no_row(tmp_path):
    add_column(lake_with(tmp_path, "x int DEFAULT 5"), {"type": "int32", "default": 5}, 1)
    assert column(lake_with(tmp_path, "x int DEFAULT 6"), "x") == {1: 5, 2: 1}


@pytest.mark.parametrize(("in_catalog", "older"), [("5", 5), ("null", None)])
def test_the_catalog_wins_over_a_default_that_was_set_later(tmp_path, database, in_catalog, older):
    database.columns, database.added = [postgres_column("x", "int", default_sql="6")], {"x": in_catalog}
    add_column(lake := lake_with(tmp_path, database=database), {"type": "int32", "default": 6}, 1)
    assert column(lake, "x") == {1: older, 2: 1}


def test_the_catalogs_value_is_remembered_after_the_table_is_rewritten(tmp_path, database):
    database.columns, database.added = [postgres_column("x", "boolean", nullable=False)], {"x": "false"}
    items = add_column(lake := lake_with(tmp_path, mode="history", database=database), REQUIRED, True)
    lake.merge()
    database.added = {}
    lake.ingest([items.insert(id=3, x=True)])
    assert column(lake, "x") == {1: False, 2: True, 3: True}


def test_a_new_column_waits_for_a_source_that_is_down(tmp_path, database):
    items, lake = Stream(dialect="postgres", columns={"id": "int32"}), lake_with(tmp_path, database=database)
    lake.ingest([items.insert(id=1)])
    lake.merge()
    items.columns["x"] = "int32"
    database.columns, database.added = [postgres_column("x", "int")], {"x": "5"}
    database.is_up = False
    lake.ingest([items.insert(id=2, x=1)])
    with pytest.raises(NotReady, match="`source`"):
        lake.merge()
    database.is_up = True
    lake.copy_definition()
    assert column(lake, "x") == {1: 5, 2: 1}


def test_a_new_column_stops_the_table_until_a_lagging_replica_has_it(tmp_path, database):
    add_column(lake := lake_with(tmp_path, database=database), "int32", 1, merge_between=True)
    with pytest.raises(TableStopped, match=r"not been seen in `source` yet.*ingest --drain"):
        lake.merge()
    database.columns, database.added = [postgres_column("x", "int")], {"x": "5"}
    lake.copy_definition()
    assert column(lake, "x") == {1: 5, 2: 1}


def test_a_column_that_the_connector_masks_needs_no_older_value(tmp_path, database):
    lake = lake_with(tmp_path, debezium={"column.mask.with.3.chars": "shop.items.x"}, database=database)
    add_column(lake, {"type": "string", "optional": False}, "***")
    assert column(lake, "x") == {1: None, 2: "***"}


def test_a_masked_columns_default_is_not_stored(tmp_path, database):
    database.columns = [postgres_column("x", "text", default_sql="'today-secret'")]
    database.added = {"x": '"added-secret"'}
    mask = {"hash": [{"column": "x", "algorithm": "sha-256"}], "optional": ["x"]}
    add_column(lake := lake_with(tmp_path, mask=mask, database=database), "string", "added-secret")
    hashes = column(lake, "x")
    assert hashes[1] == hashes[2]
    assert not [path for path in (tmp_path / "lake").rglob("*.json") if b"-secret" in path.read_bytes()]


@pytest.mark.parametrize("schemas", [False, True])
@pytest.mark.parametrize("default", ["", "secret"])
def test_older_rows_take_the_hash_of_the_default_in_source(tmp_path, database, default, schemas):
    database.columns = [postgres_column("x", "text", nullable=False, default_text=default)]
    mask = {"hash": [{"column": "x", "algorithm": "sha-256"}], "optional": ["x"]}
    field = {"type": "string", "default": default, "optional": False}
    add_column(lake := lake_with(tmp_path, mask=mask, database=database), field, default, schemas=schemas)
    assert column(lake, "x") == dict.fromkeys((1, 2), hashlib.sha256(default.encode()).hexdigest())


@pytest.mark.parametrize("stream", [{}, {"schemas": False}, {"dialect": "mysql"}], ids=str)
def test_a_floats_default_is_rounded_as_the_database_did(tmp_path, stream):
    lake = lake_with(tmp_path, "n int", after="ALTER TABLE items ADD COLUMN x float4 DEFAULT 0.3333333333;")
    add_column(lake, {"type": "float", "default": 0.33333334}, 0.5, columns={"id": "int32", "n": "int32"}, **stream)
    assert column(lake, "x") == {1: 0.3333333432674408, 2: 0.5}


def test_mysqls_new_binary_column_without_a_default_is_null(tmp_path):
    add_column(lake := lake_with(tmp_path), "bytes", "AQ==", dialect="mysql")
    assert column(lake, "x") == {1: None, 2: b"\x01"}


@pytest.mark.parametrize("first", [{}, {"backfill": {"x": 1}}], ids=["set late", "corrected"])
def test_a_changed_backfill_reaches_the_merged_rows_from_before_the_column(tmp_path, first):
    lake = lake_with(tmp_path, **first)
    items = add_column(lake, {"type": "int32", "default": 1}, 1, merge_between=True)
    assert column(lake, "x") == {1: 1, 2: 1}
    assert column(lake_with(tmp_path, backfill={"x": None}), "x") == {1: None, 2: 1}
    assert column(lake_with(tmp_path, backfill={"x": 5}), "x") == {1: 5, 2: 1}
    (lake := lake_with(tmp_path)).ingest([items.insert(id=3, x=3)])
    assert column(lake, "x") == {1: 5, 2: 1, 3: 3}
