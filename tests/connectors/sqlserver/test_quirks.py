"""What the connector gets wrong or leaves open, in records that are written here."""

import json
from datetime import datetime

import pytest

from lakefeed.errors import TableStopped
from tests.support.direct import Direct
from tests.support.rig import Record

START_MS = 1_772_366_400_000
ID = {"field": "id", "type": "int32", "optional": False}
NOTE = {"field": "note", "type": "string", "optional": True}


def event(op, row, commit, change=1, serial=1, *, before=None, fields=(NOTE,), sent=0):
    images = [{"field": name, "type": "struct", "fields": [ID, *fields]} for name in ("before", "after")]
    source = {"connector": "sqlserver", "name": "prod", "db": "shop", "schema": "dbo", "table": "items"}
    source |= {"version": "3.6.1.Final", "ts_ms": START_MS + commit * 1000, "commit_lsn": f"00000027:{commit:08x}:00ff"}
    if op == "r":
        source["snapshot"] = "last"
    else:
        source |= {"change_lsn": f"00000027:{commit:08x}:{change:04x}", "event_serial_no": serial}
    sent_ms = source["ts_ms"] + change + sent
    rows = {"before": row, "after": None} if op == "d" else {"before": before, "after": row}
    value = {
        "schema": {"type": "struct", "fields": [*images, {"field": "op", "type": "string"}]},
        "payload": rows | {"source": source, "op": op, "ts_ms": sent_ms},
    }
    key = {"schema": {"type": "struct", "fields": [ID]}, "payload": {"id": row["id"]}}
    return Record("prod.shop.dbo.items", json.dumps(key).encode(), json.dumps(value).encode(), 0, sent_ms)


# What is sent for each stored value by mssql-jdbc 12.4.2's DDC and Debezium 3.6.1's SqlServerValueConverters.
SENT = {
    "0001-01-01T00:00:00Z": "0000-12-30T00:00:00Z",
    "0001-01-01T00:00:00-05:00": "0000-12-30T00:00:00-05:00",
    "0001-01-01T03:00:00+03:00": "0000-12-30T03:00:00+03:00",
    "0100-02-28T12:00:00Z": "0100-02-26T12:00:00Z",
    "0100-03-01T00:00:00Z": "0100-02-28T00:00:00Z",
    "0250-06-01T00:00:00Z": "0250-06-01T00:00:00Z",
    "1000-06-01T01:02:03.25+05:30": "1000-06-07T01:02:04.25+05:30",
    "1500-02-28T23:00:00Z": "1500-03-09T23:00:00Z",
    "1500-03-01T00:00:00Z": "1500-03-11T00:00:00Z",
    "1582-10-04T12:00:00Z": "1582-10-14T12:00:00Z",
    "1582-10-25T00:00:00Z": "1582-10-25T00:00:00Z",
    "1900-01-01T00:00:00Z": "1900-01-01T00:00:00Z",
    "1965-03-04T05:06:07.1234567+02:00": "1965-03-04T05:06:08.1234567+02:00",
    "1965-03-04T05:06:07.0009Z": "1965-03-04T05:06:07.0009Z",
    "1969-12-31T23:59:58.5Z": "1969-12-31T23:59:59.5Z",
    "1970-01-01T00:00:01.5Z": "1970-01-01T00:00:01.5Z",
    "9999-12-31T23:59:59.9999999Z": "9999-12-31T23:59:59.9999999Z",
}


def test_a_datetimeoffset_from_before_1970_is_the_stored_one(tmp_path):
    fields = [NOTE | {"field": "at", "name": "io.debezium.time.ZonedTimestamp"}]
    lake = Direct(tmp_path, {"truncate_nanoseconds": True})
    lake.ingest([event("c", {"id": id, "at": at}, id, fields=fields) for id, at in enumerate(SENT.values(), 1)])
    lake.merge()
    assert [row["at"] for _, row in sorted(lake.merged().items())] == list(map(datetime.fromisoformat, SENT))


@pytest.mark.parametrize(
    ("type", "reported", "declared", "older"),
    [
        ("string", "it''s", None, "it's"),
        ("string", "none", "nvarchar(20) NOT NULL DEFAULT N'n/a (none)'", "n/a (none)"),
        ("string", "ab", "char(4) NOT NULL DEFAULT 'ab'", "ab  "),
        ("int32", 0, None, 0),
    ],
)
def test_older_rows_get_the_default_that_was_declared(tmp_path, type, reported, declared, older):
    """`reported` is what SqlServerDefaultValueConverter makes of it."""
    (tmp_path / "items.sql").write_text(f"CREATE TABLE [items] (id int PRIMARY KEY, note varchar(9), added {declared})")
    lake = Direct(tmp_path, {"ddl": str(tmp_path / "items.sql")} if declared else {})
    fields = [NOTE, {"field": "added", "type": type, "optional": False, "default": reported}]
    lake.ingest([event("c", {"id": 1, "note": "a"}, 1)])
    lake.ingest([event("c", {"id": 2, "note": "b", "added": older}, 2, fields=fields)])
    assert lake.live()[1]["added"] == older


@pytest.mark.parametrize("cut", [0, 4])
def test_a_repeated_delete_and_insert_of_one_key_keep_the_row(tmp_path, cut):
    """One transaction replaces row 2, and then shifts the keys, so that row 1 arrives before row 2 has left."""
    one, old, new = {"id": 1, "note": "a"}, {"id": 2, "note": "b"}, {"id": 2, "note": "c"}
    changes = [("d", old, 1, 1), ("c", new, 1, 2), ("d", one, 2, 1), ("c", one | {"id": 2}, 2, 2)]
    changes += [("d", new, 3, 1), ("c", new | {"id": 3}, 3, 2)]
    first, again = ([event(op, row, 3, *at, sent=sent) for op, row, *at in changes] for sent in (0, 60_000))
    lake = Direct(tmp_path)
    lake.ingest([event("c", one, 1), event("c", old, 2), *first[:cut]])
    lake.ingest([*first[cut:2], *again] if cut < 2 else again)
    assert {id: row["note"] for id, row in lake.live().items()} == {2: "a", 3: "c"}


@pytest.mark.parametrize("optional", [True, False])
def test_a_computed_column_that_nothing_declares_stops_the_table_until_ddl_does(tmp_path, optional):
    """The change table has null for it, and JdbcValueConverters makes zero of that if it is NOT NULL."""
    fields, blank = [NOTE, {"field": "twice", "type": "int32", "optional": optional}], None if optional else 0
    old = {"id": 1, "note": "a", "twice": blank}
    lake = Direct(tmp_path)
    lake.ingest([event("r", old | {"twice": 2}, 1, fields=fields)])
    lake.merge()
    lake.ingest([event("u", old | {"note": "b"}, 2, before=old, fields=fields)])
    with pytest.raises(TableStopped, match=r"'twice'.*computed"):
        lake.merge()
    (tmp_path / "items.sql").write_text("CREATE TABLE [items] (id int PRIMARY KEY, note varchar(9), twice AS id * 2)")
    assert Direct(tmp_path, {"ddl": str(tmp_path / "items.sql")}).live() == {1: {"id": 1, "note": "b"}}


def test_a_real_null_is_not_taken_for_a_computed_column(tmp_path):
    lake, cleared = Direct(tmp_path), {"id": 1, "note": None}
    lake.ingest([event("r", {"id": 1, "note": "a"}, 1)])
    lake.ingest([event("u", cleared, 2, before={"id": 1, "note": "a"}), event("u", cleared, 3, before=cleared)])
    lake.merge()
    assert lake.merged() == {1: cleared}


def test_a_schema_change_with_the_lsn_of_its_first_row_applies_to_that_row(rig):
    """The record has the LSN of an earlier change, whose commit may be in the same block of the log."""

    def without_schema(record):
        key, value = (json.dumps(json.loads(part)["payload"]).encode() for part in (record.key, record.value))
        return record._replace(key=key, value=value)

    def announced(type, change, *columns):
        table = {"type": type, "id": '"shop"."dbo"."items"', "table": {"columns": columns}}
        value = {"source": json.loads(change.value)["source"], "databaseName": "shop", "tableChanges": [table]}
        return Record("prod", None, json.dumps(value).encode(), 0, change.timestamp)

    old, new = without_schema(event("c", {"id": 1}, 1)), without_schema(event("c", {"id": 2, "rank": 1}, 8))
    id = {"name": "id", "typeName": "int", "optional": False}
    rank = id | {"name": "rank", "defaultValueExpression": "((5))"}
    rig.table("items", topics=[old.topic])
    rig.send([announced("CREATE", old, id), old, announced("ALTER", new, id, rank), new])
    rig.sync()
    assert rig.merged("items") == {1: {"id": 1, "rank": 5}, 2: {"id": 2, "rank": 1}}
