"""Rows that share a DEFERRABLE key for a moment all survive, or the table stops."""

import random
from datetime import timedelta

import pytest

from lakefeed import clock
from lakefeed.errors import TableStopped
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.support.forms import edited, flattened, ingest, rows, tombstone


class Postgres:
    """A table of (id, name) whose ids are checked at commit, and the records that Debezium sends for it."""

    def __init__(self, names, full=True, headers=True, **options):
        self.stream, self.full, self.headers = Stream(dialect="postgres", **options), full, headers
        self.rows, self.records = [], []
        for id, name in enumerate(names, 1):
            self.begin()
            self.insert(id, name)

    def begin(self):
        self.commit_ms = self.stream.now = self.stream.now + 1000

    def insert(self, id, name):
        self.rows.append(row := {"id": id, "name": name})
        self._send("c", row)
        return row

    def delete(self, row):
        self.rows = [own for own in self.rows if own is not row]
        self._send("d", row)

    def rename(self, row, name):
        before, row["name"] = dict(row), name
        self._send("u", row)
        self.records[-1] = edited(self.records[-1], lambda event: event.update(before=before if self.full else None))

    def move(self, row, id):
        self._send("d", row, "__debezium.newkey")
        row["id"] = id
        self._send("c", row, "__debezium.oldkey", step=0)

    def renumber(self, new_id, order=list):
        self.begin()
        for row in order(self.rows):
            if new_id(row["id"]) != row["id"]:
                self.move(row, new_id(row["id"]))

    def truth(self):
        return sorted((tuple(row.values()) for row in self.rows), key=repr)

    def _send(self, op, row, header=None, step=100):
        record = self.stream.event(op, row if self.full or op != "d" else {"id": row["id"], "name": ""}, step=step)
        record = edited(record, lambda event: event["source"].update(ts_ms=self.commit_ms))
        record = record._replace(headers=[(header, "{}")] if header and self.headers else [])
        self.records += [record, tombstone(record)] if op == "d" else [record]


STATEMENTS = {"swap": lambda id: {1: 2, 2: 1}.get(id, id), "shift": lambda id: id + 1, "rotate": lambda id: id % 3 + 1}
statements = pytest.mark.parametrize("statement", STATEMENTS)
any_values = pytest.mark.parametrize("names", ["abc", "aaa", (None, "b", None)], ids=str)


@statements
@any_values
@pytest.mark.parametrize("size", [1, 100])
def test_keys_that_change_places(tmp_path, statement, names, size):
    lake, table = Direct(tmp_path), Postgres(names)
    table.renumber(STATEMENTS[statement])
    ingest(lake, table.records, size)
    assert rows(lake) == table.truth()


@pytest.mark.parametrize("names", ["abc", "aaa"])
def test_without_headers_and_with_a_merge_after_each_record(tmp_path, names):
    lake, table = Direct(tmp_path), Postgres(names, headers=False)
    table.renumber(STATEMENTS["rotate"])
    ingest(lake, table.records, 1, lake.merge)
    assert rows(lake) == table.truth()


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("leaving", ["old", "new"])
def test_an_insert_takes_a_key_that_is_held(tmp_path, size, leaving):
    lake, table = Direct(tmp_path), Postgres("ab")
    table.begin()
    old, new = table.rows[0], table.insert(1, "new")
    table.move(old if leaving == "old" else new, 7)
    ingest(lake, table.records, size)
    assert rows(lake) == table.truth()


def test_an_insert_on_a_held_key_that_is_taken_back(tmp_path):
    lake, table = Direct(tmp_path), Postgres("ab")
    table.begin()
    table.delete(table.insert(1, "new"))
    ingest(lake, table.records[:2])
    ingest(lake, table.records[2:])
    assert rows(lake) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("size", [1, 100])
def test_a_truncated_row_holds_no_key(tmp_path, size):
    lake, table = Direct(tmp_path), Postgres("ab")
    table.begin()
    table.records.append(table.stream.truncate())
    table.insert(2, "new")
    table.delete(table.insert(1, "new"))
    ingest(lake, table.records, size)
    assert rows(lake) == [(2, "new")]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("size", [1, 100])
def test_rows_that_come_and_go_in_one_transaction_are_gone(tmp_path, full, size):
    lake, table = Direct(tmp_path), Postgres("ab", full)
    table.begin()
    for row, id in [(table.rows[0], -1), (table.rows[1], 1), (table.rows[0], 2)]:  # a swap by way of a free key
        table.move(row, id)
    table.rename(row := table.insert(5, "outbox"), "sent")
    table.delete(row)
    table.delete(table.insert(6, "outbox"))
    ingest(lake, table.records, size)
    assert rows(lake) == [(1, "b"), (2, "a")]


@pytest.mark.parametrize("names", ["abc", "aaa"])
def test_a_repeat_that_starts_and_ends_anywhere_changes_nothing(tmp_path, names):
    lake, table = Direct(tmp_path), Postgres(names)
    table.renumber(STATEMENTS["shift"])
    ingest(lake, table.records)
    starts = [at for at, record in enumerate(table.records) if record.value]
    for start, end in [(starts[0], 6), (starts[5], None), (starts[4], 8), (starts[7], None), (0, None)]:
        ingest(lake, table.records[start:end])
        assert rows(lake) == table.truth()


@pytest.mark.parametrize("names", ["abc", "aaa"])
def test_the_earlier_rows_may_have_left_raw(tmp_path, monkeypatch, names):
    lake, table = Direct(tmp_path, {"retain": timedelta(days=1)}), Postgres(names)
    ingest(lake, table.records)
    lake.merge()
    later = clock.now_ms() + 3 * 86_400_000
    monkeypatch.setattr(clock, "now_ms", lambda: later)
    assert lake.compact().expired_rows == 3
    table.renumber(STATEMENTS["shift"])
    ingest(lake, table.records[3:])
    assert rows(lake) == table.truth()


def test_history_has_one_version_for_each_row_that_a_key_had(tmp_path):
    lake, table = Direct(tmp_path, {"mode": "history"}), Postgres("ab")
    table.renumber(STATEMENTS["swap"])
    ingest(lake, table.records, 3)
    ingest(lake, table.records[5:])  # repeated from the second delete on
    assert rows(lake) == table.truth()
    versions = lake.query("SELECT id, name, _valid_to IS NULL FROM history.items ORDER BY id, _order").to_pylist()
    assert [tuple(own.values()) for own in versions] == [
        (1, "a", False),
        (1, "b", True),
        (2, "b", False),
        (2, "a", True),
    ]


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("fields", [["op", "source.ts_ms"], ["source.ts_ms", "lsn", "op"]], ids=str)
def test_flattened_records_that_keep_the_deleted_row(tmp_path, size, fields):
    lake, table = Direct(tmp_path), Postgres("abc")
    table.renumber(STATEMENTS["rotate"])
    ingest(lake, [flattened(own, fields, rewrite=True) if own.value else own for own in table.records], size)
    assert rows(lake) == table.truth()


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("form", ["key only", "tombstones"])
def test_a_delete_that_does_not_show_its_row_stops_the_table(tmp_path, size, form):
    lake, table = Direct(tmp_path), Postgres("ab", full=form != "key only")
    table.renumber(STATEMENTS["swap"])
    records = [flattened(own, ["op"]) for own in table.records if own.value] if form == "tombstones" else table.records
    with pytest.raises(TableStopped, match="does not show which row stayed"):
        ingest(lake, records, size)


@pytest.mark.parametrize("dialect", ["mysql", "postgres"])
def test_a_key_that_is_used_again_after_a_stored_tombstone_was_never_shared(tmp_path, dialect):
    lake, table = Direct(tmp_path, {"mode": "history"}), Postgres("a")
    table.stream.dialect = dialect
    table.begin()
    table.move(table.insert(2, "first"), 3)
    table.move(table.insert(2, "second"), 4)
    fields = ["op", "ts_ms", "source.ts_ms", *(["lsn"] if dialect == "postgres" else ["file", "pos"])]
    records = [flattened(own, fields) for own in table.records[1:] if own.value]
    ingest(lake, records, 3)
    assert lake.live() == {3: {"id": 3, "name": "first"}, 4: {"id": 4, "name": "second"}}


@pytest.mark.parametrize("dialect", ["mysql", "postgres"])
def test_a_swap_of_a_primary_key_that_is_not_the_message_key(tmp_path, dialect):
    lake, items = Direct(tmp_path, {"primary_key": ["name"]}), Stream(dialect=dialect)

    def update(id, old, new):
        record = edited(items.update(id=id, name=new), lambda event: event.update(before={"id": id, "name": old}))
        return edited(record, lambda event: event["source"].update(ts_ms=committed))

    records, committed = [items.insert(id=1, name="a"), items.insert(id=2, name="b")], items.now + 1000
    ingest(lake, [*records, update(1, "a", "b"), update(2, "b", "a")])
    assert rows(lake) == [(1, "b"), (2, "a")]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.wide
def test_random_renumberings_in_random_batches(tmp_path, seed):
    chance, schemas = random.Random(seed), seed % 3 > 0
    table = Postgres(chance.choices("abc", k=6), partitions=chance.choice([1, 3]), schemas=schemas)
    (tmp_path / "items.sql").write_text(table.stream.ddl())
    lake = Direct(tmp_path, {"mode": chance.choice(["upsert", "history"]), "ddl": str(tmp_path / "items.sql")})
    for _ in range(5):
        ids = [row["id"] for row in table.rows]
        new_ids = dict(zip(ids, chance.sample(range(1, 9), len(ids)), strict=True))
        table.renumber(new_ids.get, lambda own: chance.sample(own, len(own)))
        if chance.random() < 0.5:
            table.rename(chance.choice(table.rows), chance.choice("abc"))
    sent = 0
    while sent < len(table.records):
        start = chance.randrange(sent + 1) if chance.random() < 0.2 else sent  # the connector restarts
        start -= table.records[start].value is None and start < sent
        end = sent + chance.randrange(1, 20)
        end += start < sent and end < len(table.records) and table.records[end].value is None
        assert not lake.ingest(table.records[start:end], backlog=chance.random() < 0.3)
        chance.choice([lake.merge, lake.compact, int, int])()
        sent = end
    assert rows(lake) == table.truth()
