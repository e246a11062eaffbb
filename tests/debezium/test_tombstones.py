"""A tombstone deletes its row unless it follows that row's delete, whatever form the key has."""

import json

import pytest

from lakefeed.debezium.decoding.tombstones import sender_number
from lakefeed.errors import TableStopped
from tests.support.direct import Direct
from tests.support.events import Stream, encoded
from tests.support.forms import edited, flattened, ingest, payload, rows, tombstone

in_any_batches = pytest.mark.parametrize("size", [1, 100])
dialects = pytest.mark.parametrize("dialect", ["mysql", "postgres"])


@in_any_batches
@dialects
def test_a_tombstone_without_its_delete_is_one(tmp_path, size, dialect):
    lake, items = Direct(tmp_path), Stream(dialect=dialect)
    records = items.snapshot([{"id": id, "name": "read"} for id in (1, 2, 3, 4)])
    records += [items.update(id=1, name="a"), tombstone(items.delete(id=1))]
    records += [tombstone(items.delete(id=2)), items.insert(id=2, name="again")]
    records += [items.delete(id=3), tombstone(items.delete(id=4))]  # after the delete of another key
    ingest(lake, records, size)
    assert rows(lake) == [(2, "again")]


@dialects
def test_a_snapshots_row_beats_the_tombstone_before_it(tmp_path, dialect):
    lake, items = Direct(tmp_path), Stream(dialect=dialect)
    records = [items.insert(id=1, name="a"), tombstone(items.delete(id=1))]
    ingest(lake, records + items.snapshot([{"id": id, "name": "read"} for id in (1, 2)]))
    assert rows(lake) == [(1, "read"), (2, "read")]


@pytest.mark.parametrize("size", [1, 2, 3, 100])
@dialects
def test_a_repeated_tombstone_leaves_the_row_that_came_after_it(tmp_path, size, dialect):
    lake, items = Direct(tmp_path), Stream(dialect=dialect)
    insert, delete, again = items.insert(id=1, name="a"), items.delete(id=1), items.insert(id=1, name="again")
    repeat = edited(delete, lambda event: event.update(ts_ms=items.now + 9000))._replace(timestamp=items.now + 9000)
    ingest(lake, [insert, delete, tombstone(delete), again, repeat, tombstone(repeat)], size)
    assert rows(lake) == [(1, "again")]


def test_a_tombstone_is_paired_with_its_delete_across_another_connectors_record(tmp_path):
    lake, east, west = Direct(tmp_path), Stream(connector="east", topic="all"), Stream(connector="west", topic="all")
    delete = east.delete(id=1)
    ingest(lake, [west.insert(id=1, name="w"), delete, west.insert(id=2, name="x"), tombstone(delete)])
    assert rows(lake) == [(1, "w"), (2, "x")]


@pytest.mark.parametrize("size", [1, 3, 4, 100])
@pytest.mark.parametrize("between", [1, 2], ids=["of the same key", "of another key"])
def test_one_connectors_tombstone_leaves_anothers_row_of_that_key(tmp_path, size, between):
    lake, east, west = Direct(tmp_path), Stream(connector="east", topic="all"), Stream(connector="west", topic="all")
    records = [east.insert(id=1, name="e"), west.insert(id=1, name="w"), delete := east.delete(id=1)]
    ingest(lake, [*records, west.update(id=between, name="w"), tombstone(delete)], size)
    assert rows(lake) == [(id, "w") for id in sorted({1, between})]
    ingest(lake, [west.update(id=1, name="x"), tombstone(west.delete(id=1))], size)
    assert rows(lake) == [(2, "w")] * (between == 2)


@in_any_batches
@pytest.mark.parametrize("flatten", [False, True])
def test_a_delete_whose_tombstone_was_left_out_explains_no_later_one(tmp_path, size, flatten):
    lake, items = Direct(tmp_path), Stream()
    records = [items.insert(id=2, name="a"), items.delete(id=1), items.insert(id=1, name="again")]
    records[-1] = flattened(records[-1]) if flatten else records[-1]
    ingest(lake, [*records, tombstone(items.delete(id=1))], size)
    assert rows(lake) == [(2, "a")]


def test_a_stray_record_without_a_value_is_a_dead_letter(tmp_path):
    lake, insert = Direct(tmp_path), Stream().insert(id=1, name="a")
    (letter,) = lake.ingest([insert, tombstone(insert)._replace(key=b'{"probe":"ping"}')])
    assert "none of the columns" in letter.row["cause"]
    assert rows(lake) == [(1, "a")]


def test_the_first_flattened_record_may_be_a_tombstone_and_the_last_that_is_read(rig):
    items = Stream()
    rig.table("items", topics=[items.topic])
    rig.send([items.insert(id=1, name="a"), items.insert(id=2, name="b"), delete := items.delete(id=2)])
    rig.sync()
    rig.send([tombstone(delete), flattened(items.delete(id=1))])
    rig.sync()
    assert rig.merged("items") == {}
    assert rig.raw("items").state.events == 4


def test_nothing_of_a_masked_key_is_stored_to_pair_its_tombstone(tmp_path):
    lake, items = Direct(tmp_path, {"mask": {"drop": ["name"]}}), Stream()
    ingest(lake, [*(items.insert(id=id, name="a") for id in (1, 2, 3, 4)), delete := items.delete(id=1)])
    lake.raw.refresh()
    assert lake.raw.state.topic_memory[items.topic].last_deletes == {0: {sender_number("db"): 0}}
    ingest(lake, [tombstone(delete), tombstone(items.delete(id=2)), tombstone(items.delete(id=3))], 1)
    assert rows(lake) == [(4,)]
    lake.raw.refresh()
    assert lake.raw.state.events == 7


def scalar(record):
    (value,) = payload(record.key).values()
    return encoded({"schema": {"type": "string" if isinstance(value, str) else "int32"}, "payload": value})


KEYS = {
    "with a schema": scalar,
    "json": lambda record: encoded(*payload(record.key).values()),
    "text": lambda record: str(*payload(record.key).values()).encode(),
    "struct": lambda record: f"Struct{{{','.join(f'{k}={v}' for k, v in payload(record.key).items())}}}".encode(),
    "object without a schema": lambda record: encoded(payload(record.key)),
}


@pytest.mark.parametrize("form", KEYS)
@pytest.mark.parametrize(
    ("type", "ids"), [("int32", (1, 2, 3)), ("string", ("007", "12", "a b")), ("string", ("12e4", "1.50", "-0"))]
)
@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.wide
def test_keys_of_any_form_under_a_primary_key(tmp_path, form, type, ids, flatten):
    lake = Direct(tmp_path, {"primary_key": ["id"]})
    items = Stream(columns={"id": type, "name": "string"}, dialect="postgres")
    records = [items.insert(id=id, name="a") for id in ids] + [items.update(id=ids[0], name="b")]
    records += [items.delete(id=id) for id in ids[1:]]
    records = [record._replace(key=KEYS[form](record)) for record in records]
    records = list(map(flattened, records)) if flatten else [*records[:-1], *map(tombstone, records[-2:])]
    ingest(lake, records, 4)
    assert rows(lake) == [(ids[0], "b")]


def test_a_key_of_several_columns_as_text(tmp_path):
    lake = Direct(tmp_path, {"primary_key": ["id", "name"]})
    items = Stream(key=("id", "name"))
    records = [items.insert(id=1, name=name) for name in ("a, b", "2")] + [items.delete(id=1, name="2")]
    ingest(lake, [flattened(record)._replace(key=KEYS["struct"](record)) for record in records], 2)
    assert rows(lake) == [(1, "a, b")]


def test_schemaless_flattened_rows_with_an_extracted_key(tmp_path):
    items = Stream(schemas=False)
    (tmp_path / "items.sql").write_text(items.ddl())
    lake = Direct(tmp_path, {"primary_key": ["id"], "ddl": str(tmp_path / "items.sql")})
    records = [items.insert(id=1, name="a"), items.insert(id=2, name="b"), items.delete(id=1)]
    ingest(lake, [flattened(record)._replace(key=KEYS["json"](record)) for record in records])
    assert rows(lake) == [(2, "b")]


@pytest.mark.parametrize("key", [None, b"1", b'{"id":1}', b"\1\2\xff"])
def test_a_tombstone_that_does_not_name_its_row_stops_the_table(tmp_path, key):
    lake, items = Direct(tmp_path, {"primary_key": ["name"]}), Stream()
    insert, delete = (
        flattened(record)._replace(key=key) for record in (items.insert(id=1, name="a"), items.delete(id=1))
    )
    ingest(lake, [insert])
    with pytest.raises(TableStopped, match="does not say which row was deleted"):
        lake.ingest([delete])


@pytest.mark.parametrize("rewrite", [False, True])
def test_the_tombstones_of_a_table_without_a_key_say_nothing(tmp_path, rewrite):
    lake, items = Direct(tmp_path, {"primary_key": ["id"]}), Stream()
    records = [items.insert(id=1, name="a"), items.insert(id=2, name="b"), items.delete(id=1)]
    records = [(flattened(own, rewrite=True) if rewrite else own)._replace(key=None) for own in records]
    ingest(lake, [*records, tombstone(records[-1])._replace(partition=1)])
    assert rows(lake) == [(2, "b")]


def test_envelopes_of_flink_cdc(tmp_path):
    """They have no times and no position, a schema of the two images alone, and by default no key."""

    def as_flink(record):
        message = json.loads(record.value)
        message["schema"]["fields"].pop()
        del message["payload"]["ts_ms"]
        message["payload"]["source"] = {name: message["payload"]["source"][name] for name in ("db", "table")}
        return record._replace(key=None, value=encoded(message))

    lake = Direct(tmp_path, {"primary_key": ["id"]})
    east, west = (Stream(database=name, topic="all") for name in ("east", "west"))
    records = [east.insert(id=1, name="e"), west.insert(id=1, name="w"), west.insert(id=2, name="x"), west.delete(id=2)]
    ingest(lake, list(map(as_flink, records)), 1)
    assert rows(lake) == [(1, "e"), (1, "w")]
