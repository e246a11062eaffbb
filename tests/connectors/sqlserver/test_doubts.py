"""What the records leave open stops a table, and what they show does not."""

import json
from datetime import datetime

import pytest

from lakefeed.errors import TableStopped
from tests.connectors.sqlserver.test_quirks import NOTE, event
from tests.support.direct import Direct

AT = [NOTE | {"field": "at", "name": "io.debezium.time.ZonedTimestamp"}]
LATE, STORED = "1965-03-04T05:06:08.25+02:00", "1965-03-04T05:06:07.25+02:00"
long = pytest.mark.long


def with_source(record, **members):
    value = json.loads(record.value)
    value["payload"]["source"] |= members
    return record._replace(value=json.dumps(value).encode())


def sent_by(version, at, id=1):
    return with_source(event("c", {"id": id, "at": at}, id, fields=AT), version=version)


def times(lake):
    return [row["at"] for _, row in sorted(lake.live().items())]


@pytest.mark.parametrize(
    ("version", "sent"),
    [
        (None, LATE),
        ("3.6.1.Final", "1970-01-01T02:00:00.5+02:00"),
        pytest.param("3.7.0.Final", LATE, marks=long),
        pytest.param(None, "1000-06-07T01:02:04Z", marks=long),
        pytest.param("2.7.3.Final", "0001-01-01T00:00:00Z", marks=long),
        pytest.param("2.7.3.Final", "1582-10-20T12:00:00Z", marks=long),
        pytest.param("2.7.3.Final", "1582-10-25T00:00:00.25Z", marks=long),
        pytest.param("2.7.3.Final", "0100-02-27T23:00:00-05:00", marks=long),
    ],
)
@pytest.mark.parametrize("types", [{}, pytest.param({"at": "text"}, marks=long)])
def test_a_time_that_may_be_shifted_stops_the_table(tmp_path, version, sent, types):
    lake = Direct(tmp_path, {"types": types})
    lake.ingest([sent_by(version, sent)])
    with pytest.raises(TableStopped, match=r"'at'.*stored one"):
        lake.merge()
    assert times(Direct(tmp_path, {"debezium": {"early.datetimeoffset": "exact"}})) == [datetime.fromisoformat(sent)]


def test_each_record_is_read_by_its_own_version(tmp_path):
    untouched = ["1900-01-01T00:00:00Z", "1965-03-04T05:06:07.0009Z", "1970-01-01T00:00:01.5Z"]
    sent = [("3.7.0.Final", at) for at in (*untouched, "0000-12-30T00:00:00Z")] + [("3.6.1.Final", LATE)]
    lake = Direct(tmp_path)
    lake.ingest([sent_by(*own, id) for id, own in enumerate(sent, 1)])
    assert times(lake) == list(map(datetime.fromisoformat, [*untouched, "0001-01-01T00:00:00Z", STORED]))


@long
def test_a_flattened_record_may_name_its_version(rig):
    envelope = sent_by("3.6.1.Final", LATE)
    source = json.loads(envelope.value)["payload"]["source"]
    added = {f"__{name}": source[name] for name in ("db", "commit_lsn", "change_lsn", "event_serial_no", "version")}
    (rig.folder / "items.sql").write_text("CREATE TABLE [items] (id int PRIMARY KEY, at datetimeoffset)")
    rig.table("items", topics=[envelope.topic], ddl="items.sql")
    rig.send(
        [envelope._replace(key=b'{"id":1}', value=json.dumps({"id": 1, "at": LATE, "__op": "c"} | added).encode())]
    )
    rig.sync()
    assert rig.merged("items") == {1: {"id": 1, "at": datetime.fromisoformat(STORED)}}


@long
def test_a_config_may_say_that_times_are_shifted(tmp_path):
    lake = Direct(tmp_path, {"debezium": {"early.datetimeoffset": "shifted"}})
    lake.ingest([sent_by(None, LATE)])
    assert times(lake) == [datetime.fromisoformat(STORED)]


@long
@pytest.mark.parametrize("has_ddl", [True, False])
def test_an_export_is_never_shifted(rig, has_ddl):
    (rig.folder / "items.sql").write_text("CREATE TABLE [items] (id int PRIMARY KEY, at datetimeoffset)")
    stored = [STORED, "0001-01-01T00:00:00Z", "1970-01-01T00:00:00.5Z"]
    (rig.folder / "export.csv").write_text("id,at\n" + "".join(f"{id},{at}\n" for id, at in enumerate(stored, 1)))
    first, later = sent_by("3.6.1.Final", LATE), sent_by("3.6.1.Final", LATE, 9)
    rig.table("items", topics=[first.topic], **({"ddl": "items.sql"} if has_ddl else {}))
    rig.send([first])
    rig.sync()
    rig.run("snapshot", "items", "--from", rig.folder / "export.csv", "--taken-at", "2026-03-01T12:00:05Z")
    rig.send([later])
    rig.sync()
    found = [row["at"] for _, row in sorted(rig.merged("items").items())]
    assert found == list(map(datetime.fromisoformat, [*stored, STORED]))


def test_a_text_that_a_change_has_filled_may_be_set_to_null(tmp_path):
    """CDC stores no old value of a `text`, so both rows of that update have null."""
    lake, cleared = Direct(tmp_path), {"id": 1, "note": None}
    lake.ingest([event("c", {"id": 1, "note": "a"}, 1)])
    lake.ingest([event("u", cleared, 2, before=cleared)])
    assert lake.live() == {1: cleared}


def snapshot(ids, commit, sent, partitions=1, **source):
    marks = ["first", *["true"] * (len(ids) - 2), "last"][-len(ids) :]
    rows = (
        event("r", {"id": id, "note": "a"}, commit, sent=sent + id)._replace(partition=id % partitions) for id in ids
    )
    return [with_source(row, snapshot=mark, **source) for row, mark in zip(rows, marks, strict=True)]


@pytest.mark.parametrize(
    ("ids", "partitions", "source"),
    [
        ([1, 3, 4], 2, {}),
        pytest.param([3], 1, {}, marks=long),
        pytest.param([1, 3, 4], 1, {"commit_lsn": None}, marks=long),
    ],
)
def test_a_second_snapshot_that_cannot_remove_a_row_stops_the_table(rig, ids, partitions, source):
    first = snapshot([1, 2, 3], 1, 0, partitions)
    rig.table("items", topics=[first[0].topic])
    rig.create_topic(first[0].topic, partitions)
    rig.send(first)
    rig.sync()
    rig.send(snapshot(ids, 1, 5000, partitions, **source))
    rig.run("ingest", "--drain")
    assert f"lacks {len({1, 2, 3} - {*ids})} of the rows" in rig.run("merge", status=1).err
    rig.send([event("c", {"id": 6, "note": "a"}, 20), *snapshot([*ids, 6], 20, 100, partitions)])
    rig.sync()
    assert sorted(rig.merged("items")) == [*ids, 6]


@long
@pytest.mark.parametrize("kept", [3, 2])
def test_a_snapshot_that_is_taken_again_with_the_same_rows_stops_nothing(tmp_path, kept):
    lake = Direct(tmp_path, {"resnapshot": "auto"})
    lake.ingest([*snapshot([1, 2, 3], 1, 0)[:kept], *snapshot([1, 2, 3], 1, 5000)])
    lake.merge()
    assert sorted(lake.merged()) == [1, 2, 3]
