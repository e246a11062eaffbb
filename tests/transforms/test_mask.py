"""Masked values are stored nowhere in the lake."""

import hashlib
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakefeed import clock
from lakefeed.connectors import SourcePosition
from lakefeed.model.types import Column, Definition, Type
from lakefeed.rate_limit import RateLimiter
from lakefeed.relational.scan import KeyRangeReader
from lakefeed.snapshot import ScanOptions
from lakefeed.snapshot.resumable_scan import ShardScan
from tests.support.corpus import Case
from tests.support.events import Stream

SECRET = "s3cr3t"
COLUMNS = {"id": "int32", "email": "string", "card": "string"}


def sha(text):
    return hashlib.sha256(str(text).encode()).hexdigest()


def hashed(*names):
    return [{"column": name, "algorithm": "sha-256"} for name in names]


def assert_stored_nowhere(rig, *values):
    for path in filter(lambda path: path.is_file(), (rig.folder / "lake").rglob("*")):
        stored = str(pq.read_table(path).to_pydict()) if path.suffix == ".parquet" else str(path.read_bytes())
        assert not [value for value in values if value in stored], path


def set_up(rig, stream, **mask):
    rig.table("items", topics=[stream.topic], mask=mask or {"drop": "card", "hash": hashed("id", "EMAIL")})


@pytest.mark.parametrize("schemas", [True, False])
def test_events_and_an_export_get_the_same_hashes(rig, schemas):
    stream = Stream(columns=COLUMNS, schemas=schemas)
    (rig.folder / "schema.sql").write_text(stream.ddl())
    rows = "".join(f"{id},{SECRET}{id},{SECRET}\n" for id in (770077001, 770077002, 770077003))
    (rig.folder / "items.csv").write_text("id,email,card\n" + rows)
    set_up(rig, stream)
    rig.table("items", ddl="schema.sql")
    rig.run("snapshot", "items", "--from", rig.folder / "items.csv", "--taken-at", "2026-03-01T11:00Z")
    rig.run("merge")
    changes = [stream.update(id=770077001, email=f'{SECRET}"é', card=SECRET), stream.insert(id=4)]
    rig.send([*changes, stream.delete(id=770077002, email=SECRET, card=SECRET)])
    rig.sync()
    emails = {770077001: sha(f'{SECRET}"é'), 770077003: sha(f"{SECRET}770077003"), 4: None}
    assert rig.merged("items") == {sha(id): {"id": sha(id), "email": email} for id, email in emails.items()}
    assert_stored_nowhere(rig, SECRET, "77007700")


def test_a_default_and_an_unchanged_value_are_hashed_like_any_other(rig):
    stream = Stream(dialect="postgres")
    set_up(rig, stream, hash=hashed("name", "pin"), optional="pin")
    rig.send([stream.insert(id=1, name=SECRET), stream.insert(id=2, name=SECRET)])
    rig.sync()
    stream.columns["pin"] = {"type": "int32", "default": 880088008}
    rig.send([stream.update(id=2, name="__debezium_unavailable_value", pin=5)])
    rig.sync()
    assert [(row["name"], row["pin"]) for _, row in sorted(rig.merged("items").items())] == [
        (sha(SECRET), sha(880088008)),
        (sha(SECRET), sha(5)),
    ]
    assert_stored_nowhere(rig, SECRET, "880088008")


def test_a_dead_letter_keeps_only_its_place_and_is_read_again_from_kafka(rig):
    stream = Stream(columns=COLUMNS)
    set_up(rig, stream)
    rig.configure(ingest={"max_record_size": 3000})
    large = stream.insert(id=2, email=SECRET * 1000)._replace(headers=[("note", SECRET.encode())])
    broken = large._replace(key=SECRET.encode(), value=b'{"email": "' + SECRET.encode())
    rig.send([stream.insert(id=1), large, broken])
    rig.run("ingest", "--drain")
    rig.configure(ingest={})
    assert "1 replayed, 1 left" in rig.run("dlq", "replay").out
    assert rig.live("items")[sha(2)]["email"] == sha(SECRET * 1000)
    assert_stored_nowhere(rig, SECRET)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ({"drop": "e_mail"}, "no such column"),
        ({"drop": ["id", "email"]}, "cannot be told apart"),
        ({"hash": hashed("email", "weight")}, "hashes text and integers"),
    ],
)
def test_a_mask_that_cannot_be_kept_stops_the_table(rig, mask, cause):
    stream = Stream(columns=COLUMNS | {"weight": "double"})
    set_up(rig, stream, **mask)
    rig.send([stream.insert(id=1, email=SECRET)])
    assert cause in rig.run("ingest", "--drain", status=1).err
    assert_stored_nowhere(rig, SECRET)


def test_rows_of_two_masks_are_never_published_together(rig):
    stream = Stream(columns=COLUMNS)
    set_up(rig, stream, drop="card", hash=hashed("email"))
    rig.send([stream.insert(id=1, email="a")])
    rig.sync()
    keyed = {"column": "email", "algorithm": "hmac", "secret": "k3y-of-the-test"}
    for mask in (None, {"hash": hashed("email")}, {"drop": "card", "hash": [keyed]}):
        rig.table("items", mask=mask)
        assert "another `mask`" in rig.run("merge", status=1).err


@pytest.mark.parametrize("name", ["mysql-shop-avro", "postgres-shop-flattened"])
@pytest.mark.wide
def test_captured_formats(rig, name):
    case = Case(name).set_up(rig)
    rig.table("customers", mask={"hash": hashed("email")})
    rig.send(case.records)
    rig.sync()
    emails = {row["id"]: row["email"] for row in case.expected("customers")}
    assert {id: row["email"] for id, row in rig.merged("customers").items()} == {
        id: email and sha(email) for id, email in emails.items()
    }
    assert_stored_nowhere(rig, *filter(None, emails.values()))


def test_a_delete_without_a_schema_does_not_store_a_renamed_column(rig):
    stream = Stream(columns=COLUMNS, schemas=False)
    (rig.folder / "schema.sql").write_text(stream.ddl())
    set_up(rig, stream, drop="card")
    rig.table("items", snapshot="none", ddl="schema.sql")
    rig.send([stream.insert(id=1), stream.insert(id=2)])
    stream.columns["card_no"] = stream.columns.pop("card")
    rig.send([stream.delete(id=1, card_no=SECRET)])
    rig.sync()
    assert list(rig.merged("items")) == [2]
    assert_stored_nowhere(rig, SECRET)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_delete_without_a_schema_does_not_store_a_renamed_key(rig, restarted):
    stream = Stream(columns={"email": "string"}, key=("email",), schemas=False)
    set_up(rig, stream, hash=hashed("email"))
    rig.send([stream.insert(email=SECRET)])
    if restarted:
        rig.run("ingest", "--drain")
    stream.columns, stream.key = {"address": "string"}, ("address",)
    rig.send([stream.delete(address=SECRET)])
    assert "`mask` names 'email'" in rig.run("ingest", "--drain", status=1).err
    assert_stored_nowhere(rig, SECRET)

    set_up(rig, stream, hash=hashed("email", "address"), optional=["email", "address"])
    rig.run("ingest", "--drain")
    assert sha(SECRET) in str(rig.query("SELECT row_key FROM raw.items WHERE op = 'd'"))
    assert_stored_nowhere(rig, SECRET)


@pytest.mark.parametrize("masked", ["id", "email"])
def test_a_scan_notes_its_chunks_unless_their_key_is_masked(rig, masked):
    set_up(rig, Stream(), hash=hashed(masked))
    definition = Definition((Column("id", Type("text")), Column("email", Type("text"))), ("id",))
    ends = iter([(f"{SECRET}1",)])
    source = Mock(**{"size.return_value": (2, 100), "seek_key.return_value": ("id",)})
    source.copy.return_value, source.definition.return_value = source, definition
    source.position.return_value = SourcePosition((), clock.now_ms(), "primary")
    source.boundary = lambda *_: next(ends, None) or reader.stop.set()
    source.read = lambda span: iter([pa.record_batch({"id": [f"{SECRET}1"], "email": ["a"]})])
    reader = KeyRangeReader(rig.config, rig.config.table("items"), "items", source, ScanOptions())
    scan = ShardScan(rig.store, "items", reader, ScanOptions())
    scan.work(RateLimiter(0))
    assert (scan.error, scan.rows) == (None, 1)
    assert len(list(rig.folder.glob("lake/state/items/loads/*/chunks/*.json"))) == (masked != "id")
    if masked == "id":
        assert_stored_nowhere(rig, SECRET)
