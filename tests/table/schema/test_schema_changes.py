from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pytest

from lakefeed.ingest.consumer import Ingest
from lakefeed.kafka.cluster import KafkaCluster
from tests.support.events import Stream

DECIMAL = "org.apache.kafka.connect.data.Decimal"


def decimal(precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return {"type": "bytes", "name": DECIMAL, "parameters": parameters}


@pytest.fixture(params=["merged between", "one backlog"])
def start(request, rig):
    """Sends the rows from before a change."""

    def send(stream, records):
        rig.table("items", topics=[stream.topic])
        rig.send(records)
        if request.param == "merged between":
            rig.sync()

    return send


def column(rig, name):
    rig.run("ingest", "--drain")
    live = rig.live("items")
    rig.run("merge")
    assert live == rig.merged("items")
    return {id: row[name] for id, row in live.items()}


def test_older_rows_take_the_default_and_an_explicit_null_stays(rig, start):
    items = Stream()
    start(items, [items.insert(id=1, name="a")])
    items.columns["stock"] = {"type": "int32", "default": 5}
    rig.send([items.insert(id=2, stock=None), items.insert(id=3, stock=9)])
    assert column(rig, "stock") == {1: 5, 2: None, 3: 9}


def test_a_decimal_whose_scale_grows_keeps_its_values(rig, start):
    items = Stream(columns={"id": "int32", "price": decimal(6, 2)})
    start(items, [items.insert(id=1, price="BNI="), items.insert(id=2, price="+y4=")])
    items.columns["price"] = decimal(12, 4)
    rig.send([items.insert(id=3, price="BNI=")])
    assert column(rig, "price") == {1: Decimal("12.34"), 2: Decimal("-12.34"), 3: Decimal("0.1234")}


def test_a_widened_key_is_the_same_key(rig, start):
    items = Stream()
    start(items, [items.insert(id=1, name="a"), items.insert(id=2, name="b")])
    items.columns["id"] = "int64"
    rig.send([items.update(id=1, name="c"), items.delete(id=2), items.insert(id=1 << 40, name="d")])
    assert column(rig, "name") == {1: "c", 1 << 40: "d"}
    assert rig.delta("merged", "items").schema.field("id").type == pa.int64()


@pytest.mark.parametrize(("answer", "older"), [("title", "a"), (None, None)])
def test_a_possible_rename_stops_the_merge_until_the_config_decides(rig, start, answer, older):
    items = Stream(dialect="postgres")
    start(items, [items.insert(id=1, name="a")])
    items.columns = {"id": "int32", "title": "string"}
    rig.send([items.insert(id=2, title="b")])
    rig.run("ingest", "--drain")
    assert all(word in rig.run("merge", status=1).err for word in ("'name'", "'title'", "renames"))
    rig.table("items", renames={"name": answer})
    assert column(rig, "title") == {1: older, 2: "b"}


def test_the_schema_change_topic_tells_a_rename_from_a_drop_and_an_add(rig, start):
    items = Stream(columns={"id": "int32", "a": "string", "b": "string"})
    made = items.schema_change("CREATE TABLE items (...)", {"id": "INT", "a": "TEXT", "b": "TEXT"}, "CREATE")
    start(items, [made, items.insert(id=1, a="kept", b="gone")])
    items.columns = {"id": "int32", "c": "string", "d": "string"}
    statement = "ALTER TABLE items CHANGE a c TEXT, DROP b, ADD d TEXT"
    rig.send(
        [items.schema_change(statement, {"id": "INT", "c": "TEXT", "d": "TEXT"}), items.insert(id=2, c="x", d="y")]
    )
    assert column(rig, "c") == {1: "kept", 2: "x"}
    assert column(rig, "d") == {1: None, 2: "y"}


def test_a_table_swapped_in_by_an_online_schema_change_carries_on(rig, start):
    items = Stream()
    made = items.schema_change("CREATE TABLE items (...)", {"id": "INT", "name": "TEXT"}, "CREATE")
    start(items, [made, items.insert(id=1, name="a")])
    fields = {"id": "INT", "name": "TEXT", "stock": {"typeName": "INT", "defaultValueExpression": "3"}}
    items.columns["stock"] = {"type": "int32", "default": 3}
    swap = items.schema_change("RENAME TABLE items TO _items_del, _items_gho TO items", fields)
    rig.send([swap, items.insert(id=2, name="b", stock=4)])
    assert column(rig, "stock") == {1: 3, 2: 4}


def test_a_column_that_is_dropped_and_added_again_loses_its_old_values(rig, start):
    items = Stream()
    start(items, [items.insert(id=1, name="old")])
    del items.columns["name"]
    rig.send([items.insert(id=2)])
    items.columns["name"] = "string"
    rig.send([items.insert(id=3, name="new")])
    assert column(rig, "name") == {1: None, 2: None, 3: "new"}


def test_a_lossy_type_change_stops_that_table_alone(rig, start):
    items, others = Stream(columns={"id": "int32", "size": "string"}), Stream("others")
    start(items, [items.insert(id=1, size="12")])
    rig.table("others", topics=[others.topic])
    items.columns["size"] = "int32"
    rig.send([items.insert(id=2, size=7), others.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    assert all(word in rig.run("merge", status=1).err for word in ("'size'", "text", "int32", "types"))
    assert rig.merged("others") == {1: {"id": 1, "name": "a"}}
    rig.table("items", types={"size": "int32"})
    assert column(rig, "size") == {1: 12, 2: 7}


def test_a_computed_default_asks_for_the_older_rows_value(rig, start):
    items = Stream()
    start(items, [items.insert(id=1, name="a")])
    items.columns["seen"] = {"type": "int64", "name": "io.debezium.time.Timestamp", "default": 0, "optional": False}
    rig.send([items.insert(id=2, seen=86_400_000)])
    rig.run("ingest", "--drain")
    assert "backfill" in rig.run("merge", status=1).err
    rig.table("items", backfill={"seen": "2020-01-01 00:00:00"})
    assert {id: str(at) for id, at in column(rig, "seen").items()} == {
        1: "2020-01-01 00:00:00",
        2: "1970-01-02 00:00:00",
    }


def test_a_dry_run_shows_the_changes_and_publishes_nothing(rig):
    items = Stream()
    rig.table("items", topics=[items.topic])
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    items.columns["stock"] = "int32"
    rig.send([items.insert(id=2, stock=1)])
    rig.run("ingest", "--drain")
    assert "items: add stock int32" in rig.run("merge", "--dry-run").out
    assert rig.merged("items") == {1: {"id": 1, "name": "a"}}


def test_json_without_a_schema_is_not_published_until_its_types_are_known(rig):
    items = Stream(columns={"id": "int32", "price": "string"}, schemas=False)
    rig.table("items", topics=[items.topic])
    rig.send([items.insert(id=1, price="BNI=")])
    rig.run("ingest", "--drain")
    assert "`ddl`" in rig.run("merge", status=1).err
    (rig.folder / "items.sql").write_text("CREATE TABLE items (id INT PRIMARY KEY, price DECIMAL(6,2));")
    rig.table("items", ddl="items.sql")
    assert column(rig, "price") == {1: Decimal("12.34")}


def test_a_statement_is_in_the_lake_before_rows_that_do_not_show_it(rig, monkeypatch):
    monkeypatch.setattr(Ingest, "copy_schema_changes", lambda _: None)  # as between two periodic copies
    items = Stream(columns={"id": "int32", "price": "bytes"}, schemas=False)
    rig.table("items", topics=[items.topic])
    for scale, verb in ((2, "CREATE"), (4, "ALTER")):
        fields = {"id": "INT", "price": {"typeName": "DECIMAL", "length": 12, "scale": scale}}
        rig.send([items.schema_change(f"{verb} TABLE items ...", fields, verb), items.insert(id=scale, price="BNI=")])
        rig.sync()
    assert column(rig, "price") == {2: Decimal("12.34"), 4: Decimal("0.1234")}


def test_asking_for_a_schema_change_topic_does_not_create_it(rig):
    items = Stream()
    rig.table("items", topics=[items.topic])
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    with closing(KafkaCluster(rig.config.kafka)) as cluster:
        assert items.connector not in cluster.topics()
