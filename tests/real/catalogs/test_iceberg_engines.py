"""Trino, Spark and PyIceberg read Iceberg tables in a metastore."""

import threading
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

from lakefeed import clock
from lakefeed.catalogs import catalogs_of
from lakefeed.lake.merged import Manifest, MergeCursor, MergedTable, StoredColumn, Version, merged_schema
from lakefeed.lake.publish import publish
from lakefeed.model.types import Type
from lakefeed.table_models import model_of
from tests.servers.iceberg import IcebergSpark, IcebergTrino
from tests.support.corpus import Case
from tests.support.events import Stream
from tests.support.iceberg import EVERY_TYPE, EXTREME_ROWS

pytestmark = pytest.mark.platform


@pytest.fixture(scope="module")
def engines(tmp_path_factory, iceberg_metastore):
    with (
        IcebergTrino(tmp_path_factory.mktemp("trino"), iceberg_metastore) as trino,
        IcebergSpark(tmp_path_factory.mktemp("spark"), iceberg_metastore) as spark,
    ):
        yield trino, spark


class Readers:
    def __init__(self, rig, metastore, trino, spark):
        self.trino, self.spark, self.database = trino, spark, f"db_{uuid.uuid4().hex[:8]}"
        properties = {"uri": metastore.uri, "hive.hive2-compatible": "true"}
        rig.configure(catalogs=[{"iceberg": properties}], defaults={"database": self.database})
        self.catalog = load_catalog("default", **properties)

    def sql(self, text, name="items"):
        """The rows from Trino and from Spark."""
        text = text.format(f"iceberg.{self.database}.{name}")
        from_spark = self.spark.query(text.replace('"', "`")).to_pylist()
        return [self.trino.query(text), [tuple(row.values()) for row in from_spark]]

    def all(self, *columns, name="items"):
        """The same and those from PyIceberg, in the order of the first column."""
        rows = self.catalog.load_table((self.database, name)).scan().to_arrow().sort_by(columns[0]).to_pylist()
        listed = ", ".join(f'"{column}"' for column in columns)
        own = [tuple(row[column] for column in columns) for row in rows]
        return [*self.sql(f"SELECT {listed} FROM {{}} ORDER BY 1", name), own]


@pytest.fixture
def readers(rig, iceberg_metastore, engines):
    return Readers(rig, iceberg_metastore, *engines)


def merge(rig, *records):
    rig.send(records)
    rig.sync()


@pytest.mark.parametrize("name", ["mysql-types", "postgres-types", "mysql-schema-change", "postgres-schema-change"])
def test_each_reader_finds_the_databases_rows(rig, readers, name):
    case = Case(name).set_up(rig)
    for records in case.slices(4 if "schema-change" in name else 1):
        merge(rig, *records)
    for table, spec in case.tables.items():
        case.assert_equals(table, readers.catalog.load_table((readers.database, table)).scan().to_arrow())
        columns = list(spec["columns"])
        listed = ", ".join(f'"{column}"' for column in columns)
        for rows in readers.sql(f"SELECT {listed} FROM {{}}", table):
            got = [dict(zip(columns, row, strict=True)) for row in rows]
            assert case.comparable(table, got) == case.comparable(table, case.expected(table))


def test_extreme_values_are_read_filtered_and_aggregated(rig, readers):
    stream = Stream(columns=EVERY_TYPE)
    rig.table("items", topics=[stream.topic])
    rig.configure(merge={"file_rows": 1})
    merge(rig, *(stream.insert(**row) for row in EXTREME_ROWS))

    columns = [name for name in EVERY_TYPE if name != "ratio"]
    wanted = [tuple(row[name] for name in columns) for _, row in sorted(rig.merged("items").items())]
    assert wanted[0][6:9] == (date(1, 1, 1), datetime(1, 1, 1), datetime(1, 1, 1, tzinfo=UTC))
    assert readers.all(*columns) == [wanted] * 3
    for condition, ids in {
        "ratio <> 2.5 AND ratio <> -1": [1],
        "price = 10000000000000000000000000.0001": [2],
        "price < 0": [1],
        "day > DATE '9999-01-01'": [2],
        'big < 0 AND "a.b" = 1': [1],
        "\"Odd näme\" > 'zzz'": [1, 2],
        "small IS NULL": [4],
    }.items():
        assert readers.sql(f"SELECT id FROM {{}} WHERE {condition} ORDER BY 1") == [[(id,) for id in ids]] * 2, (
            condition
        )
    extremes = (Decimal("10000000000000000000000000.0001"), datetime(9999, 12, 31, 23, 59, 59, 999999), 4, 3)
    assert readers.sql('SELECT max(price) a, max("local") b, count(*) c, count(big) d FROM {}') == [[extremes]] * 2


def test_changes_of_columns_an_erasure_and_the_history(rig, readers, items):
    rig.table("items", mode="history")
    items.columns |= {"n": "int32"}
    merge(rig, items.insert(id=1, name="a", n=1), items.insert(id=2, name="b", n=2))
    items.columns |= {"n": "int64", "added": "double"}
    rig.table("items", renames={"name": "label"})
    merge(rig, items.update(id=2, name="c", n=2**40, added=0.5))
    assert readers.all("id", "label", "n", "added") == [[(1, "a", 1, None), (2, "c", 2**40, 0.5)]] * 3

    rig.table("items", types={"n": "text"})
    fields = {"id": "INT", "name": "TEXT", "n": "BIGINT"}
    del items.columns["added"]
    merge(rig, items.schema_change("ALTER TABLE items DROP COLUMN added", fields), items.insert(id=3, name="d", n=3))
    assert readers.all("id", "n") == [[(1, "1"), (2, str(2**40)), (3, "3")]] * 3

    items.columns["added"] = "string"
    back = items.schema_change("ALTER TABLE items ADD COLUMN added TEXT", fields | {"added": "TEXT"})
    merge(rig, back, items.update(id=3, name="d", n=3, added="back"))
    assert readers.all("id", "added") == [[(1, None), (2, None), (3, "back")]] * 3

    rig.configure(catalogs=[])  # The catalog does not hear of it.
    rig.run("erase", "items", "--where", "id = 1", "--yes")
    assert readers.all("id", "label") == [[(2, "c"), (3, "d")]] * 3
    assert readers.all("id", name="items_history") == [[(2,), (2,), (3,), (3,)]] * 3


def test_a_reader_sees_whole_versions_during_merges(rig, readers, items):
    rig.configure(merge={"file_rows": 5})
    merge(rig, *(items.insert(id=id, name="0") for id in range(20)))
    done, answers = threading.Event(), []

    def read():
        while not done.is_set():
            try:
                answers.extend(readers.sql("SELECT count(name) a, count(DISTINCT name) b FROM {}"))
            except Exception as error:
                answers.append(error)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for round in range(1, 4):
            items.columns = {"id": "int32", "name": "string"} | {f"c{at}": "int32" for at in range(round // 2)}
            merge(rig, *(items.update(id=id, name=str(round)) for id in range(20)))
            rig.run("compact")
    finally:
        done.set()
        reader.join()
    # Spark 4.1 refuses a query of any table whose columns change between its analysis and its start.
    refused = [answer for answer in answers if "`c0` INT has been added" in str(answer)]
    assert len(refused) <= 1
    assert answers and all(answer == [(20, 1)] for answer in answers if answer not in refused), answers


def test_maps_and_structs_follow_a_new_member(rig, readers, items):
    def show(members, home):
        text, number = Type("text"), Type("int32")
        types = {
            "id": number,
            "scores": Type("map", fields=(("key", text), ("value", number))),
            "home": Type("struct", fields=tuple((name, text) for name in members)),
        }
        columns = [StoredColumn(name, type, name) for name, type in types.items()]
        merged, schema = MergedTable(rig.store, "items"), merged_schema(columns)
        folder, rows = (
            merged.new_folder(),
            pa.Table.from_pylist([{"id": 1, "scores": [("a", 7)], "home": home}], schema),
        )
        manifest = Manifest(columns, ["id"], [merged.write(folder, "part-0.parquet", [rows], schema, ["id"])], True, 0)
        merged.write_manifest(folder, manifest)
        publish(merged, "first", Version(folder, MergeCursor(0), clock.now_ms()), manifest, clock.DAY_MS)
        catalogs_of(rig.config, rig.store).sync(table := rig.config.table("items"), model_of(table))

    show(["city"], {"city": "Oslo"})
    show(["Zip", "city"], {"Zip": "0150", "city": "Oslo"})
    assert readers.sql("SELECT scores['a'] a, home.zip b, home.city c FROM {}") == [[(7, "0150", "Oslo")]] * 2
    assert readers.all("id", "home")[2] == [(1, {"Zip": "0150", "city": "Oslo"})]
