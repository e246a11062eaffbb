"""Tables that are routed into one topic stay apart, by whatever their records say of them."""

import json

import pytest

from lakefeed import clock
from lakefeed.errors import TableStopped
from tests.support.direct import Direct
from tests.support.events import Stream, encoded
from tests.support.forms import edited, flattened, ingest, rows, tombstone

in_any_batches = pytest.mark.parametrize("size", [1, 100])


def shards(topic="db.all", **options):
    return (Stream(database=name, topic=topic, **options) for name in ("eu", "us"))


def routed(record, stream, field, value=None):
    """As ByLogicalTableRouter leaves the key."""
    key = json.loads(record.key)
    key["schema"]["fields"].append({"type": "string", "field": field})
    key["payload"][field] = value or f"db.{stream.database}.items"
    return record._replace(key=encoded(key))


@in_any_batches
@pytest.mark.parametrize("topic", ["all", "db.shop.items"])
@pytest.mark.parametrize(
    "added",
    [
        {"fields": ["db", "table"], "rewrite": True},
        {"fields": ["source.db"], "rewrite": True},
        {"fields": ["name", "db", "table"], "rewrite": True},
        {"headers": ["db", "table"]},
        {"headers": ["db", "file", "pos", "source.ts_ms"]},
    ],
    ids=str,
)
def test_added_fields_tell_databases_apart(tmp_path, size, topic, added):
    lake, (eu, us) = Direct(tmp_path), shards(topic)
    records = [own.insert(id=id, name=own.database) for id in (1, 2) for own in (eu, us)] + [eu.delete(id=2)]
    records = [flattened(record, **added) for record in records]
    ingest(lake, [*records, tombstone(records[-1])._replace(headers=())], size)
    assert rows(lake) == [(1, "eu"), (1, "us"), (2, "us")]


def test_added_fields_tell_tables_and_connectors_apart(tmp_path):
    lake, header = Direct(tmp_path), "__debezium.context.connectorLogicalName"
    streams = [Stream(table, connector=name, topic="all") for name in ("a", "b") for table in ("t0", "t1")]
    records = [own.insert(id=1, name=own.connector + own.table) for own in streams]
    records = [record._replace(headers=[(header, own.connector)]) for record, own in zip(records, streams, strict=True)]
    ingest(lake, [flattened(record, ["table"]) for record in records], 1)
    assert rows(lake) == [(1, "at0"), (1, "at1"), (1, "bt0"), (1, "bt1")]


def test_topics_whose_tables_have_one_name_stay_apart(tmp_path):
    lake, streams = Direct(tmp_path), [Stream(topic=f"db.{name}") for name in ("one", "two")]
    ingest(lake, [flattened(own.insert(id=1, name=own.topic), ["db", "table"]) for own in streams], 1)
    assert rows(lake) == [(1, "db.one"), (1, "db.two")]


@pytest.mark.parametrize("dialect", ["mysql", "postgres"])
@pytest.mark.parametrize("topic", ["db.shop.items", "items"])
def test_one_table_stays_one_shard_as_its_records_say_more_or_less(tmp_path, dialect, topic):
    lake, items = Direct(tmp_path), Stream(dialect=dialect, topic=topic)
    for step, fields in enumerate([["db", "table"], [], ["table"], None, ["db"], []]):
        record = items.update(id=1, name=str(step))
        ingest(lake, [record if fields is None else flattened(record, fields)])
    assert rows(lake) == [(1, "5")]
    assert len(lake.raw.state.shards) == 1


@in_any_batches
@pytest.mark.parametrize("field", ["__dbz__physicalTableIdentifier", "shard_id"])
@pytest.mark.parametrize("flatten", [False, True])
def test_the_routers_key_field_may_have_any_name_and_value(tmp_path, size, field, flatten):
    lake, (eu, us) = Direct(tmp_path), shards()
    records = [routed(own.insert(id=1, name=own.database), own, field, own.database) for own in (eu, us)]
    records += [routed(own.insert(id=2, name=own.database), own, field, own.database) for own in (eu, us)]
    records += [routed(eu.delete(id=2), eu, field, "eu"), routed(us.update(id=2, name="us"), us, field, "us")]
    records = list(map(flattened, records)) if flatten else [*records[:-2], tombstone(records[-2]), records[-1]]
    ingest(lake, records, size)
    assert rows(lake) == [(1, "eu"), (1, "us"), (2, "us")]


@in_any_batches
@pytest.mark.parametrize("flatten", [False, True])
def test_a_bare_tombstone_is_of_the_shard_that_holds_its_key(tmp_path, size, flatten):
    lake, (eu, us) = Direct(tmp_path), shards()
    records = [eu.insert(id=1, name="eu"), us.insert(id=2, name="us"), us.insert(id=3, name="us")]
    records += [us.delete(id=2), eu.delete(id=9), eu.insert(id=2, name="eu")]
    records = [flattened(record, ["db"]) if flatten else record for record in records]
    ingest(lake, [*records[:3], *map(tombstone, records[3:5]), records[5]], size)
    assert rows(lake) == [(1, "eu"), (2, "eu"), (3, "us")]


@in_any_batches
def test_a_bare_tombstone_of_a_key_that_two_shards_hold_stops_the_table(tmp_path, size):
    lake, (eu, us) = Direct(tmp_path), shards()
    records = [eu.insert(id=1, name="eu"), us.insert(id=1, name="us"), us.delete(id=1)]
    with pytest.raises(TableStopped, match=r"offset 2 does not say which .* db.eu.items or db.us.items"):
        ingest(lake, [flattened(record, ["db", "table"]) for record in records], size)


def test_a_row_that_no_longer_names_its_table_stops_the_table(tmp_path):
    lake, (eu, us) = Direct(tmp_path), shards()
    ingest(lake, [eu.insert(id=1, name="eu"), us.insert(id=1, name="us")])
    with pytest.raises(TableStopped, match="does not say which"):
        lake.ingest([flattened(us.update(id=1, name="new"))])


def test_two_postgres_databases_under_one_prefix_stop_the_table(tmp_path):
    lake, items = Direct(tmp_path), Stream(dialect="postgres")
    ingest(lake, [items.insert(id=1, name="a")])
    with pytest.raises(TableStopped, match=r"another `source\.db`"):
        lake.ingest([edited(items.insert(id=1, name="b"), lambda event: event["source"].update(db="other"))])


def test_a_key_column_that_the_rows_lack_stops_the_table(tmp_path):
    lake, items = Direct(tmp_path), Stream()
    with pytest.raises(TableStopped, match="which its row lacks"):
        lake.ingest([routed(items.insert(id=1, name=code), items, "code", code) for code in "ab"])


def test_tables_that_were_stored_as_one_stop_until_each_is_loaded(rig):
    eu, us = shards()
    (rig.folder / "items.sql").write_text(eu.ddl())
    rig.table("items", topics=[eu.topic], ddl="items.sql")
    rig.send(flattened(own.insert(id=id, name=own.database)) for id, own in enumerate((eu, us)))
    rig.sync()
    eu.now = us.now = us.now + 60_000
    rig.send(flattened(own.update(id=id, name="named"), ["db", "table"]) for id, own in enumerate((eu, us)))
    assert "`lakefeed reset`" in rig.run("ingest", "--drain", status=1).err

    rig.run("reset", "items", "--yes")
    for id, own in enumerate((eu, us)):
        (export := rig.folder / "items.csv").write_text(f"id,name\n{id},named\n")
        taken = clock.iso(own.now + 60_000)
        rig.run("snapshot", "items", "--from", export, "--shard", f"{own.database}.items", "--taken-at", taken)
    rig.run("ingest", "--drain")
    us.now += 120_000
    rig.send([flattened(us.insert(id=0, name="later"), ["db", "table"])])
    rig.sync()
    found = rig.query("SELECT _shard, id, name FROM merged.items ORDER BY ALL").to_pylist()
    expected = [("eu.items", 0, "named"), ("us.items", 0, "later"), ("us.items", 1, "named")]
    assert [tuple(row.values()) for row in found] == expected
