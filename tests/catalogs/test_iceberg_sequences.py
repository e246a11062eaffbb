"""Random changes of rows and columns, with two Iceberg catalogs, against a plain model of the database."""

import copy
import random
from datetime import date, timedelta

import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import EqualTo, IsNull

from tests.support.events import ms
from tests.support.iceberg import rows

pytestmark = pytest.mark.platform
SQL_TYPES = {"int32": "INT", "int64": "BIGINT", "string": "TEXT"}
CHANGES = ["add", "add", "drop", "rename", "swap", "add again", "widen", "erase", "roll back", "unseen"]


class Database:
    """Sends what Debezium would for each change."""

    def __init__(self, rig, stream, seed):
        self.rig, self.stream, self.random, self.rows, self._ids = rig, stream, random.Random(seed), {}, 0

    def write_rows(self):
        old = self.random.sample(sorted(self.rows), min(1, len(self.rows)))
        new, self._ids = [self._ids, self._ids + 1], self._ids + 2
        for id in old + new:
            self.rows[id] = {name: self._value(type) for name, type in self.stream.columns.items()} | {"id": id}
            self.rig.send([self.stream.event("u" if id in old else "c", self.rows[id])])

    def alter(self, change):
        columns = self.stream.columns
        one, other = self.random.sample([name for name in columns if name != "id"], 2)
        free = next(name for name in "abcdefghij" if name not in columns)
        if change == "add":
            self._add(free)
        elif change == "drop" and len(columns) > 3:
            self._drop(one)
        elif change == "add again":
            self._drop(one)
            self._add(one)
        elif change == "rename":
            self._rename(one, free)
        elif change == "swap":
            for old, new in ((one, free), (other, one), (free, other)):
                self._rename(old, new)
        elif change == "widen" and (narrow := [name for name in columns if columns[name] == "int32"]):
            columns[narrow[-1]] = "int64"
            self._announce(f"MODIFY {narrow[-1]} BIGINT")

    def _add(self, name):
        self.stream.columns[name] = type = self.random.choice(["int32", "string"])
        self.rows = {id: row | {name: None} for id, row in self.rows.items()}
        self._announce(f"ADD COLUMN {name} {SQL_TYPES[type]}")

    def _drop(self, name):
        for row in (self.stream.columns, *self.rows.values()):
            del row[name]
        self._announce(f"DROP COLUMN {name}")

    def _rename(self, old, new):
        def renamed(row):
            return {new if name == old else name: value for name, value in row.items()}

        self.stream.columns = renamed(self.stream.columns)
        self.rows = {id: renamed(row) for id, row in self.rows.items()}
        self._announce(f"RENAME COLUMN {old} TO {new}")

    def _announce(self, clause):
        fields = {name: SQL_TYPES[type] for name, type in self.stream.columns.items()}
        self.rig.send([self.stream.schema_change(f"ALTER TABLE items {clause}", fields)])

    def _value(self, type):
        number = self.random.randrange(-1000, 1000)
        text = chr(0x400 + number) * self.random.choice([1, 70, 5000])
        return self.random.choice([None, *[{"int32": number, "int64": number << 32, "string": text}[type]] * 4])


def require_rows(catalog, expected):
    """A filter that skips files by their bounds must still find each value."""
    table = catalog.load_table("shop.items")
    assert rows(table) == expected
    for id in (min(expected), max(expected)):
        for name, value in expected[id].items():
            found = rows(table, row_filter=IsNull(name) if value is None else EqualTo(name, value))
            assert found.keys() == {id for id, row in expected.items() if row[name] == value}, name
    for snapshot in table.metadata.snapshots:
        assert len(table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()) == int(snapshot.summary["total-records"])


@pytest.mark.parametrize("seed", range(2))
def test_the_tables_follow(rig, items, seed):
    both = [{"iceberg": {"uri": f"sqlite:///{rig.folder / name}"}} for name in ("one.db", "two.db")]
    one, two = (load_catalog("default", **entry["iceberg"]) for entry in both)
    rig.configure(defaults={"database": "shop"}, merge={"file_rows": 3})
    rig.configure(compact={"keep_versions": "0s" if seed % 2 else "1h"})
    rig.table("items", mode="history", assume_complete_after="1s")
    items.columns = {"id": "int32", "a": "int32", "b": "string"}
    database, days = Database(rig, items, seed), {}
    for number, change in enumerate(["none", *database.random.sample(CHANGES, len(CHANGES))]):
        day = date(2026, 3, 1) + timedelta(number)
        items.now = ms(f"{day}T12:00Z")
        rig.configure(catalogs=both[:1] if change == "unseen" else both)
        database.alter("rename" if change == "unseen" else change)
        database.write_rows()
        rig.run("ingest", "--drain")
        rig.run("merge", "--date", day)
        days[day] = expected = copy.deepcopy(database.rows)
        if change == "erase":
            rig.run("erase", "items", "--where", "id = 1", "--yes")
            for own in (database.rows, *days.values()):
                del own[1]
        elif change == "roll back":
            rig.run("rollback", "--to", earlier := min(days))
            expected = days[earlier]
        rig.run("compact")
        require_rows(one, expected)
        if change != "unseen":
            assert rows(two.load_table("shop.items")) == expected
            history = two.load_table("shop.items_history").scan().to_arrow()
            in_delta = rig.delta("history", "items").cast(history.schema)
            assert sorted(map(repr, history.to_pylist())) == sorted(map(repr, in_delta.to_pylist()))
