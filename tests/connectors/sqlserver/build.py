"""Writes records.json.xz: `python -m tests.connectors.sqlserver.build`. It needs Java and Maven, and no SQL Server.

Each scenario lists rows as SQL Server's change tables hold them, by Microsoft's page "cdc.<capture_instance>_CT", and
columns as the JDBC driver describes them. Records.java hands both to Debezium 3.6.1.
"""

import json
import lzma
import os
import tempfile
from pathlib import Path

from tests.connectors.sqlserver.built import FILE
from tests.servers import packages

START_MS = 1_772_366_400_000
UNCHANGED = {"unchanged": True}
MAX = 2**31 - 1


def column(name, type, jdbc, length, scale=None, optional=True, default=None, computed=False):
    return dict(locals())


ID = column("id", "int identity", 4, 10, 0, optional=False)
NAME = column("name", "nvarchar", -9, 20)
TYPES = [
    ID,
    column("flag", "bit", -7, 1),
    column("tiny", "tinyint", -6, 3, 0),
    column("small", "smallint", 5, 5, 0),
    column("big", "bigint", -5, 19, 0),
    column("price", "decimal", 3, 12, 3),
    column("cash", "money", 3, 19, 4),
    column("coins", "smallmoney", 3, 10, 4),
    column("single", "real", 7, 24),
    column("wide", "float", 8, 53),
    column("day", "date", 91, 10),
    column("clock0", "time", 92, 8, 0),
    column("clock7", "time", 92, 16, 7),
    column("old", "datetime", 93, 23, 3),
    column("minute", "smalldatetime", 93, 16, 0),
    column("at3", "datetime2", 93, 23, 3),
    column("at6", "datetime2", 93, 26, 6),
    column("at7", "datetime2", 93, 27, 7),
    column("zoned", "datetimeoffset", -155, 34, 7),
    column("code", "char", 1, 4),
    column("label", "Name", -9, 50),  # an alias type
    column("body", "varchar", 12, MAX),
    column("guid", "uniqueidentifier", 1, 36),
    column("doc", "xml", -16, MAX),
    column("bytes", "varbinary", -3, 8),
    column("version", "timestamp", -2, 8, optional=False),
    column("node", "hierarchyid", -3, 892),
    column("place", "geography", -3, MAX),
    column("anything", "sql_variant", -150, 8000),
    column("twice", "int", 4, 10, 0, computed=True),
]
ROW = {
    "flag": 1,
    "tiny": 255,
    "small": -32768,
    "big": 2**63 - 1,
    "price": "-123456789.012",
    "coins": "-214748.3648",
    "cash": "12345678.5807",
    "single": "0.1",
    "wide": "0.1",
    "day": "0001-01-01",
    "clock0": "23:59:59",
    "clock7": "12:34:56.1234560",
    "old": "1753-01-01 00:00:00.003",
    "minute": "2079-06-06 23:59:00",
    "at3": "0001-01-01 00:00:00.000",
    "at6": "9999-12-31 23:59:59.999999",
    "at7": "1969-12-31 23:59:59.1234560",
    "zoned": "2024-02-29T01:02:03.1234560+05:30",
    "code": "ab  ",
    "label": "Zoë",
    "body": "x",
    "doc": "<a/>",
    "guid": "6F9619FF-8B86-D011-B42D-00C04FC964FF",
    "bytes": "00fffb",
    "version": "00000000000007d1",
    "node": "5ac0",
    "place": "e6100000010c000000000000f03f0000000000000040",
    "anything": "7",
}
SEVENTH_DIGIT = {
    "clock7": "23:59:59.9999999",
    "at7": "1969-12-31 23:59:59.1234567",
    "zoned": "2024-02-29T01:02:03.1200007+05:30",
}
MODES = {
    "defaults": {},
    "isostring": {"time.precision.mode": "isostring", "decimal.handling.mode": "string", "binary.handling.mode": "hex"},
    "microseconds": {"time.precision.mode": "microseconds", "binary.handling.mode": "base64-url-safe"},
    "doubles": {"decimal.handling.mode": "double", "binary.handling.mode": "base64"},
    "connect": {"time.precision.mode": "connect"},
    "nanoseconds": {"time.precision.mode": "nanoseconds"},
    "time_microseconds": {"time.precision.mode": "adaptive_time_microseconds"},
}


class Scenario:
    """Each step is a transaction of its own, unless it names the `commit` and the `change`."""

    def __init__(self, name, columns, settings=None, databases=("shop",)):
        self.name, self.steps = name, []
        self.settings = {"topic.prefix": "prod", "database.names": ",".join(databases)} | (settings or {})
        for db in databases:
            self.step("create", db=db, commit=1, snapshot="true", columns=columns)

    def step(self, do, row=None, db="shop", commit=None, change=2, snapshot="false", **more):
        commit = commit or len(self.steps) + 1
        lsns = {"commit": f"00000027:{commit * 8:08x}:0009", "change": f"00000027:{commit * 8:08x}:{change:04x}"}
        lsns |= {"change": None} if snapshot != "false" else {}
        times = {"ms": START_MS + commit * 1000, "sent_ms": START_MS + 100_000 + len(self.steps) * 1000}
        self.steps.append({"do": do, "row": row, "db": db, "snapshot": snapshot, **lsns, **times, **more})
        return self

    def snapshot(self, *rows, db="shop"):
        for row in rows:
            mark = "last" if row is rows[-1] else "first" if row is rows[0] else "true"
            self.step("read", row, db=db, commit=1, snapshot=mark)
        return self


def item(id, name, **more):
    return {"id": id, "name": name, **more}


def types():
    for mode, settings in MODES.items():
        scenario = Scenario(f"types-{mode}", TYPES, settings).snapshot(ROW | {"id": 1, "twice": 2})
        yield scenario.step("insert", ROW | {"id": 2}).step("insert", {"id": 3, "version": ROW["version"]})
    fine = [ID, *(own for own in TYPES if own["name"] in SEVENTH_DIGIT)]
    far = {"id": 2, "at7": "9999-12-31 23:59:59.9999999", "zoned": "9999-12-31T23:59:59.9999999Z"}
    for mode in ("defaults", "isostring"):
        yield Scenario(f"fine-{mode}", fine, MODES[mode]).snapshot({"id": 1} | SEVENTH_DIGIT).step("insert", far)


def databases():
    scenario = Scenario("databases", [ID, NAME], databases=("shop", "eu"))
    scenario.snapshot(item(1, "a"), item(2, "b")).snapshot(item(1, "c"), item(2, "d"), db="eu")
    scenario.step("update", item(1, "a"), after=item(1, "e"), commit=50)
    scenario.step("delete", item(1, "c"), db="eu", commit=3)
    yield scenario.step("update", item(2, "d"), after=item(2, "f"), db="eu", commit=4)


def keys():
    scenario = Scenario("spelling", [column("id", "varchar", 12, 9, optional=False), NAME])
    scenario.snapshot(item("abc", "a"), item("x", "b"))
    scenario.step("update", item("abc", "a"), after=item("ABC", "a"))
    yield scenario.step("update", item("x", "b"), after=item("x ", "b"))
    # UPDATE items SET id = id + 1, in the order of __$seqval, in which a row arrives before the other has left.
    scenario = Scenario("shift", [ID, NAME]).snapshot(item(1, "a"), item(2, "b"))
    for change, (id, name) in enumerate([(1, "a"), (2, "b")], 2):
        scenario.step("delete", item(id, name), commit=9, change=change)
        scenario.step("insert", item(id + 1, name), commit=9, change=change)
    yield scenario
    scenario = Scenario("incremental", [ID, NAME]).step("insert", item(1, "a"))
    scenario.step("read", item(1, "a"), snapshot="incremental").step("read", item(2, "b"), snapshot="incremental")
    yield scenario.step("update", item(2, "b"), after=item(2, "c"))


def large_values():
    """The placeholders are where Debezium's SqlServerMaxColumnPlaceholderIT finds them on a server."""
    large = [ID, NAME, column("body", "varchar", 12, MAX), column("legacy", "ntext", -16, MAX // 2)]
    padding = [column(f"c{at}", "int", 4, 10, 0) for at in range(5)]
    for name, columns in {"large": large, "large-wide": large + padding}.items():
        whole, marked = {"body": "long", "legacy": "old"}, {"body": UNCHANGED, "legacy": UNCHANGED}
        scenario = Scenario(name, columns).snapshot(
            *(item(id, "a", **whole) for id in (1, 2, 3)), item(4, "a"), item(5, "a")
        )
        scenario.step("update", item(1, "a", **marked), after=item(1, "b", **whole))
        # Both are set to null. With more than eight columns, the connector may read the wrong bits (dbz#2650).
        cleared = item(2, "a", **(marked if columns is not large else {}))
        scenario.step("update", cleared | {"body": "long"}, after=cleared)
        scenario.step("delete", item(3, "a", body="long"))
        scenario.step("update", item(4, "a", **marked), after=item(4, "b", **marked))
        yield scenario.step("update", item(5, "a", **marked), after=item(6, "a", **marked))


def capture_instances():
    added = {
        "added": [
            column("empty", "int", 4, 10, 0),
            column("active", "bit", -7, 1, optional=False, default="(CONVERT([bit],(1)))"),
            column("quoted", "nchar", -15, 6, optional=False, default="(N'it''s')"),
            column("note", "nvarchar", -9, 9, optional=False, default="(N'secret')"),
        ],
        "added-nullable": [column("rank", "int", 4, 10, 0, default="((5))")],
    }
    new = {"empty": 1, "active": 0, "quoted": "abcdef", "note": "n", "rank": 1}
    for name, columns in added.items():
        scenario = Scenario(name, [ID, NAME]).snapshot(item(1, "a"))
        scenario.step("insert", item(2, "b")).step("alter", columns=[ID, NAME, *columns])
        scenario.step("insert", item(3, "c", **new), commit=5)
        scenario.step("update", item(3, "c", **new), after=item(3, "d", **new))
        yield scenario.step("insert", item(3, "c", **new), commit=5)  # sent again after a restart
    scenario = Scenario("renamed", [ID, NAME]).snapshot(item(1, "a"))
    yield scenario.step("alter", columns=[ID, NAME | {"name": "title"}]).step("insert", {"id": 2, "title": "b"})


def main():
    scenarios = [*types(), *databases(), *keys(), *large_values(), *capture_instances()]
    jars = os.pathsep.join(f"{packages.jars(name)}/*" for name in ("debezium-sqlserver", "kafka"))
    java = packages.java()
    with tempfile.TemporaryDirectory() as folder:
        given, built = Path(folder, "given.json"), Path(folder, "built.json")
        given.write_text(json.dumps(list(map(vars, scenarios))))
        packages.run(java.with_name("javac"), "-cp", jars, "-d", folder, Path(__file__).with_name("Records.java"))
        main_class = "io.debezium.connector.sqlserver.Records"
        packages.run(java, "-Duser.timezone=UTC", "-cp", f"{folder}{os.pathsep}{jars}", main_class, given, built)
        FILE.write_bytes(lzma.compress(built.read_bytes()))


if __name__ == "__main__":
    main()
