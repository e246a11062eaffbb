"""Schema changes that the messages alone do not show: the statements, `ddl` or `source` must."""

import json
from decimal import Decimal

import pytest

from lakefeed.connectors.mysql.schema_records import schema_changes
from lakefeed.errors import TableStopped
from lakefeed.lake.schema_history import SchemaHistory
from tests.support.corpus import Case
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.table.schema.support import Database, column, lake_with, postgres_column

FIELDS = {"id": "INT", "name": "TEXT"}
INSTANT = {"type": "string", "name": "io.debezium.time.ZonedTimestamp"}


class Source(Stream):
    """Its statements go straight into the lake."""

    def __init__(self, folder, **settings):
        super().__init__(**settings)
        self.lake = Direct(folder)

    def run(self, statement, fields, kind="ALTER", renamed=None):
        value = json.loads(self.schema_change(statement, fields, kind).value)
        if renamed:
            value["tableChanges"][0]["id"] = ",".join(f'"shop"."{name}"' for name in reversed(renamed))
        for change in schema_changes(json.dumps(value).encode()):
            SchemaHistory(self.lake.store, self.connector).add(change)

    def add(self, **row):
        self.lake.ingest([self.insert(**row)])


@pytest.fixture
def items(tmp_path):
    source = Source(tmp_path)
    source.run("CREATE TABLE items (...)", FIELDS, "CREATE")
    source.add(id=1, name="old")
    return source


@pytest.mark.parametrize(
    ("definition", "reported", "sent", "older"),
    [
        ("TINYINT DEFAULT TRUE", "TRUE", {"type": "int16", "default": 1}, "1"),
        ("INT DEFAULT -5 AFTER current_price", "-5", {"type": "int32", "default": -5}, "-5"),
        ("TEXT DEFAULT 'now(), TRUE'", "now(), TRUE", "string", "now(), TRUE"),
        ("TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP", None, INSTANT, "None"),
        (
            "TIMESTAMP DEFAULT '2020-01-01 09:00:00'",
            "2020-01-01 09:00:00",
            INSTANT | {"default": "2020-01-01T00:00:00Z"},
            "2020-01-01 00:00:00+00:00",
        ),
    ],
)
@pytest.mark.parametrize("verb", ["ALTER TABLE items ADD x", "RENAME TABLE _items_gho TO items --"])
def test_a_constant_default_is_not_taken_for_a_computed_one(items, verb, definition, reported, sent, older):
    declared = {"typeName": definition.split()[0], "defaultValueExpression": reported}
    items.run(f"{verb} {definition}", FIELDS | {"x": declared})
    items.columns["x"] = sent
    items.add(id=2)
    assert str(column(items.lake, "x")[1]) == older


@pytest.mark.parametrize(
    "clause",
    [
        "x INT DEFAULT (id + 1)",
        "x INT AS (id + 1)",
        "(y DECIMAL(4,2), `X` INT AUTO_INCREMENT UNIQUE)",
        "COLUMN IF NOT EXISTS x INT DEFAULT rand()",
    ],
)
def test_a_default_that_only_the_statement_shows_to_be_computed_stops_the_merge(items, clause):
    items.run(f"ALTER TABLE items ADD {clause}", FIELDS | {"x": "INT"})
    with pytest.raises(TableStopped, match="computed default"):
        items.lake.merge()


@pytest.mark.parametrize("merged_between", [False, True])
@pytest.mark.parametrize("statements", [1, 2])
def test_a_column_dropped_and_added_with_no_row_between_takes_its_new_default(items, statements, merged_between):
    if merged_between:
        items.lake.merge()
    if statements == 2:
        items.run("ALTER TABLE items DROP name", {"id": "INT"})
    again = {"id": "INT", "name": {"typeName": "TEXT", "defaultValueExpression": "none"}}
    items.run(f"ALTER TABLE items {'DROP name,' * (statements == 1)} ADD name TEXT DEFAULT 'none'", again)
    if merged_between:
        assert column(items.lake, "name") == {1: "none"}
    items.add(id=2, name="new")
    assert column(items.lake, "name") == {1: "none", 2: "new"}


@pytest.mark.parametrize("merged_between", [False, True])
def test_a_column_renamed_to_a_dropped_ones_name_keeps_its_own_values(items, merged_between):
    items.run("ALTER TABLE items ADD better TEXT", FIELDS | {"better": "TEXT"})
    items.columns["better"] = "string"
    items.add(id=2, name="old", better="kept")
    if merged_between:
        items.lake.merge()
    items.run("ALTER TABLE items DROP name", {"id": "INT", "better": "TEXT"})
    items.run("ALTER TABLE items RENAME COLUMN better TO name", FIELDS)
    if merged_between:
        assert column(items.lake, "name") == {1: None, 2: "kept"}
    del items.columns["better"]
    items.add(id=3, name="new")
    assert column(items.lake, "name") == {1: None, 2: "kept", 3: "new"}
    assert list(items.lake.merged()[1]) == ["id", "name"]


@pytest.mark.parametrize("successor", ["made", "swapped in later", "swapped in at once"])
def test_a_table_renamed_away_leaves_no_rows_unless_a_copy_takes_its_place(items, successor):
    items.run("RENAME TABLE items TO items_old", FIELDS, renamed=("items", "items_old"))
    if successor == "swapped in at once":
        items.position, items.now = items.position - 100, items.now - 10
    if successor == "made":
        items.run("CREATE TABLE items LIKE items_old", FIELDS, "CREATE")
    else:
        items.run("RENAME TABLE _items_gho TO items", FIELDS, renamed=("_items_gho", "items"))
    items.add(id=2, name="new")
    assert sorted(column(items.lake, "name")) == ([2] if successor == "made" else [1, 2])


def test_a_default_that_was_set_later_is_not_given_to_older_rows(tmp_path):
    lake, items = lake_with(tmp_path, "name text, x text DEFAULT 'new'"), Stream(dialect="postgres")
    records = [items.insert(id=1)]
    items.columns["x"] = "string"
    lake.ingest([*records, items.insert(id=2)])
    with pytest.raises(TableStopped, match="set later"):
        lake.merge()
    items.columns["x"] = {"type": "string", "default": "new"}
    lake.ingest([items.insert(id=3, x="new")])
    assert column(lake, "x") == {1: None, 2: None, 3: "new"}


def test_mysqls_boolean_without_a_schema_is_an_integer(tmp_path):
    items = Source(tmp_path, schemas=False, columns={"id": "int32", "x": "boolean"})
    items.run("CREATE TABLE items (...)", {"id": "INT", "x": "BOOLEAN"}, "CREATE")
    items.lake.ingest([items.insert(id=id, x=x) for id, x in enumerate([False, True, 2, None])])
    assert column(items.lake, "x") == {0: 0, 1: 1, 2: 2, 3: None}


@pytest.mark.parametrize("sent", [(2, True, 3), (True, 2, False)])
def test_mysqls_boolean_may_be_sent_as_an_integer_and_as_a_boolean_in_turn(tmp_path, sent):
    lake, items = Direct(tmp_path), Stream()
    for id, value in enumerate(sent):
        items.columns["x"] = "boolean" if isinstance(value, bool) else "int16"
        lake.ingest([items.insert(id=id, x=value)])
        found = column(lake, "x")
    assert repr(sorted(found.items())) == repr(list(enumerate(map(int, sent))))


def test_a_column_that_todays_ddl_lacks_stops_the_merge_until_it_is_known_to_be_dropped(tmp_path):
    items = Stream(schemas=False, columns={"id": "int32", "name": "string", "old": "string"})
    lake = lake_with(tmp_path, "name text")
    lake.ingest([items.insert(id=1, name="a", old="b")])
    with pytest.raises(TableStopped, match="not in the table's `ddl`"):
        lake.merge()
    assert column(lake_with(tmp_path, "name text", renames={"old": None}), "name") == {1: "a"}
    assert lake.merged() == {1: {"id": 1, "name": "a"}}


def test_a_change_of_scale_that_only_ddl_shows_stops_the_merge(tmp_path):
    items = Stream(schemas=False, columns={"id": "int32", "price": "bytes"})
    lake = lake_with(tmp_path, "price decimal(6,2)")
    lake.ingest([items.insert(id=1, price="BNI=")])
    lake.merge()
    lake.ingest([items.insert(id=2, price="BNI=")])
    with pytest.raises(TableStopped, match="which scale"):
        lake_with(tmp_path, "price decimal(12,4)").merge()
    lake = lake_with(tmp_path, "price decimal(12,4)", types={"price": "decimal(12,4)"})
    assert column(lake, "price") == {1: Decimal("12.34"), 2: Decimal("0.1234")}


def without_schemas(case):
    def bare(part):
        return part and json.dumps(json.loads(part)["payload"], separators=(",", ":")).encode()

    rows = (record for record in case.records if record.topic.endswith(".products"))
    return [record._replace(key=bare(record.key), value=bare(record.value)) for record in rows]


@pytest.mark.parametrize("name", ["mysql-schema-change", "postgres-schema-change"])
def test_captured_changes_with_no_schemas_and_no_statements(tmp_path, name):
    case = Case(name)
    records, today = without_schemas(case), (case.folder / "source.sql").read_text()
    rescaled = next(
        at
        for at, record in enumerate(r for r in case.records if r.topic.endswith(".products"))
        if b'"scale":"4"' in (record.value or b"")
    )
    (tmp_path / "before.sql").write_text(today.replace("(16,4)", "(10,2)"))
    lake = Direct(tmp_path, {"ddl": tmp_path / "before.sql"})
    lake.ingest(records[:rescaled])
    lake.merge()
    lake = Direct(tmp_path, {"ddl": case.folder / "source.sql", "types": {"price": "decimal(16,4)"}})
    lake.ingest(records[rescaled:])
    lake.merge()
    case.assert_equals("products", lake.query("FROM merged.items"))


def test_a_captured_rename_with_no_schemas_and_no_statements(tmp_path):
    case = Case("mysql-rename")
    lake = Direct(tmp_path, {"ddl": case.folder / "source.sql"})
    lake.ingest(without_schemas(case))
    with pytest.raises(TableStopped, match="may be a rename"):
        lake.merge()
    lake = Direct(tmp_path, {"ddl": case.folder / "source.sql", "renames": {"legacy_code": "supplier_code"}})
    lake.merge()
    case.assert_equals("products", lake.query("FROM merged.items"))


@pytest.mark.parametrize("today", [["id"], ["id", "title"]])
def test_a_column_that_the_source_lacks_was_dropped_unless_another_may_be_its_new_name(tmp_path, today):
    lake = lake_with(tmp_path, database=Database(*(postgres_column(name, "int") for name in today[1:])))
    lake.ingest([Stream(dialect="postgres", schemas=False).insert(id=1, name="a")])
    if "title" in today:
        with pytest.raises(TableStopped, match="if it was renamed"):
            lake.merge()
    else:
        lake.merge()
        assert lake.merged() == {1: {"id": 1}}
