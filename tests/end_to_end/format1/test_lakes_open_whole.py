"""Lakes that format 1 wrote give the rows of their source, before and after new changes."""

import hashlib
import hmac
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from tests.end_to_end.format1.shop import UNCHANGED
from tests.end_to_end.format1.stories import END_OF_LAST_DAY, LAST_DAY
from tests.support.rig import by_key

RELATIONAL = [
    "upsert",
    "postgres",
    "flattened",
    "flattened_with_positions",
    "schemaless",
    "keyless",
    "history",
    "masked",
    "truncate_in_another_log",
]


def expected(lake, before=None):
    rows = lake.shop.rows(before)
    for row in rows.values() if "mask" in lake.rig.settings["tables"]["items"] else ():
        del row["card"]
        row["email"] = row["email"] and hmac.new(b"not-a-real-key", row["email"].encode(), hashlib.sha256).hexdigest()
    return rows


def assert_follows(lake):
    lake.ingest()
    assert lake.rig.live("items") == expected(lake)
    lake.rig.run("merge")
    assert lake.rig.merged("items") == expected(lake)


@pytest.mark.parametrize("name", RELATIONAL)
def test_it_is_read_as_it_lies_and_goes_on_from_there(rig, old_lake, name):
    lake = old_lake(name)
    shop, files, status = lake.shop, lake.files(), lake.status()
    assert (status["state"], status["lag"], status["merged_day"]) == ("ok", 0, LAST_DAY), status
    assert rig.live("items") == expected(lake)
    assert by_key(rig.query("FROM merged.items")) == expected(lake, END_OF_LAST_DAY)
    assert rig.query("FROM raw.items WHERE json_record LIKE '%unmerged%'").num_rows == 1
    assert lake.files() == files

    # The transaction of format 1's last change goes on, and then the connector starts again and repeats some.
    last_sent_ms = shop.records[-1].timestamp
    shop.stream.now = last_sent_ms
    shop.put(18, name="at the same position", step=0)
    lake.ingest()
    assert lake.status()["events"] == status["events"] + 1
    assert lake.format_version() == 2
    lake.travel("2026-03-06T11:00Z")
    if shop.form == "envelope":
        shop.repeat(lake.old_records[-12:-4])  # and is cut short
        lake.ingest()
        assert rig.live("items") == expected(lake)
    shop.repeat([*lake.old_records[-12:], shop.records[len(lake.old_records)]])
    shop.put(13, name="back")
    shop.delete(16)
    lake.travel("2026-03-07T00:05Z")
    shop.put(11, name="the next day")
    lake.ingest()
    rig.run("merge", "--date", "2026-03-06")
    assert rig.merged("items") == expected(lake, "2026-03-07T00:00Z")

    shop.fail_over()
    shop.put(14, name="on a new server")
    shop.delete(12)
    assert_follows(lake)

    lake.travel("2026-04-06T10:00Z")
    rig.run("compact")
    shop.put(14, name="when all of format 1 has expired")
    assert_follows(lake)
    assert lake.status()["state"] == "ok"


@pytest.mark.parametrize("name", ["upsert", "keyless", "history", "flattened"])
def test_a_lake_that_lay_idle_past_its_retention_loses_nothing_to_a_compaction(rig, old_lake, name):
    lake = old_lake(name)
    lake.travel("2026-04-06T10:00Z")
    rig.run("compact")
    lake.shop.fail_over()  # so that format 2's first record is of a new log
    lake.shop.put(14, name="on a new server")
    assert_follows(lake)


@pytest.mark.parametrize("name", ["upsert", "history", "keyless"])
def test_it_rolls_back_to_a_day_of_format_1(rig, old_lake, name):
    lake = old_lake(name)
    rig.run("merge")
    rig.run("rollback", "--to", "2026-03-04")
    assert by_key(rig.query("FROM merged.items")) == expected(lake, "2026-03-05T00:00Z")
    rig.run("merge", "--date", LAST_DAY)
    assert rig.merged("items") == expected(lake, END_OF_LAST_DAY)


def test_a_merge_with_no_change_rewrites_int96_timestamps(rig, old_lake):
    def stored_types():
        return {
            pq.read_metadata(path).schema.column(2).physical_type for path in rig.folder.glob(f"{newest()}/*.parquet")
        }

    def newest():
        return max(rig.folder.glob("lake/merged/items/v-*")).relative_to(rig.folder)

    lake = old_lake("upsert")
    assert stored_types() == {"INT96"}
    rig.run("merge", "--date", LAST_DAY)
    assert stored_types() == {"INT64"}
    assert by_key(pq.read_table(rig.folder / newest())) == expected(lake, END_OF_LAST_DAY)


def test_a_delete_that_expired_in_format_1_still_holds(rig, old_lake):
    lake = old_lake("upsert")
    assert rig.query("""FROM raw.items WHERE row_key = '{"id":9}'""").num_rows == 0
    lake.shop.repeat([record for record in lake.old_records if record.value and b'expires"' in record.value][:1])
    lake.ingest()
    assert rig.live("items") == expected(lake)


def test_a_truncate_after_the_upgrade_removes_the_rows_of_format_1(old_lake):
    lake = old_lake("upsert")
    lake.shop.truncate()
    lake.shop.put(50, name="alone")
    assert_follows(lake)


def test_a_partition_that_format_1_had_not_read_is_of_the_same_log(rig, old_lake):
    lake = old_lake("lagging")
    assert rig.live("items")[1]["name"] == "read"
    assert_follows(lake)


@pytest.mark.parametrize("name", ["unread_tombstone", "flattened", "flattened_with_positions"])
def test_the_first_record_of_format_2_may_be_a_tombstone(old_lake, name):
    lake = old_lake(name)
    if lake.shop.form != "envelope":
        lake.shop.delete(3)
    assert_follows(lake)
    lake.shop.put(3, name="back")
    lake.shop.put(4, name="changed")
    assert_follows(lake)


def test_unchanged_values_come_from_rows_of_format_1(old_lake):
    lake = old_lake("postgres")
    for id in (4, 5):
        lake.shop.put(id, name="touched", body=UNCHANGED)
    assert_follows(lake)
    assert lake.rig.merged("items")[5]["body"] == "long"


def test_every_version_is_kept(rig, old_lake):
    def versions():
        rows = rig.query("SELECT id, name, _valid_from FROM history.items ORDER BY _valid_from, _order").to_pylist()
        return [tuple(row.values()) for row in rows]

    def changes():
        own = [(time, row) for time, _, row in lake.shop.changes if row]
        return [(row["id"], row["name"], datetime.fromtimestamp(time / 1000, UTC)) for time, row in own]

    lake = old_lake("history")
    assert sorted(versions()) == sorted(own for own in changes() if own[2] < datetime.fromisoformat(END_OF_LAST_DAY))
    lake.shop.repeat(lake.old_records[-12:])
    lake.shop.put(12, name="in format 2")
    lake.ingest()
    lake.travel("2026-04-06T10:00Z")
    rig.run("compact")
    rig.run("merge")
    assert sorted(versions()) == sorted(changes())
    rig.run("query", "FROM items", "--as-of", "2026-03-05T05:00Z", "--output", rig.folder / "then.parquet")
    assert by_key(pq.read_table(rig.folder / "then.parquet")) == expected(lake, "2026-03-05T05:00Z")


def test_a_history_of_format_1_is_not_folded_away_by_a_config_that_lacks_the_mode(rig, old_lake):
    old_lake("history")
    count = rig.query("FROM raw.items").num_rows
    rig.table("items", mode="upsert")
    assert "mode: history" in rig.run("compact", status=1).err
    assert rig.query("FROM raw.items").num_rows == count


def test_a_mask_goes_on_hiding(rig, old_lake):
    lake = old_lake("masked")
    lake.shop.put(1, name="touched")
    assert_follows(lake)
    assert rig.query("FROM raw.items WHERE json_record LIKE '%clear%'").num_rows == 0
    assert [path for path, content in lake.files().items() if b"-clear" in content or b"clear@" in content] == []


def test_dead_letters_are_listed_and_replayed_into_their_old_places(rig, old_lake):
    lake = old_lake("dead_letters")
    assert sorted(cause["count"] for cause in rig.run("dlq", "list", "--json").json) == [1, 3]
    assert lake.status()["dead_letters"] == 4
    lake.shop.put(30, name="newer than its dead letter")
    lake.ingest()
    rig.configure(ingest={})
    assert "3 replayed, 1 left" in rig.run("dlq", "replay").out
    assert "1 dismissed" in rig.run("dlq", "dismiss").out
    assert_follows(lake)
