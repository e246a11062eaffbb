"""The engines that analysts use, each reading a table by its name in the metastore."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

STORED = ("trino-hive", "trino-delta", "spark-sql", "hive-serde", "delta-spark")
LIVE = ("trino-live", "spark-live")
DELTA = ("delta-rs", "polars", "trino-delta", "delta-spark", "delta-spark-3.5")


class Readers:
    def __init__(self, trino, spark, database):
        """Without `spark`, only Trino's readers work."""
        self.trino, self.spark, self.database = trino, spark, database
        if spark is None:
            return
        self._sessions = {"spark-sql": spark, "delta-spark": spark}
        self._sessions["hive-serde"] = spark.newSession()
        self._sessions["hive-serde"].conf.set("spark.sql.hive.convertMetastoreParquet", "false")
        # A view must not depend on its reader's settings.
        self._sessions["spark-live"] = spark.newSession()
        self._sessions["spark-live"].conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
        self._sessions["spark-live"].conf.set("spark.sql.ansi.enabled", "false")

    def name(self, reader, entry):
        catalog = "delta." if reader == "trino-delta" else "hive." * reader.startswith("trino")
        return f"{catalog}{self.database}.{entry}"

    def rows(self, reader, table, query="SELECT * FROM {}"):
        """With lower-case names, and without lakefeed's own columns."""
        text = query.format(self.name(reader, table + "_delta" * ("delta" in reader) + "_live" * ("live" in reader)))
        if reader.startswith("trino"):
            rows = self.trino.rows(text)
        else:
            rows = self._sessions[reader].sql(text).toArrow().to_pylist()
        return _source_columns(rows)

    def by_key(self, reader, table):
        rows = self.rows(reader, table)
        assert len({row["id"] for row in rows}) == len(rows), "a key is repeated"
        return {row["id"]: row for row in rows}

    def differences(self, reader, case, table, renames=None):
        """Where the reader's rows are not the database's."""
        kinds = case.tables[table]["columns"]
        names = {column: (renames or {}).get(column, column).lower() for column in kinds}
        rows = self.rows(reader, table)
        if rows and set(rows[0]) != set(names.values()):
            return [(reader, table, "columns", list(rows[0]))]
        got = [{c: _zoned(reader, kind, row[names[c]]) for c, kind in kinds.items()} for row in rows]
        expected = [{c: _held(reader, kind, row[c]) for c, kind in kinds.items()} for row in case.expected(table)]
        key = case.tables[table]["primary_key"]
        got, expected = (
            sorted(case.comparable(table, side), key=lambda row: repr([row[c] for c in key]))
            for side in (got, expected)
        )
        if len(got) != len(expected):
            return [(reader, table, "rows", len(got), len(expected))]
        pairs = zip(got, expected, strict=True)
        return [(reader, table, c, one[c], other[c]) for one, other in pairs for c in kinds if one[c] != other[c]]


class DeltaReaders(Readers):
    """The readers in `DELTA`, on the tables in one folder of the lake. All but Trino open a table by its path."""

    def __init__(self, trino, spark, old_spark, database, layer):
        self.trino, self.spark, self.old_spark, self.database, self.layer = trino, spark, old_spark, database, layer

    def rows(self, reader, table, query="SELECT * FROM {}"):
        path = str(self.layer / table)
        if reader == "trino-delta":
            entry = table + {"live": "_live_delta", "merged": "_delta"}[self.layer.name]
            return _source_columns(self.trino.rows(query.format(self.name(reader, entry))))
        if reader == "delta-rs":
            rows = pa.table(QueryBuilder().register("t", DeltaTable(path)).execute(query.format("t")).read_all())
        elif reader == "polars":
            rows = pl.scan_delta(path).sql(query.format("self")).collect().to_arrow()
        elif reader == "delta-spark":
            rows = self.spark.sql(query.format(f"delta.`{path}`")).toArrow()
        else:
            rows = self.old_spark.query(query.format(f"delta.`{path}`"))
        return _source_columns(rows.to_pylist())


def _source_columns(rows):
    return [{c.lower(): value for c, value in row.items() if not c.startswith("_")} for row in rows]


def _zoned(reader, kind, value):
    """Hive has one timestamp type for both of the source's, and it shows UTC."""
    if isinstance(value, list):
        return [_zoned(reader, kind.removesuffix("[]"), item) for item in value]
    if isinstance(value, datetime) and reader in ("trino-hive", "spark-sql", "hive-serde"):
        return value.replace(tzinfo=UTC if kind == "instant" else None)
    return value


def _held(reader, kind, value):
    """Trino's Delta connector rounds instants to milliseconds, and Hive 2 has the Julian calendar before 1582."""
    if isinstance(value, list):
        return [_held(reader, kind.removesuffix("[]"), item) for item in value]
    if value is not None and (reader, kind) == ("trino-delta", "instant"):
        rounded = value + timedelta(microseconds=500)
        return rounded.replace(microsecond=rounded.microsecond // 1000 * 1000)
    if reader == "hive-serde" and isinstance(value, date) and value.toordinal() < date(1582, 10, 15).toordinal():
        return _julian(value)
    return value


def _julian(moment):
    """The same day under its name in the Julian calendar."""
    years, rest = divmod(4 * (moment.toordinal() + 307) + 3, 1461)  # from 1 March of the year 0
    months, days = divmod(5 * (rest // 4) + 2, 153)
    return moment.replace(year=years + months // 10, month=(months + 2) % 12 + 1, day=days // 5 + 1)
