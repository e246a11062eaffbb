"""A merge as Spark SQL. It reads the planned Parquet files and writes one folder, so it needs no catalog."""

import re
from dataclasses import dataclass

import pyarrow as pa

from lakefeed.config import Config
from lakefeed.lake import paths
from lakefeed.lake.merged import MergedTable, StoredColumn
from lakefeed.lake.raw import FILE_SCHEMA, RawFile, RawTable
from lakefeed.lake.store import Store
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.spark import SETTINGS, SparkDialect
from lakefeed.table.engines.differences import comparison_for
from lakefeed.table.plan import Plan

_SQL = SparkDialect()
_PARTITION_BYTES = 16 << 20  # of Parquet input; adaptive execution joins partitions that turn out small
_TINY_BYTES = 1 << 20
_MAX_PARTITIONS = 10_000
_RAW_TYPES = {
    pa.string(): "STRING",
    pa.int32(): "INT",
    pa.int64(): "BIGINT",
    pa.binary(): "BINARY",
    pa.bool_(): "BOOLEAN",
}
_FILE_SETTINGS = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # Hive's own reader takes decimals only as fixed-width bytes.
    "spark.sql.parquet.writeLegacyFormat": "true",
    "spark.sql.parquet.int96TimestampConversion": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.streaming.fileStreamSink.ignoreMetadata": "true",  # looking for it under a pattern logs a stack trace
} | {
    f"spark.sql.parquet.{kind}RebaseModeIn{direction}": "CORRECTED"
    for kind in ("int96", "datetime")
    for direction in ("Read", "Write")
}


@dataclass
class Script:
    setup: list[str]
    inputs: dict[str, int]  # how many files each view of the setup must have found
    count: str  # gives the rows inserted and updated
    write: str
    cleanup: str
    recount: list[str]  # after a snapshot: the last gives the keys in both versions, and those whose rows differ

    def __str__(self) -> str:
        return "".join(f"{statement};\n" for statement in (*self.setup, self.count, self.write, self.cleanup))


def merge_script(config: Config, plan: Plan, raw: RawTable, merged: MergedTable, folder: str) -> Script:
    query, store = CurrentRowsQuery(plan, _SQL), merged.store
    setup = [f"SET {name}={value}" for name, value in _settings(config, plan).items()]
    inputs: dict[str, int] = {}

    def view(name: str, rows: str) -> None:
        setup.append(f"CREATE OR REPLACE TEMPORARY VIEW {name} AS\n{rows}")

    def read(name: str, columns: dict[str, str], glob: str, files: int) -> None:
        setup.append(_parquet_view(name, columns, glob))
        inputs[name] = files

    raw_columns = {field.name: _RAW_TYPES[field.type] for field in FILE_SCHEMA}
    parts = []
    # The rows of remembered files are all merged, whatever `stamp` says.
    for name, files, stamp in (("pending", plan.pending, "stamp"), ("remembered", plan.remembered, "0L AS stamp")):
        if files:
            read(name, raw_columns, _glob(store, raw.folder, files), len(files))
            selected = (stamp if column == "stamp" else _SQL.identifier(column) for column in raw_columns)
            parts.append(f"SELECT {', '.join(selected)} FROM {name}")
    nulls = ", ".join(f"CAST(NULL AS {type}) AS {_SQL.identifier(name)}" for name, type in raw_columns.items())
    view("raw_rows", " UNION ALL ".join(parts) or f"SELECT {nulls} WHERE false")
    if plan.base and plan.base.paths:
        location = _escape_glob(store.hadoop_url(merged.whole().path(plan.base.version.folder)))
        read("merged_rows", _stored_types(plan.base.manifest.columns), location, len(plan.base.paths))
    view("changes", query.changes("raw_rows", query.unmerged()))
    view("base", query.base("merged_rows" if "merged_rows" in inputs else None))
    setup.append(f"CACHE LAZY TABLE winners AS\n{query.winners('changes', 'base')}")
    target = _SQL.text(store.hadoop_url(merged.path(folder)))
    current = query.published(
        f"({query.current('base', 'winners')})", lambda value, field: _SQL.shown(value, field.type)
    )
    return Script(
        setup,
        inputs,
        "SELECT count_if(_replaced IS NULL), count_if(_order > _replaced) FROM winners WHERE NOT _deleted",
        f"INSERT OVERWRITE DIRECTORY {target} USING parquet\n{current}",
        "UNCACHE TABLE IF EXISTS winners",
        _recount(plan, raw, merged, folder),
    )


def _recount(plan: Plan, raw: RawTable, merged: MergedTable, folder: str) -> list[str]:
    if not (comparison := comparison_for(plan, raw.state, merged)):
        return []
    versions = {
        "earlier_rows": (comparison.earlier.columns, merged.whole().path(comparison.folder)),
        "new_rows": (plan.columns, merged.path(folder)),
    }
    views = [
        _parquet_view(name, _stored_types(columns), _escape_glob(merged.store.hadoop_url(path)))
        for name, (columns, path) in versions.items()
    ]
    return [*views, comparison.query(_SQL, "earlier_rows", "new_rows", "struct")]


def _parquet_view(name: str, columns: dict[str, str], glob: str) -> str:
    listed = ", ".join(f"{_SQL.identifier(column)} {type}" for column, type in columns.items())
    return f"CREATE OR REPLACE TEMPORARY VIEW {name} ({listed})\nUSING parquet OPTIONS (path {_SQL.text(glob)})"


def _stored_types(columns: list[StoredColumn]) -> dict[str, str]:
    own = {"_shard": "STRING", "_ts_ms": "BIGINT", "_order": "BINARY"}
    return {column.name: _SQL.type(column.type) for column in columns} | own


def _settings(config: Config, plan: Plan) -> dict[str, str]:
    size = sum(file.size for file in (*plan.files, *(plan.base.manifest.files if plan.base else ())))
    tuning = {
        "spark.sql.shuffle.partitions": str(min(size // _PARTITION_BYTES + 1, _MAX_PARTITIONS)),
        "spark.sql.files.maxRecordsPerFile": str(config.merge.file_rows),
        "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
        "spark.sql.parquet.compression.codec": "snappy",
    }
    if size < _TINY_BYTES:  # compiling code and planning again would take longer than the work
        tuning |= {"spark.sql.codegen.wholeStage": "false", "spark.sql.adaptive.enabled": "false"}
    return SETTINGS | _FILE_SETTINGS | {name: config.spark.conf.get(name, value) for name, value in tuning.items()}


def _glob(store: Store, folder: str, files: list[RawFile]) -> str:
    names = ",".join(paths.relative_to(file.path, folder) for file in files)
    return f"{_escape_glob(store.hadoop_url(folder))}/{{{names}}}"


def _escape_glob(url: str) -> str:
    return re.sub(r"[\\{}\[\]*?]", r"\\\g<0>", url)
