"""Random writes go to Cassandra and, shuffled and repeated, to lakefeed. Both must end on the same rows."""

import random
import time

import pytest

from tests.cassandra.messages import SETTINGS, Connector, sent_again
from tests.support.rig import eventually

KEY, COLUMNS = ["p", "q", "a", "b"], ["s", "x", "y", "z"]
TABLE = """
    CREATE TABLE cells (p int, q text, a int, b text, s int static, x int, y text, z frozen<list<int>>,
    PRIMARY KEY ((p, q), a, b)) WITH CLUSTERING ORDER BY (a DESC, b ASC)
"""
CHOICES = {"s": [None, 1, 2], "x": [None, -1, 0, 1, 300], "y": [None, "", "a", "b", "é"], "z": [None, [], [2], [1, 2]]}


class Writer:
    """Makes each change in Cassandra, and gives the record that a connector would send for it."""

    def __init__(self, keyspace, form, seed):
        self.keyspace, self.form, self.random = keyspace, form, random.Random(seed)
        self.connector = Connector(form, f"app.{keyspace.name}.cells", KEY, COLUMNS)
        self.columns = ["x", "y"] if form == "legacy" else ["x", "y", "z"]
        self.clock = 0

    def change(self):
        pick = self.random
        key = [pick.randrange(6), pick.choice("mn"), pick.randrange(-1, 3), pick.choice("abc")]
        self.clock += 1
        # Few write times, so that many tie. An image of a whole row means something only in the order of writing.
        at = self.clock if self.form == "advanced" else pick.randrange(1, 25)
        kinds = {self.write: 30, self.delete_row: 4}
        kinds |= {self.delete_range: 4, self.delete_partition: 0.4} if self.form == "debezium" else {self.static: 3}
        return pick.choices(list(kinds), list(kinds.values()))[0](key, at)

    def write(self, key, at):
        pick, inserts = self.random, self.random.random() < 0.5
        names = pick.sample(self.columns, pick.randint(0 if inserts else 1, 2))
        cells = {name: pick.choice(CHOICES[name]) for name in names}
        # Debezium tells of a TTL only on a value.
        has_value = any(value is not None for value in cells.values())
        long_ttl = 5000 + 100 * (self.clock * 7 % 601)  # no two are close, since the later expiry wins a tie
        ttl = pick.choice([0, 0, 1, long_ttl]) if self.form == "debezium" and has_value else 0
        second = int(time.time())
        using = f"USING TIMESTAMP {at} AND TTL {ttl}"
        if inserts:
            marks = ", ".join(["%s"] * (len(key) + len(cells)))
            self.keyspace.run(
                f"INSERT INTO cells ({', '.join(KEY + names)}) VALUES ({marks}) {using}", *key, *cells.values()
            )
        else:
            changes = ", ".join(f"{name} = %s" for name in names)
            self.keyspace.run(f"UPDATE cells {using} SET {changes} WHERE {where(key)}", *cells.values(), *key)
        if self.form == "advanced":
            found = self.keyspace.run(f"SELECT x, y, z FROM cells WHERE {where(key)}", *key)
            cells = found[0]._asdict() if found else {}
        expires = ttl and second + ttl
        return (self.connector.insert if inserts else self.connector.update)(key, at, cells, expires)

    def static(self, key, at):
        value = self.random.choice(CHOICES["s"])
        self.keyspace.run(f"UPDATE cells USING TIMESTAMP {at} SET s = %s WHERE {where(key[:2])}", value, *key[:2])
        return self.connector.update(key[:2], at, {"s": value})

    def delete_row(self, key, at):
        self.keyspace.run(f"DELETE FROM cells USING TIMESTAMP {at} WHERE {where(key)}", *key)
        return self.connector.delete(key, at)

    def delete_partition(self, key, at):
        return self.delete_row(key[:2], at)

    def delete_range(self, key, at):
        fixed, operator = key[: self.random.choice([2, 3])], self.random.choice(["<", "<=", ">", ">=", "="])
        column, value = KEY[len(fixed)], key[len(fixed)]
        if (column, operator) == ("b", "="):
            return self.delete_row(key, at)
        statement = f"DELETE FROM cells USING TIMESTAMP {at} WHERE {where(fixed)} AND {column} {operator} %s"
        self.keyspace.run(statement, *fixed, value)
        given, open_end = ([*fixed[2:], value], "=" in operator), (fixed[2:], True)
        from_value_on = operator.startswith(">") != (column == "a")
        ends = (given, given) if operator == "=" else (given, open_end) if from_value_on else (open_end, given)
        return self.connector.delete_range(key[:2], at, *ends)


def where(key):
    return " AND ".join(f"{name} = %s" for name in KEY[: len(key)])


def rows_of(table):
    return sorted(tuple(row[name] for name in KEY + COLUMNS) for row in table.to_pylist())


@pytest.mark.parametrize(("form", "seed"), [("debezium", 1), ("debezium", 2), ("legacy", 3), ("advanced", 4)])
def test_random_changes_end_on_cassandras_rows(rig, keyspace, form, seed):
    compare(rig, keyspace, form, seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.parametrize("form", SETTINGS)
def test_many_seeds(rig, keyspace, form, seed):
    compare(rig, keyspace, form, seed)


def compare(rig, keyspace, form, seed):
    keyspace.run(TABLE)
    writer = Writer(keyspace, form, seed)
    records = [writer.change() for _ in range(600)]
    short_ttls_end = time.time() + 2
    records += writer.random.choices(records, k=600)
    writer.random.shuffle(records)
    rig.configure(merge={"file_rows": 20})
    rig.table("cells", topics=[writer.connector.topic], source=f"{keyspace.url}/cells", debezium=SETTINGS[form])
    rig.table("cells", snapshot="none")
    for start, end in ((0, 500), (500, 1000), (1000, 1190), (1190, 1200)):
        rig.send(sent_again(record)._replace(partition=at % 3) for at, record in enumerate(records[start:end]))
        rig.run("ingest", "--drain")
        if end < 1200:
            rig.run("merge")
    eventually(lambda: time.time() > short_ttls_end)

    found = list(keyspace.run(f"SELECT {', '.join(KEY + COLUMNS)} FROM cells"))
    expected = sorted(tuple(row) for row in found if row.a is not None)
    assert len(expected) > 20
    assert rows_of(rig.query("FROM cells")) == expected
    rig.run("merge")
    assert rows_of(rig.delta("merged", "cells")) == expected
    # A whole image stamps every column with its own time.
    [report] = rig.run("verify", "--json", "--settle", "0s", *["--write-times"] * (form != "advanced")).json
    state = "equal" if len(found) == len(expected) else "partial"
    assert (report["state"], report["rows"], report["busy"]) == (state, len(expected), 0)
