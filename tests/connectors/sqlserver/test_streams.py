"""SQL Server's streams, from records that the connector's classes built (build.py) to the rows that the server holds.

The classes named here are in debezium-connector-sqlserver 3.6.1.
"""

import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from lakefeed.errors import TableStopped
from tests.connectors.sqlserver.build import MODES, START_MS
from tests.connectors.sqlserver.built import FORMS, TOPIC, of_table, records
from tests.support.direct import Direct
from tests.support.rig import by_key

DDL = Path(__file__).with_name("items.sql")
long = pytest.mark.long
EVERY_FORM = pytest.mark.parametrize(
    "form", ["schemas", pytest.param("plain", marks=long), pytest.param("flattened", marks=long)]
)

ROW = {
    "flag": True,
    "tiny": 255,
    "small": -32768,
    "big": 2**63 - 1,
    "price": Decimal("-123456789.012"),
    "cash": Decimal("12345678.5807"),
    "coins": Decimal("-214748.3648"),
    "single": float(np.float32(0.1)),
    "wide": 0.1,
    "day": date(1, 1, 1),
    "clock0": 86_399_000_000,
    "clock7": 45_296_123_456,
    "old": datetime(1753, 1, 1, 0, 0, 0, 3000),
    "minute": datetime(2079, 6, 6, 23, 59),
    "at3": datetime(1, 1, 1),
    "at6": datetime(9999, 12, 31, 23, 59, 59, 999999),
    "at7": datetime(1969, 12, 31, 23, 59, 59, 123456),
    "zoned": datetime(2024, 2, 28, 19, 32, 3, 123456, UTC),
    "code": "ab  ",
    "label": "Zoë",
    "body": "x",
    "guid": "6F9619FF-8B86-D011-B42D-00C04FC964FF",
    "doc": "<a/>",
    "bytes": b"\0\xff\xfb",
    "version": (2001).to_bytes(8),
    "node": b"\x5a\xc0",
    "place": bytes.fromhex("e6100000010c000000000000f03f0000000000000040"),
}
# What the connector itself drops in these modes, and `check` reports.
LOST = {
    "connect": {
        "clock7": 45_296_123_000,
        "at6": datetime(9999, 12, 31, 23, 59, 59, 999000),
        "at7": datetime(1969, 12, 31, 23, 59, 59, 123000),
    },
    "nanoseconds": {"at3": None, "at6": None},
}


def expected(mode="defaults"):
    row = ROW | LOST.get(mode, {})
    return {1: row | {"id": 1}, 2: row | {"id": 2}, 3: dict.fromkeys(row) | {"id": 3, "version": ROW["version"]}}


def merged(rig, sent, **settings):
    rig.table("items", topics=[TOPIC], **settings)
    rig.send(sent)
    rig.sync()
    return rig.merged("items")


def names(rows):
    return {id: row["name"] for id, row in rows.items()}


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        pytest.param(
            mode, form, marks=() if (mode, form) in [("defaults", "plain"), ("isostring", "schemas")] else long
        )
        for mode in MODES
        for form in FORMS
    ],
)
def test_every_type_by_the_schema_change_topic(rig, mode, form):
    """SqlServerValueConverters. The snapshot has a computed column's value, and the change table has null."""
    assert merged(rig, records(f"types-{mode}", form), debezium=MODES[mode]) == expected(mode)


@pytest.mark.parametrize("form", [pytest.param("schemas", marks=long), "plain", pytest.param("flattened", marks=long)])
def test_every_type_by_a_script_of_management_studio(tmp_path, form):
    (tmp_path / "items.sql").write_text(DDL.read_text(), "utf-16", newline="\r\n")
    lake = Direct(tmp_path, {"ddl": str(tmp_path / "items.sql")})
    lake.ingest(of_table("types-defaults", form))
    assert lake.live() == expected()


@pytest.mark.parametrize("mode", ["defaults", "isostring"])
def test_a_seventh_digit_stops_the_table_until_it_is_dropped_or_kept(tmp_path, mode):
    # Before 3.6, NanoTimestamp let the count wrap around. It now sends null.
    wrapped = (253_402_300_799_999_999_900 + 2**63) % 2**64 - 2**63
    sent = [r._replace(value=r.value.replace(b'"at7":null', b'"at7":%d' % wrapped)) for r in of_table(f"fine-{mode}")]
    lake = Direct(tmp_path)
    lake.ingest(sent)
    with pytest.raises(TableStopped) as stop:
        lake.merge()
    assert "truncate_nanoseconds: true" in stop.value.fix
    last = datetime.max
    assert Direct(tmp_path, {"truncate_nanoseconds": True}).live() == {
        1: {"id": 1, "clock7": 86_399_999_999, "at7": ROW["at7"], "zoned": ROW["zoned"].replace(microsecond=120000)},
        2: {"id": 2, "clock7": None, "at7": last, "zoned": last.replace(tzinfo=UTC)},
    }
    as_text = Direct(tmp_path, {"types": dict.fromkeys(["clock7", "at7", "zoned"], "text")}).live()
    assert [list(as_text[id].values()) for id in (1, 2)] == [
        [1, "86399999999.9", "1969-12-31 23:59:59.1234567", "2024-02-28 19:32:03.1200007"],
        [2, None, "9999-12-31 23:59:59.9999999", "9999-12-31 23:59:59.9999999"],
    ]


def with_at7(record, id, count):
    key = record.key.replace(b'"id":2', b'"id":%d' % id)
    return record._replace(
        key=key, value=re.sub(rb'"id":2(.*?)"at7":null', rb'"id":%d\1"at7":%d' % (id, count), record.value)
    )


def test_nanoseconds_that_wrapped_around_are_read_in_every_century(tmp_path):
    moments = {year: datetime(year, 1, 1, 0, 0, 0, year) for year in [*range(1, 9999, 101), 1677, 1678, 2262, 2263]}
    micros = {year: (moment - datetime(1970, 1, 1)) // datetime.resolution for year, moment in moments.items()}
    insert = of_table("fine-defaults")[-1]
    lake = Direct(tmp_path, {"truncate_nanoseconds": True})
    lake.ingest(
        [with_at7(insert, year, (own * 1000 + year % 10 * 100 + 2**63) % 2**64 - 2**63) for year, own in micros.items()]
    )
    assert {year: row["at7"] for year, row in lake.live().items()} == moments


def test_microseconds_are_not_taken_for_nanoseconds(tmp_path):
    """The connector has time.precision.mode=microseconds, and neither a schema nor the config says so."""
    lake = Direct(tmp_path, {"ddl": str(DDL), "truncate_nanoseconds": True})
    lake.ingest([with_at7(of_table("fine-defaults", "plain")[-1], 2, START_MS * 1000)])
    with pytest.raises(TableStopped, match="'at7'"):
        lake.merge()


@EVERY_FORM
def test_databases_with_the_same_ids_stay_apart(rig, form):
    rig.table("items", topics=[r"^prod\.\w+\.dbo\.items$"], distinct_shards=True)
    rig.send(records("databases", form))
    rig.sync()
    rows = rig.query("SELECT _shard, id, name FROM merged.items ORDER BY ALL").to_pylist()
    assert [tuple(row.values()) for row in rows] == [("prod.eu.dbo.items", 2, "f"), (TOPIC, 1, "e"), (TOPIC, 2, "b")]


@pytest.mark.parametrize("form", ["schemas", "flattened"])
def test_databases_that_are_routed_to_one_topic_stay_apart(tmp_path, form):
    """With the three parts that Debezium 1.x gives a topic."""
    lake = Direct(tmp_path, {"distinct_shards": True})
    lake.ingest([record._replace(topic="prod.dbo.items") for record in of_table("databases", form)])
    assert sorted(lake.query("SELECT name FROM items")[0].to_pylist()) == ["b", "e", "f"]


@pytest.mark.parametrize("form", ["schemas", "flattened"])
@pytest.mark.parametrize(
    ("scenario", "rows"),
    [("spelling", {"ABC": "a", "x ": "b"}), ("shift", {2: "a", 3: "b"}), ("incremental", {1: "a", 2: "c"})],
)
def test_keys_that_change_and_incremental_snapshots(tmp_path, scenario, rows, form):
    """RelationalChangeRecordEmitter compares keys exactly, so a new spelling is a delete and a create."""
    lake = Direct(tmp_path)
    lake.ingest(of_table(scenario, form))
    assert names(lake.live()) == rows


@EVERY_FORM
@pytest.mark.parametrize("scenario", [pytest.param("large", marks=long), "large-wide"])
@pytest.mark.parametrize("mode", ["upsert", pytest.param("history", marks=long)])
def test_large_values(rig, scenario, form, mode):
    """SqlServerChangeTablePointer puts the placeholder for a null whose bit it finds unset in __$update_mask."""
    rows = merged(rig, records(scenario, form), mode=mode)
    assert {id: (row["name"], row["body"], row["legacy"]) for id, row in rows.items()} == {
        1: ("b", "long", "old"),
        2: ("a", None, None),
        4: ("b", None, None),
        6: ("a", None, None),
    }


@EVERY_FORM
def test_a_new_capture_instance_fills_in_older_rows(rig, form):
    """SqlServerStreamingChangeEventSource.migrateTable sends the ALTER with the `source` of the change before it."""
    older = {"empty": None, "active": True, "quoted": "it's  ", "note": "secret"}
    assert merged(rig, records("added", form)) == {
        1: {"id": 1, "name": "a"} | older,
        2: {"id": 2, "name": "b"} | older,
        3: {"id": 3, "name": "d", "empty": 1, "active": False, "quoted": "abcdef", "note": "n"},
    }


def test_a_change_that_both_capture_instances_sent_undoes_nothing(tmp_path):
    *earlier, older, insert, update, _ = of_table("added")
    again = json.loads(older.value)
    again["payload"] |= {"source": json.loads(insert.value)["payload"]["source"], "after": {"id": 3, "name": "c"}}
    again["payload"]["ts_ms"] = update.timestamp + 60_000
    lake = Direct(tmp_path, {"backfill": {"active": True, "quoted": "", "note": ""}})
    lake.ingest([*earlier, older, insert, update, insert._replace(value=json.dumps(again).encode())])
    assert (lake.live()[3]["name"], lake.live()[3]["note"]) == ("d", "n")


@pytest.mark.parametrize(
    ("scenario", "cause", "setting", "first_row"),
    [
        ("added-nullable", "backfill", {"backfill": {"rank": None}}, {"id": 1, "name": "a", "rank": None}),
        ("renamed", "may be a rename", {"renames": {"name": "title"}}, {"id": 1, "title": "a"}),
    ],
)
def test_what_the_column_lists_leave_open_stops_the_table(rig, scenario, cause, setting, first_row):
    rig.table("items", topics=[TOPIC])
    rig.send(records(scenario))
    rig.run("ingest", "--drain")
    result = rig.run("merge", status=1)
    assert cause in result.out + result.err
    rig.table("items", **setting)
    assert rig.live("items")[1] == first_row


EXPORTS = {
    "bcp": (
        b"7\t2024-01-02 03:04:05.1234567\t2024-01-02 03:04:05.0000000 +02:00\t.5000\t1\t00FF\t\0\r\n8\t\t\t\t\t\t\r\n",
        ["--binary", "hex"],
    ),
    "Management Studio": (
        b"\xef\xbb\xbfid,at,zoned,cash,flag,bytes,name\r\n"
        b"7,2024-01-02 03:04:05.1234567,2024-01-02 03:04:05.0000000 +02:00,0.50,1,0x00FF,\r\n"
        b"8,NULL,NULL,NULL,NULL,NULL,NULL\r\n",
        ["--null", "NULL"],
    ),
    "sqlcmd": (
        b"7|2024-01-02 03:04:05.1234567|2024-01-02 03:04:05.0000000 +02:00|.5000|1|0x00FF|\r\n"
        b"8|NULL|NULL|NULL|NULL|NULL|NULL\r\n",
        ["--null", "NULL"],
    ),
}


@pytest.mark.parametrize(
    "tool", ["bcp", pytest.param("Management Studio", marks=long), pytest.param("sqlcmd", marks=long)]
)
def test_history_from_an_export(rig, tool):
    content, options = EXPORTS[tool]
    (rig.folder / "export").write_bytes(content)
    columns = "at datetime2, zoned datetimeoffset, cash money, flag bit, bytes varbinary(max), name nvarchar(9)"
    (rig.folder / "items.sql").write_text(f"CREATE TABLE items (id int PRIMARY KEY, {columns})")
    rig.table("items", topics=[TOPIC], ddl="items.sql", snapshot="required", truncate_nanoseconds=True)
    rig.create_topic(TOPIC)
    rig.run("snapshot", "items", "--from", rig.folder / "export", "--taken-at", "2026-03-01T00:00:00Z", *options)
    rows = [list(row.values()) for _, row in sorted(rig.live("items").items())]
    at, zoned = datetime(2024, 1, 2, 3, 4, 5, 123456), datetime(2024, 1, 2, 1, 4, 5, 0, UTC)
    assert rows == [[7, at, zoned, Decimal("0.5"), True, b"\0\xff", ""], [8, *[None] * 6]]


@long
def test_a_first_snapshot_before_any_captured_change(rig):
    """sys.fn_cdc_get_max_lsn() is then null, and SqlServerSourceInfoStructMaker leaves the LSN out."""
    first = b'"commit_lsn":"00000027:00000008:0009"'
    sent = [r._replace(value=r.value.replace(first, b'"commit_lsn":null')) for r in records("types-defaults", "plain")]
    assert merged(rig, sent) == expected()


@long
@pytest.mark.parametrize("form", ["plain", "flattened"])
def test_the_topics_of_debezium_1(rig, form):
    """They lack the database, which the schema-change topic and the events still name."""
    rig.table("items", topics=["prod.dbo.items"])
    rig.send(r._replace(topic=r.topic.replace(".shop", "")) for r in records("types-defaults", form))
    rig.sync()
    assert rig.merged("items") == expected()


@long
@EVERY_FORM
def test_a_live_table_follows_change_by_change(rig, form):
    rig.table("items", topics=[TOPIC], live=True, mask={"drop": ["note"], "optional": ["note"]})
    for record in records("added", form):
        rig.send([record])
        rig.run("ingest", "--drain")
    assert by_key(rig.delta("live", "items")) == rig.live("items")
    assert [(row["name"], row["active"]) for _, row in sorted(rig.live("items").items())] == [
        ("a", True),
        ("b", True),
        ("d", False),
    ]
    assert not any(b"secret" in path.read_bytes() for path in (rig.folder / "lake").rglob("*.json"))


@long
@EVERY_FORM
@pytest.mark.parametrize("export_first", [True, False])
def test_each_database_takes_an_export_of_its_own(rig, form, export_first):
    (rig.folder / "items.sql").write_text("CREATE TABLE [dbo].[items] (id int PRIMARY KEY, name nvarchar(20))")
    rig.table("items", topics=[TOPIC, "prod.eu.dbo.items"], ddl="items.sql", snapshot="required")
    rig.send(record for record in records("databases", form) if not re.search(rb'op":"r"', record.value or b""))
    if not export_first:
        rig.run("ingest", "--drain")
    for database, rows in {"shop": "1\ta\n2\tb\n", "eu": "1\tc\n2\td\n"}.items():
        (export := rig.folder / database).write_text(rows)
        options = ["--taken-at", "2026-03-01T12:00:02Z", "--shard", f"{database}.dbo.items"]
        rig.run("snapshot", "items", "--from", export, *options)
    rig.sync()
    assert sorted(rig.query("SELECT name FROM merged.items")[0].to_pylist()) == ["b", "e", "f"]
