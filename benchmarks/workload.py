"""The table and its changes, as SQL. Every value follows from a key and a revision, so the truth needs no storage."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

import duckdb

START_MS = 1_768_435_200_000  # a midnight, UTC
TAKEN_AT = "2026-01-14T12:00:00Z"  # of the rows that are there before
BATCH = 50_000
_DEBEZIUM = "io.debezium.time."
_MONEY = {"name": "org.apache.kafka.connect.data.Decimal"}


class Column(NamedTuple):
    name: str
    declared: str
    value: str  # over id, revision, and h: a number that looks random
    field: dict[str, object]  # Kafka Connect's schema
    sent: str = ""  # Debezium's encoding of `value`, if it differs


_COLUMNS = [
    Column("id", "BIGINT", "id", {"type": "int64"}),
    Column("revision", "BIGINT", "revision", {"type": "int64"}),
    Column("customer_id", "INT", "(hash(id) % 1000000)::INT", {"type": "int32"}),
    Column("status", "VARCHAR(16)", "['new', 'paid', 'shipped', 'delivered'][1 + h % 4]", {"type": "string"}),
    Column(
        "total",
        "DECIMAL(12,2)",
        "((40000 + h % 900000)::DECIMAL(10,0) * 0.01)::DECIMAL(12,2)",
        {"type": "bytes", **_MONEY, "parameters": {"scale": "2", "connect.decimal.precision": "12"}},
        "unhex(lpad(hex(40000 + h % 900000), 6, '0'))",
    ),
    Column("currency", "CHAR(3)", "['EUR', 'USD', 'JPY'][1 + id % 3]", {"type": "string"}),
    Column("quantity", "INT", "(1 + h % 9)::INT", {"type": "int32"}),
    Column("coupon", "VARCHAR(16)", "CASE WHEN h % 5 = 0 THEN 'SAVE' || h % 97 END", {"type": "string"}),
    Column("note", "VARCHAR(64)", "'Leave at door ' || hex(h)", {"type": "string"}),
    Column("is_gift", "SMALLINT", "(h % 2)::SMALLINT", {"type": "int16"}),
    Column(
        "placed_at",
        "DATETIME(6)",
        "make_timestamp(1700000000000000 + id * 1234567)",
        {"type": "int64", "name": _DEBEZIUM + "MicroTimestamp"},
        "1700000000000000 + id * 1234567",
    ),
    Column(
        "ship_date",
        "DATE",
        "DATE '1970-01-01' + (20000 + h % 400)::INT",
        {"type": "int32", "name": _DEBEZIUM + "Date"},
        "20000 + h % 400",
    ),
]
_UUID = Column("id", "CHAR(36)", "md5(id::VARCHAR)::UUID::VARCHAR", {"type": "string"})


@dataclass(frozen=True)
class Workload:
    """Event i, from 0, gives a key the revision i + 1. One in fifty is a delete, one in ten an insert."""

    events: int
    keys: int
    spread: str = "uniform"  # or "skewed" to recent keys, or only the "newest"
    width: int = 12
    one_in: int = 100  # keys is among the newest
    inserts: str = "held"  # They take keys that are there, or "new" ones; or there are "none".
    uuid_keys: bool = False
    batch: int = BATCH  # events
    padding: int = 0  # bytes of text in a further column

    @property
    def columns(self) -> list[Column]:
        padding = Column("body", "TEXT", f"repeat(md5(h::VARCHAR), {self.padding // 32})", {"type": "string"})
        further = [
            Column(f"n{n}", "INT", f"(h % {n * 1013})::INT", {"type": "int32"})
            if n % 2
            else Column(f"s{n}", "VARCHAR(16)", f"'v' || h % {n * 31}", {"type": "string"})
            for n in range(len(_COLUMNS), self.width)
        ]
        key = _UUID if self.uuid_keys else _COLUMNS[0]
        return [key, *_COLUMNS[1:], *further, *([padding] if self.padding else [])]

    @property
    def name(self) -> str:
        """For what is made of it: a topic, a file or a folder."""
        return "-".join(map(str, astuple(self)))

    def ddl(self, dialect: str = "mysql", table: str = "orders") -> str:
        if dialect == "postgres":
            columns = (f"{c.name} {c.declared.replace('DATETIME', 'TIMESTAMP')}" for c in self.columns)
        else:
            columns = (f"`{c.name}` {c.declared}" for c in self.columns)
        return f"CREATE TABLE {table} ({', '.join(columns)}, PRIMARY KEY (id));"

    def changes(self, start: int, end: int) -> str:
        share = "(hash(i) % 1000000007 / 1000000007)"
        age = {"uniform": share, "skewed": f"pow({share}, 6)", "newest": f"{share} / {self.one_in}"}[self.spread]
        id = f"{self.keys} - floor({age} * {self.keys})::BIGINT"
        is_insert = "false" if self.inserts == "none" else "hash(i, 1) % 10 = 1"
        if self.inserts == "new":
            id = f"if({is_insert}, {self.keys} + 1 + i, {id})"
        return f"""
            SELECT i, {id} AS id, i + 1 AS revision,
                CASE WHEN hash(i, 1) % 50 = 0 THEN 'd' WHEN {is_insert} THEN 'c' ELSE 'u' END AS op
            FROM range({start}, {end}) AS events(i)"""

    def typed(self, versions: str) -> str:
        return f"SELECT {', '.join(f'{c.value} AS {c.name}' for c in self.columns)} FROM {with_hash(versions)}"

    def loaded(self) -> str:
        return f"SELECT id, 0::BIGINT AS revision FROM range(1, {self.keys + 1}) AS keys(id)"

    def latest(self) -> str:
        """The last event of each key that has one."""
        changes = self.changes(0, self.events)
        return f"SELECT id, max(revision) AS revision, arg_max(op, i) AS op FROM ({changes}) GROUP BY id"

    def versions(self, loaded: bool) -> str:
        """The key and revision of each row after the last event."""
        versions = f"WITH latest AS ({self.latest()}) SELECT id, revision FROM latest WHERE op <> 'd'"
        if loaded:
            versions += f" UNION ALL SELECT * FROM ({self.loaded()}) ANTI JOIN latest USING (id)"
        return versions

    def truth(self, loaded: bool) -> list[int]:
        with duckdb.connect() as connection:
            return digest(connection, f"({self.typed(self.versions(loaded))})")


def with_hash(versions: str) -> str:
    return f"(SELECT *, (hash(id * 7919 + revision) >> 8)::BIGINT AS h FROM ({versions}))"


# Enough to tell that a pipeline which keeps JSON holds the right version of every row.
VERSIONS = "count(*), CAST(sum((id * 1000003 + revision) % 999983) AS BIGINT)"
VALUES = "sum(hash(*COLUMNS('^[^_]')))"
TOTALS = "count(*), sum(revision)"
EVERY_VALUE = f"{TOTALS}, {VALUES}"


def digest(connection: duckdb.DuckDBPyConnection, rows: str) -> list[int]:
    return list(connection.sql(f"SELECT {EVERY_VALUE} FROM {rows}").fetchall()[0])
