"""MySQL statements that remove, add or replace rows with no row event: the table is right, or stops until mended."""

import json

import pyarrow as pa
import pytest

from lakefeed import clock
from lakefeed.connectors.mysql.binlog import binlog_position
from lakefeed.connectors.mysql.schema_records import schema_changes
from lakefeed.errors import TableStopped
from lakefeed.lake.loads import Load, place_export, place_read
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.model.types import Column, Definition, Type
from lakefeed.table.duckdb_session import open_duckdb
from lakefeed.table.history.build import unpublished_versions
from lakefeed.table.whole_rows.plan import make_plan
from tests.support.direct import Direct
from tests.support.events import Stream, ms

FIELDS = {"id": "INT", "name": "TEXT"}
SHARD = "db.shop.items"
CREATE = "CREATE TABLE items (id INT PRIMARY KEY, name TEXT)"


class Source(Stream):
    def __init__(self, folder, **table):
        super().__init__()
        self.lake = Direct(folder, table)

    def run(self, statement, kind="ALTER", listed="items", snapshot="false"):
        """`listed` is the one table that the record lists as changed, if any."""
        value = json.loads(self.schema_change(statement, None if kind == "DROP" else FIELDS, kind).value)
        value["source"] |= {"table": listed, "snapshot": snapshot}
        value["tableChanges"] = [value["tableChanges"][0] | {"id": f'"shop"."{listed}"'}] if listed else []
        for change in schema_changes(json.dumps(value).encode()):
            SchemaHistory(self.lake.store, self.connector).add(change)

    def add(self, id):
        self.lake.ingest([self.insert(id=id, name="streamed")])

    def load(self, kind, ids):
        lake, self.now = self.lake, self.now + 5000
        lake.raw.refresh()
        if kind == "export":
            place = place_export(lake.config, lake.raw, lake.table, None, self.now)
        else:
            place = place_read(lake.raw, SHARD, kind, [binlog_position("binlog.000001", self.position + 50)], self.now)
        definition = Definition((Column("id", Type("int32")), Column("name", Type("text"))), ("id",))
        load = Load(lake.config, lake.table, lake.raw, place, definition)
        load.commit(load.write(pa.table({"id": pa.array(ids, pa.int32()), "name": ["loaded"] * len(ids)})))

    def ids(self):
        live = self.lake.live()
        self.lake.merge()
        assert live == self.lake.merged()
        return sorted(live)


@pytest.fixture
def items(tmp_path):
    source = Source(tmp_path)
    source.run(CREATE, "CREATE")
    source.add(1)
    return source


@pytest.mark.parametrize(
    ("statement", "listed", "named"),
    [
        ("ALTER TABLE items DROP PARTITION p0, p1", "items", "DROP PARTITION"),
        ("/* rotate */ alter table `shop`.`items` ALGORITHM=INPLACE, drop\npartition p0", "items", "DROP PARTITION"),
        ("ALTER TABLE items /*!50100 DROP PARTITION p0 */", None, "DROP PARTITION"),
        ("SET STATEMENT lock_wait_timeout=1 FOR ALTER TABLE items TRUNCATE PARTITION p0", "items", "TRUNCATE PART"),
        ("ALTER TABLE items EXCHANGE PARTITION p0 WITH TABLE staging", "items", "EXCHANGE PARTITION"),
        ("ALTER TABLE archive EXCHANGE PARTITION p0 WITH TABLE items WITHOUT VALIDATION", "archive", "EXCHANGE"),
        ("ALTER TABLE items DISCARD TABLESPACE", "items", "DISCARD TABLESPACE"),
        ("ALTER TABLE items IMPORT PARTITION p0 TABLESPACE", "items", "IMPORT PARTITION"),
        ("ALTER TABLE items CONVERT PARTITION p0 TO TABLE old", "items", "CONVERT PARTITION"),
        ("ALTER IGNORE TABLE items ADD UNIQUE (name(9))", "items", "ALTER IGNORE"),
        ("ALTER TABLE items ENGINE = 'Blackhole'", "items", "BLACKHOLE"),
        ("RENAME TABLE items TO items_old, items_new TO items", "items", "RENAME TABLE shop.items_new"),
        ("RENAME TABLE staging.items TO shop.items", None, "RENAME TABLE staging.items"),
        ("ALTER TABLE _orders_gho RENAME AS items", "items", "RENAME TABLE shop._orders_gho"),
    ],
)
def test_a_statement_that_changes_rows_without_saying_which_stops_the_table(items, statement, listed, named):
    items.run(statement, listed=listed)
    for read in (items.lake.live, items.lake.merge):
        with pytest.raises(TableStopped, match=named):
            read()


@pytest.mark.parametrize(
    ("statement", "kind", "listed"),
    [
        ("ALTER TABLE items ADD PARTITION (PARTITION p2 VALUES LESS THAN (9))", "ALTER", "items"),
        ("ALTER TABLE items REORGANIZE PARTITION p0, p1 INTO (PARTITION p VALUES LESS THAN (9))", "ALTER", "items"),
        ("ALTER TABLE items REMOVE PARTITIONING", "ALTER", "items"),
        ("ALTER TABLE items COMMENT 'DROP PARTITION p0', ENGINE=InnoDB, RENAME INDEX a TO b", "ALTER", "items"),
        ("ALTER TABLE items RENAME TO items", "ALTER", "items"),
        ("ALTER TABLE other DROP PARTITION p0", "ALTER", "other"),
        ("CREATE TABLE IF NOT EXISTS items (id INT)", "CREATE", "items"),
        ("TRUNCATE other.items", "ALTER", None),
        ("rename /* gh-ost */ table `shop`.`items` to `shop`.`_items_del`, `_items_gho` to `items`", "ALTER", "items"),
        ("alter /* gh-ost */ table `shop`.`_items_gho` rename `items`", "ALTER", "items"),
        ("RENAME TABLE `shop`.`__items_new` TO `shop`.`items`", "ALTER", "items"),
        ("RENAME TABLE lhmn_items TO items", "ALTER", "items"),
    ],
)
def test_a_statement_that_keeps_the_rows_stops_nothing(items, statement, kind, listed):
    items.run(statement, kind, listed)
    items.add(2)
    assert items.ids() == [1, 2]


@pytest.mark.parametrize("merged_before", [False, True])
@pytest.mark.parametrize(
    "statements",
    [
        [("-- nightly\nTRUNCATE ITEMS", "ALTER", "items")],
        [("ALTER TABLE items TRUNCATE PARTITION ALL", "ALTER", "items")],
        [("CREATE OR REPLACE TABLE items (id INT)", "CREATE", "items")],
        [("/*!40000 DROP DATABASE IF EXISTS `shop`*/", "DROP", None), ("CREATE TABLE IF NOT EXISTS items", "CREATE")],
        [("RENAME TABLE items TO old", "ALTER", "old"), ("CREATE TABLE IF NOT EXISTS items LIKE old", "CREATE")],
        [("ALTER TABLE items DROP PARTITION p0",), ("DROP TABLE items", "DROP"), (CREATE, "CREATE")],
        [(CREATE, "CREATE")],  # The DROP was not logged.
    ],
)
def test_a_statement_that_empties_the_table_removes_the_earlier_rows(items, statements, merged_before):
    if merged_before:
        items.lake.merge()
    for statement in statements:
        items.run(*statement)
    items.add(2)
    assert items.ids() == [2]


def test_the_drops_that_a_snapshot_reports_remove_nothing(items):
    items.run("DROP TABLE IF EXISTS `shop`.`items`", "DROP", snapshot="true")
    items.run("DROP DATABASE IF EXISTS `shop`", "DROP", None, snapshot="true")
    items.run(CREATE, "CREATE", snapshot="last")
    items.run("CREATE TABLE IF NOT EXISTS items (id INT)", "CREATE")
    assert items.ids() == [1]


def test_a_statement_from_before_the_first_row_stops_the_table_only_if_it_may_have_added_rows(tmp_path):
    items = Source(tmp_path)
    items.run("ALTER TABLE items DROP PARTITION p0")
    items.add(1)
    assert items.ids() == [1]
    items = Source(tmp_path / "other")
    items.run("ALTER TABLE items IMPORT TABLESPACE")
    items.add(1)
    with pytest.raises(TableStopped, match="IMPORT TABLESPACE"):
        items.ids()


def test_a_statement_from_before_the_connectors_first_snapshot_stops_nothing(tmp_path):
    items = Source(tmp_path)
    items.run("RENAME TABLE staging TO items")
    items.lake.ingest(items.snapshot([{"id": 1}, {"id": 2}]))
    assert items.ids() == [1, 2]


@pytest.mark.parametrize("statement", ["ALTER TABLE items DROP PARTITION p0", "TRUNCATE items"])
@pytest.mark.parametrize("kind", ["scan", "export"])
def test_a_load_after_the_statement_gives_the_rows(items, kind, statement):
    items.lake.merge()
    items.run(statement)
    items.load(kind, [5])
    items.add(6)
    assert items.ids() == [5, 6]


def test_a_load_from_before_the_statement_does_not_make_up_for_it(items):
    items.load("scan", [5])
    items.run("ALTER TABLE items DROP PARTITION p0")
    with pytest.raises(TableStopped, match="DROP PARTITION"):
        items.ids()


def test_history_refuses_the_moments_between_the_statement_and_the_load(tmp_path):
    items = Source(tmp_path, mode="history")
    items.add(1)
    before = items.now
    items.run("ALTER TABLE items DROP PARTITION p0")
    between = items.now + 1000
    items.load("scan", [5])
    items.lake.merge()
    with open_duckdb(items.lake.config, items.lake.store) as connection:
        assert unpublished_versions(items.lake.store, items.lake.table, connection, before) is None
        with pytest.raises(TableStopped, match=clock.iso(before)):
            unpublished_versions(items.lake.store, items.lake.table, connection, between)


def test_rows_come_back_when_a_truncate_proves_to_lie_before_them(items, monkeypatch):
    items.run("TRUNCATE items")
    items.add(2)
    with monkeypatch.context() as misplaced:
        misplaced.setattr(
            "lakefeed.table.schema.statements.statement_orders", lambda _, found: [b"\xff" * 32] * len(found)
        )
        assert items.ids() == []
    assert items.ids() == [2]


def test_a_dated_merge_passes_over_the_days_between_the_statement_and_the_load(rig):
    items = Stream()
    rig.table("items", topics=[items.topic], snapshot="none", assume_complete_after="1h", resnapshot="full")
    rig.send([items.insert(id=1), items.insert(id=2)])
    items.now = ms("2026-03-02T12:00Z")
    rig.send([items.schema_change("ALTER TABLE items DROP PARTITION p0", FIELDS)])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01")
    assert "DROP PARTITION" in rig.run("merge", "--date", "2026-03-02", status=1).err
    items.now = ms("2026-03-03T12:00Z")
    rig.send(items.snapshot([{"id": 2}, {"id": 3}]))
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-03")
    assert sorted(rig.merged("items")) == [2, 3]


def test_a_day_counts_its_own_repair_after_the_next_day_has_had_one(items):
    ends = []
    for id in (2, 3, 4):
        items.run("ALTER TABLE items DROP PARTITION p0")
        items.load("repair", [id])
        items.now += 1000
        ends.append(items.now)
    lake = items.lake
    assert all(make_plan(lake.table, lake.raw, MergedTable(lake.store, "items"), end) for end in ends)
