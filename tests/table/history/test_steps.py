"""A history table that is built step by step equals one built from all of raw, and a step costs what it changes."""

import pytest

from lakefeed.errors import LakefeedError
from tests.merge.support import at, ingest, items
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.table.history.support import TABLE, UNCHANGED, Troubles, files, forgetful_copy, versions

KEYS = 40


@pytest.mark.parametrize(
    "seed",
    [1, *(pytest.param(seed, marks=pytest.mark.wide if seed < 5 else pytest.mark.long) for seed in range(2, 10))],
)
def test_steps_give_what_all_of_raw_gives(tmp_path, seed):
    lake, troubles = Direct(tmp_path, TABLE, merge={"file_rows": 8}), Troubles(seed)
    compared = 0
    for _ in range(9):
        lake.ingest(troubles.batch())
        if troubles.chance.random() < 0.3:
            lake.compact()
        whole = forgetful_copy(tmp_path, tmp_path / "copy")
        try:
            whole.merge()
        except LakefeedError:  # such as a snapshot that is only half ingested
            continue
        lake.merge()
        assert versions(lake) == versions(whole)
        compared += 1
    assert compared > 2


class Aged:
    """A table whose first merge took in ten versions of each key."""

    def __init__(self, folder):
        self.folder, self.stream = folder, Stream(dialect="postgres")
        self.lake = Direct(folder, TABLE, merge={"file_rows": 20})
        self.records = [self.stream.update(id=step % KEYS, name=str(step)) for step in range(10 * KEYS)]
        self.lake.ingest(self.records)
        self.lake.merge()
        self.before = files(self.lake)

    def spoil_old_raw(self):
        """From here on, a merge that opens the file of those changes fails."""
        self.lake.ingest([self.stream.insert(id=KEYS, name="last")])
        self.lake.merge()
        self.before = files(self.lake)
        path = self.folder / "lake" / self.lake.raw.files()[0].path
        path.write_bytes(bytes(path.stat().st_size))

    def merge(self, records):
        """Returns how many rows the merge wrote."""
        self.lake.ingest(records)
        self.lake.merge()
        return sum(file.rows for path, file in files(self.lake).items() if path not in self.before)


def test_a_step_opens_no_old_change_and_rewrites_no_closed_version(tmp_path):
    aged = Aged(tmp_path)
    aged.spoil_old_raw()
    stream = aged.stream
    changes = [stream.update(id=1, name=UNCHANGED), stream.delete(id=2), stream.insert(id=2, name="again")]
    assert aged.merge(changes) == 20 + 2  # one file of open versions, and the two that were closed
    assert [row["name"] for row in versions(aged.lake) if row["id"] == 1][-2:] == ["361", "361"]

    aged.lake.ingest([stream.update(id=3, name="unmerged")])
    assert aged.lake.query("SELECT name FROM items WHERE id < 4 ORDER BY id", stream.now).to_pydict() == {
        "name": ["360", "361", "again", "unmerged"]
    }


def test_shards_whose_positions_do_not_compare_open_no_old_change_and_keep_their_deletes(tmp_path):
    lake, low, high = Direct(tmp_path, TABLE), Stream(connector="low", partitions=2), Stream(connector="high")
    high.file = 900
    lake.ingest([low.insert(id=1, name="a"), high.insert(id=1, name="a"), high.delete(id=1)])
    lake.merge()
    [old] = lake.raw.files()
    path = tmp_path / "lake" / old.path
    whole = path.read_bytes()
    path.write_bytes(bytes(len(whole)))
    low.now = high.now = high.now + 5000
    late = low.update(id=1, name="late")._replace(partition=0)
    lake.ingest([low.delete(id=1)._replace(partition=1), high.insert(id=2, name="b")])
    lake.merge()

    path.write_bytes(whole)
    lake.ingest([late, high.update(id=2, name="c")])
    lake.merge()
    assert list(lake.merged()) == [2]
    assert [row["name"] for row in versions(lake) if row["_valid_to"]] == ["a", "b", "a", "late"]


def test_a_new_snapshot_and_a_truncate_rewrite_only_the_open_versions(tmp_path):
    aged = Aged(tmp_path)
    aged.spoil_old_raw()
    stream = aged.stream
    stream.now += 1000
    rows = [{"id": id, "name": str(360 + id) if id else "differs"} for id in range(KEYS)]
    assert aged.merge([*stream.snapshot(rows), stream.insert(id=99, name="streamed")]) == KEYS + 3
    assert aged.merge([stream.truncate()]) == KEYS + 3
    assert all(row["_valid_to"] for row in versions(aged.lake))


def test_an_added_column_is_filled_in_without_raw(tmp_path):
    aged = Aged(tmp_path)
    aged.spoil_old_raw()
    aged.stream.columns |= {"rank": {"type": "int32", "default": 7}}
    aged.merge([aged.stream.update(id=1, name="new", rank=1)])
    assert sorted(row["rank"] for row in versions(aged.lake)) == [1] + [7] * (10 * KEYS + 1)


def test_a_repeat_rewrites_only_the_files_of_its_key(tmp_path):
    aged = Aged(tmp_path)
    before = versions(aged.lake)
    assert aged.merge(aged.records[-1:]) <= 3 * 20
    assert [row | {"_order": 0} for row in versions(aged.lake)] == [row | {"_order": 0} for row in before]


def test_a_lost_file_is_made_again(tmp_path):
    aged = Aged(tmp_path)
    (tmp_path / "lake/history/items" / max(aged.before)).unlink()
    aged.merge([aged.stream.update(id=1, name="new")])
    assert len(versions(aged.lake)) == 10 * KEYS + 1


@pytest.mark.wide
def test_small_files_are_joined(tmp_path):
    lake, stream = Direct(tmp_path, TABLE), Stream()
    for step in range(20):
        lake.ingest([stream.insert(id=step, name="new"), stream.update(id=step, name="changed")])
        lake.merge()
    assert len(files(lake)) <= 12
    assert [row["name"] for row in versions(lake)] == ["new", "changed"] * 20


def test_days_share_their_files_and_a_change_from_across_midnight_finds_its_place(rig):
    stream = items(rig, mode="history")
    ingest(
        rig,
        at(stream, "2026-03-01T01:00Z").insert(id=1, name="a"),
        at(stream, "2026-03-01T02:00Z").update(id=1, name="b"),
        at(stream, "2026-03-02T00:00:01Z").insert(id=2, name="held the lock"),
        at(stream, "2026-03-01T23:59:59Z").update(id=2, name="waited"),
        at(stream, "2026-03-03T01:00Z").insert(id=3, name="later"),
    )
    rig.run("merge", "--date", "2026-03-01")
    first = files(rig)
    rig.run("merge", "--date", "2026-03-02")
    assert len(first.keys() & files(rig).keys()) == 1
    rows = rig.query("SELECT name, hour(_valid_from) AS since, hour(_valid_to) FROM history.items ORDER BY _order")
    assert [tuple(row.values()) for row in rows.to_pylist()] == [
        ("a", 1, 2),
        ("b", 2, None),
        ("held the lock", 23, 23),
        ("waited", 23, None),
    ]
