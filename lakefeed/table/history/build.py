"""The type 2 table of `mode: history`. It is built from all of raw, so a late change finds its place like any other."""

from collections.abc import Iterator

import duckdb
import pyarrow as pa
from msgspec import Struct

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.config.model import MergeSettings
from lakefeed.errors import LakefeedError, UsageError
from lakefeed.lake import paths
from lakefeed.lake.merged import ROW_GROUP_ROWS, DataFile, Manifest, MergedTable, Version, merged_schema
from lakefeed.lake.publish import publish
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.lake.store import Store
from lakefeed.table.completeness.known_rows import has_history, require_no_loss, require_no_scan_across, require_whole
from lakefeed.table.doubts.checks import require_right_rows
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table.engines.duckdb.spill import hash_partitions, memory_of
from lakefeed.table.history.plan import ADDED_COLUMNS, HistoryPlan, plan_history, require_known_rows
from lakefeed.table.history.query import HistoryQuery, valid_at
from lakefeed.table.plan import Plan, no_rows_yet
from lakefeed.table.whole_rows.plan import make_plan

_INPUTS_FILE = "_origin.json"
_MEMORY_PER_BYTE = 10  # of JSON, since the query sorts its rows several times


class HistoryInputs(Struct):
    """What a version of the history table was made from, beyond what raw remembers."""

    merged_folder: str = ""
    resnapshots: dict[str, list[Floor]] = {}
    folded: int = 0  # how many changes were folded out of raw while the table had another mode
    since_ms: int = 0  # before this, versions may be missing


def publish_history(config: Config, table: Table, raw: RawTable, merged: MergedTable, plan: Plan, folder: str) -> None:
    """Brings the history table up to the merged version in `folder`, which `plan` gave. Repeating it is harmless."""
    history = MergedTable(merged.store, table.name, layer=paths.HISTORY)
    merged.refresh()
    if merged.state is None or merged.state.current.folder != folder:
        return  # another merge or a rollback has published since, and brings the history up to its own version
    target, inputs = merged.state.current, _stored_inputs(history, raw)
    if (
        history.state
        and inputs.merged_folder == folder
        and not history.manifest(history.state.current).has_format1_times
    ):
        history_folder, manifest = history.state.current.folder, history.manifest(history.state.current)
        if history.state.current.day == target.day:
            return
    else:
        history_folder, inputs.merged_folder = history.new_folder(), folder
        try:
            with open_duckdb(config, history.store) as connection, explaining_bad_values(table.name):
                history_plan = _plan(table, raw, plan, inputs, connection)
                files = _write(config, history_plan, raw, history, history_folder, connection)
            manifest = Manifest(
                history_plan.plan.columns + ADDED_COLUMNS,
                plan.key_names,
                files,
                clustered=False,
                source_ms=merged.manifest(target).source_ms,
            )
            history.store.write_document(history.path(history_folder, _INPUTS_FILE), inputs)
            history.write_manifest(history_folder, manifest)
        except BaseException:
            history.store.delete_folder(history.path(history_folder))
            raise
    version = Version(history_folder, target.cursor, target.published_ms, target.day)
    publish(history, raw.state.generation, version, manifest, clock.millis(table.retain))


def unpublished_versions(
    store: Store, table: Table, connection: duckdb.DuckDBPyConnection, moment_ms: int
) -> str | None:
    """The SQL of the versions at a moment, built from raw. None if the published history table reaches that far.

    Raises if the rows at that moment cannot be known.
    """
    if table.mode != "history":
        raise UsageError(f"{table.name} keeps no history.", "--as-of needs a table with `mode: history`.")
    history, merged = MergedTable(store, table.name, layer=paths.HISTORY), MergedTable(store, table.name)
    raw = RawTable(store, table.name)
    inputs, history_plan = _stored_inputs(history, raw), None
    current = history.state.current if history.state and inputs.merged_folder else None
    if current is None or moment_ms >= (current.cursor.cutoff_ms or history.manifest(current).source_ms):
        require_whole(table, raw.state)
        if (plan := make_plan(table, raw, merged)) is None:
            raise no_rows_yet(table)
        require_right_rows(table, raw, plan, connection)
        if plan.pending or plan.rewrites_base or not plan.base or plan.base.version.folder != inputs.merged_folder:
            history_plan = _plan(table, raw, plan, inputs, connection)
    require_no_loss(table, raw.state, moment_ms + 1)
    require_no_scan_across(table, raw.state, moment_ms + 1)
    require_known_rows(table, raw, inputs.resnapshots, moment_ms + 1)
    if moment_ms < inputs.since_ms:
        raise LakefeedError(f"The history of {table.name} is whole only from {clock.iso(inputs.since_ms + 999)} on.")
    if not has_history(table, raw.state, moment_ms + 1):
        raise LakefeedError(
            f"{table.name} has no snapshot from before {clock.iso(moment_ms)}, so its rows then are not known.",
            "Ask for a later time, or set `snapshot: none` if the topic holds the table's whole life.",
        )
    return _versions_at(history_plan, raw, connection, moment_ms) if history_plan else None


def _stored_inputs(history: MergedTable, raw: RawTable) -> HistoryInputs:
    if history.state is None or history.state.generation != raw.state.generation:
        return HistoryInputs()
    return (
        history.store.read_document(history.path(history.state.current.folder, _INPUTS_FILE), HistoryInputs)
        or HistoryInputs()
    )


def _plan(
    table: Table, raw: RawTable, plan: Plan, inputs: HistoryInputs, connection: duckdb.DuckDBPyConnection
) -> HistoryPlan:
    """Also brings `inputs` up to date."""
    for name, order in plan.resnapshots.items():
        known = inputs.resnapshots.setdefault(name, [])
        if all(floor.order != order for floor in known):
            known += [Floor(order, item.source_ms) for item in raw.state.shards[name].snapshots if item.order == order]
    # A history table that a rollback left behind may know of snapshots that the merged table has yet to take.
    inputs.resnapshots = {
        name: [floor for floor in floors if floor.order <= plan.resnapshots.get(name, b"")]
        for name, floors in inputs.resnapshots.items()
    }
    history_plan = plan_history(table, raw, plan, inputs.resnapshots)
    kept = connection.execute(f"SELECT count(topic) FROM {raw.scan(connection, raw.files())}").fetchall()[0][0]
    if raw.state.events - kept > inputs.folded:
        inputs.folded = raw.state.events - kept
        inputs.since_ms = max(file.last_ms for file in raw.files())
    inputs.since_ms = max(inputs.since_ms, history_plan.since_ms)
    return history_plan


def _versions(
    history_plan: HistoryPlan, raw: RawTable, connection: duckdb.DuckDBPyConnection, most_rows: int, zoned: bool = False
) -> Iterator[str]:
    """A query for each part of the keys, so that memory does not grow with the history."""
    query, rows = HistoryQuery(history_plan), raw.scan(connection, history_plan.plan.pending)
    count, size = connection.execute(f"SELECT count(*), sum(strlen(json_record)) FROM {rows}").fetchall()[0]
    parts = max(count // most_rows, (size or 0) * _MEMORY_PER_BYTE // memory_of(connection)) + 1
    for changes in hash_partitions(connection, query.changes(rows, query.unmerged()), query.key, parts):
        yield query.versions(changes, zoned)


def _write(
    config: Config,
    history_plan: HistoryPlan,
    raw: RawTable,
    history: MergedTable,
    folder: str,
    connection: duckdb.DuckDBPyConnection,
) -> list[DataFile]:
    schema = merged_schema(history_plan.plan.columns + ADDED_COLUMNS)
    key = history_plan.plan.key_names
    files = []
    for number, versions in enumerate(_versions(history_plan, raw, connection, config.merge.file_rows)):
        parts = (pa.Table.from_batches([batch]) for batch in connection.sql(versions).to_arrow_reader(ROW_GROUP_ROWS))
        files.append(history.write(folder, f"part-{number:05}.parquet", parts, schema, key))
    history.store.delete(history.path(folder, file.name) for file in files if not file.rows)
    return [file for file in files if file.rows]


def _versions_at(
    history_plan: HistoryPlan, raw: RawTable, connection: duckdb.DuckDBPyConnection, moment_ms: int
) -> str:
    name = sql.identifier(f"_as of {history_plan.plan.table}")
    query = HistoryQuery(history_plan)
    nothing = query.versions(f"({query.changes(raw.scan(connection, []), 'false')})", zoned=True)
    connection.execute(f"CREATE TEMP TABLE {name} AS {nothing}")
    with explaining_bad_values(history_plan.plan.table):
        for versions in _versions(history_plan, raw, connection, MergeSettings().file_rows, zoned=True):
            connection.execute(f"INSERT INTO {name} {valid_at(versions, moment_ms)}")
    return f"SELECT * FROM {name}"
