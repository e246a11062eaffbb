"""For some types, Debezium sends null for a TOAST value that an update left unchanged. It is never taken for data."""

import base64
import json
from decimal import Decimal

import pytest

from lakefeed.errors import TableStopped
from tests.support.direct import Direct
from tests.support.toast import FLOATS, LARGE, SMALL, Toasted, array, edited

IN_DOUBT = "null in column 'v'"
BYTES = b"__debezium_unavailable_value"
DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
VARIABLE = {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}


def encoded(data):
    return base64.b64encode(data).decode()


def feed(lake, records, pace="together"):
    for batch in [records] if pace == "together" else [[record] for record in records]:
        lake.ingest(batch)
        if pace == "merged" and batch[0] is not records[-1]:
            lake.merge()
    lake.compact()


def values(lake):
    lake.merge()
    assert lake.live() == lake.merged()
    return {id: row["v"] for id, row in lake.merged().items()}


def assert_stops(lake):
    for read in (lake.merge, lambda: lake.query("FROM items")):
        with pytest.raises(TableStopped, match=IN_DOUBT):
            read()


@pytest.fixture
def lake(tmp_path):
    return Direct(tmp_path)


@pytest.fixture
def items():
    return Toasted()


paces = pytest.mark.parametrize("pace", ["together", "apart", "merged"])


@paces
def test_a_large_value_that_turns_null_stops_the_table_until_it_is_written_again(lake, items, pace):
    feed(lake, [items.insert(id=1, v=LARGE), items.update(id=1, n=1)], pace)
    assert_stops(lake)
    feed(lake, [items.update(id=1, n=2)])
    assert_stops(lake)
    feed(lake, [items.update(id=1, v=SMALL)])
    assert values(lake) == {1: SMALL}


@paces
def test_a_null_after_a_small_value_or_a_null_is_real(lake, items, pace):
    records = [items.insert(id=1, v=LARGE), items.update(id=1, v=SMALL), items.update(id=1), items.update(id=1, n=1)]
    feed(lake, [*records, items.insert(id=2, v=LARGE), items.delete(id=2), items.insert(id=2)], pace)
    assert values(lake) == {1: None, 2: None}


@paces
def test_a_not_null_column_keeps_its_value(lake, pace):
    items = Toasted(FLOATS | {"optional": False})
    feed(lake, [items.insert(id=1, v=LARGE), items.update(id=1, n=1), items.update(id=1, n=2)], pace)
    assert values(lake) == {1: LARGE}


def test_a_null_under_replica_identity_full_is_real_and_folds(lake, items):
    feed(lake, [items.insert(id=1, v=LARGE), items.full_update({"v": LARGE}, id=1)])
    assert sum(file.rows for file in lake.raw.files()) == 1
    assert values(lake) == {1: None}


def test_a_before_that_holds_only_the_replica_identity_shows_nothing(lake, items):
    items.columns["n"] = {"type": "int32", "optional": False}
    feed(lake, [items.insert(id=1, n=5, v=LARGE), items.full_update({"n": 0}, id=1, n=5)])
    assert_stops(lake)


def test_a_null_with_no_earlier_row_stops_the_table(lake, items):
    feed(lake, [items.update(id=1, n=1)])
    assert_stops(lake)


def test_a_key_update_stops_the_table_unless_the_replica_identity_is_full(tmp_path, items):
    lake = Direct(tmp_path / "default")
    feed(lake, [items.insert(id=1, n=5, v=LARGE), *items.move({"id": 1}, id=2, n=5), items.update(id=2, n=6)])
    assert_stops(lake)
    lake = Direct(tmp_path / "full")
    feed(lake, [items.insert(id=1, n=5), *items.move({"id": 1, "n": 5}, id=2, n=5)])
    feed(lake, [items.insert(id=3), items.full_update({}, id=3), *items.move({"id": 3}, id=4)])
    assert values(lake) == {2: None, 4: None}


@pytest.mark.parametrize(
    ("field", "large", "small"),
    [
        (array("double", name="io.debezium.data.DoubleVector"), LARGE, SMALL),
        (array("boolean"), [True] * 3000, [True]),
        (array(DECIMAL), ["AQ=="] * 300, ["AQ=="]),
        (array({"type": "int64", "name": "io.debezium.time.MicroTimestamp"}), [1] * 300, [1]),
        (array({"type": "string", "name": "io.debezium.data.Enum"}), ["happy"] * 600, ["sad"]),
        (array("string", parameters={"__debezium.source.column.type": "_INET"}), ["::1"] * 300, ["::1"]),
        (array("string"), ["-1.25"] * 300, ["1.25"]),
        ({"type": "struct", "name": "io.debezium.data.geometry.Geometry"}, {"wkb": "AAAA" * 900}, {"wkb": "AAAA"}),
        ({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "2147483647"}}, "AAAB" * 900, ""),
        (VARIABLE, {"scale": 0, "value": "AAAB" * 3000}, {"scale": 0, "value": "AAAB" * 30}),
    ],
    ids=["vector", "boolean", "decimal", "timestamp", "enum", "inet", "numeric strings", "geometry", "bits", "numeric"],
)
def test_each_type_without_a_placeholder_stops_only_after_a_large_value(lake, field, large, small):
    items = Toasted(field)
    feed(lake, [items.insert(id=1, v=small), items.update(id=1), items.insert(id=2, v=large)])
    assert values(lake)[1] is None
    feed(lake, [items.update(id=2)])
    assert_stops(lake)


@pytest.mark.parametrize(
    ("field", "large"), [(array("int64"), [1] * 900), (array("string"), ["word"] * 900), ("string", "word" * 900)]
)
def test_a_null_is_real_in_a_type_that_has_a_placeholder(lake, field, large):
    items = Toasted(field)
    feed(lake, [items.insert(id=1, v=large), items.update(id=1), items.update(id=2), *items.move({"id": 2}, id=3)])
    assert values(lake) == {1: None, 3: None}


def test_a_null_from_mysql_is_real(lake, items):
    items.dialect = "mysql"
    feed(lake, [items.insert(id=1, v=LARGE), items.update(id=1)])
    assert values(lake) == {1: None}


@pytest.mark.parametrize(
    ("field", "sent", "value", "placeholder"),
    [
        (FLOATS, SMALL, SMALL, [float(byte) for byte in BYTES]),
        (array(DECIMAL), ["AQ=="], [Decimal("0.01")], [encoded((byte * 100).to_bytes(2)) for byte in BYTES]),
        (
            array(VARIABLE),
            [{"scale": 1, "value": "AQ=="}],
            ["0.1"],
            [{"scale": 0, "value": encoded(bytes([byte]))} for byte in BYTES],
        ),
    ],
)
def test_the_placeholders_of_later_connectors_keep_the_value(lake, field, sent, value, placeholder):
    items = Toasted(field)
    feed(lake, [items.insert(id=1, v=sent), items.update(id=1, v=placeholder)])
    assert values(lake) == {1: value}


@pytest.mark.parametrize("declared", ["vector(900)", "float8[]", "float8[] NOT NULL"])
def test_messages_without_schemas_go_by_the_declared_type(tmp_path, declared):
    ddl = tmp_path / "items.sql"
    ddl.write_text(f"-- dialect: postgres\nCREATE TABLE items (id int PRIMARY KEY, n int, v {declared});")
    lake, items = Direct(tmp_path, {"ddl": ddl}), Toasted(schemas=False)
    feed(lake, [items.insert(id=1, n=1, v=LARGE), items.update(id=1, v=LARGE)])
    assert sum(file.rows for file in lake.raw.files()) == 1  # The null in `n` keeps no earlier row.
    feed(lake, [items.insert(id=2, v=SMALL), items.update(id=2)])
    assert values(lake)[2] is None
    feed(lake, [items.update(id=1)])
    assert_stops(lake)


@pytest.mark.parametrize("hidden_by", ["update", "key update"])
def test_a_flattened_insert_may_hold_null_though_it_looks_like_an_update(lake, items, hidden_by):
    def flattened(record):
        value = json.loads(record.value)
        row = {"schema": value["schema"]["fields"][1], "payload": value["payload"]["after"]}
        return record._replace(value=json.dumps(row).encode())

    feed(lake, [flattened(items.insert(id=1)), flattened(items.insert(id=2, v=LARGE))])
    assert values(lake) == {1: None, 2: LARGE}
    feed(lake, [flattened(items.update(id=2) if hidden_by == "update" else items.move({"id": 2}, id=3)[1])])
    assert_stops(lake)


def test_a_null_in_a_row_with_a_placeholder_is_judged_by_itself(lake, items):
    items.columns["body"] = "string"
    feed(lake, [items.insert(id=1, v=SMALL, body="long"), items.update(id=1, body=BYTES.decode())])
    assert values(lake) == {1: None}
    assert lake.merged()[1]["body"] == "long"


def test_history_names_the_versions_whose_null_is_in_doubt(tmp_path, items):
    lake = Direct(tmp_path, {"mode": "history"})
    steps = [LARGE, None, SMALL, None]
    feed(lake, [items.event("u" if n else "c", {"id": 1, "n": n, "v": v}) for n, v in enumerate(steps)])
    assert values(lake) == {1: None}
    versions = lake.query("SELECT v, _unknown FROM history.items ORDER BY n").to_pylist()
    assert [tuple(row.values()) for row in versions] == [(LARGE, None), (None, "v"), (SMALL, None), (None, None)]


def test_damage_inside_before_counts_as_no_before(lake, items):
    feed(lake, [items.insert(id=1, v=LARGE), edited(items.update(id=1), lambda envelope: envelope | {"before": [7]})])
    assert_stops(lake)
