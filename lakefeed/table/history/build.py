"""The type 2 table of `mode: history`. It is built from all of raw, so a late change finds its place like any other."""

from collections.abc import Iterator

import duckdb
import pyarrow as pa
from msgspec import Struct

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.config.model import MergeSettings
from lakefeed.errors import LakefeedError, NotReady, UsageError
from lakefeed.lake.merged import ROW_GROUP_ROWS, DataFile, Manifest, MergedTable, Version, merged_schema
from lakefeed.lake.publish import publish
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.lake.store import Store
from lakefeed.table.completeness.readiness import has_history, require_no_loss, require_no_scan_across, require_whole
from lakefeed.table.current_table import explaining, open_duckdb
from lakefeed.table.doubts.checks import require_right_rows
from lakefeed.table.engines.duckdb.spill import memory_of, shares
from lakefeed.table.history.plan import ADDED_COLUMNS, HistoryPlan, plan_history, require_known_rows
from lakefeed.table.history.query import HistoryQuery, valid_at
from lakefeed.table.plan import Plan
from lakefeed.table.whole_rows.plan import make_plan

_ORIGIN = "_origin.json"
_SHARE_OF_MEMORY = 10  # a pass sorts its rows several times


class HistoryInputs(Struct):
    """What a version of the history table was made from, beyond what raw remembers."""

    merged_folder: str = ""
    resnapshots: dict[str, list[Floor]] = {}
    folded: int = 0  # changes that raw lost while the table had another mode
    since_ms: int = 0  # before this, versions may be missing


def publish_history(config: Config, table: Table, raw: RawTable, merged: MergedTable, plan: Plan, folder: str) -> None:
    """Brings the history table up to the merged version in `folder`, which `plan` gave. Repeating it is harmless."""
    history = MergedTable(merged.store, table.name, layer="history")
    merged.refresh()
    if merged.state is None or merged.state.current.folder != folder:
        return  # another merge or a rollback came, and sees to it
    target, origin = merged.state.current, _origin(history, raw)
    if history.state and origin.merged_folder == folder and not history.manifest(history.state.current).has_int96:
        own, manifest = history.state.current.folder, history.manifest(history.state.current)
        if history.state.current.day == target.day:
            return
    else:
        own, origin.merged_folder = history.new_folder(), folder
        try:
            with open_duckdb(config, history.store) as connection, explaining(table.name):
                whole = _plan(table, raw, plan, origin, connection)
                files = _write(config, whole, raw, history, own, connection)
            key = [plan.fields[at].name for at in plan.key]
            manifest = Manifest(
                whole.plan.columns + ADDED_COLUMNS, key, files, False, merged.manifest(target).source_ms
            )
            history.store.write_document(history.path(own, _ORIGIN), origin)
            history.write_manifest(own, manifest)
        except BaseException:
            history.store.delete_folder(history.path(own))
            raise
    version = Version(own, target.cursor, target.published_ms, target.day)
    publish(history, raw.state.generation, version, manifest, clock.millis(table.retain))


def unpublished_versions(
    store: Store, table: Table, connection: duckdb.DuckDBPyConnection, moment_ms: int
) -> str | None:
    """The moment's versions from raw, or None if the history table reaches that far. Raises if neither can tell."""
    if table.mode != "history":
        raise UsageError(f"{table.name} keeps no history.", "--as-of needs a table with `mode: history`.")
    history, merged = MergedTable(store, table.name, layer="history"), MergedTable(store, table.name)
    raw = RawTable(store, table.name)
    origin, whole = _origin(history, raw), None
    current = history.state.current if history.state and origin.merged_folder else None
    if current is None or moment_ms >= (current.cursor.cutoff_ms or history.manifest(current).source_ms):
        require_whole(table, raw.state)
        if (plan := make_plan(table, raw, merged)) is None:
            raise NotReady(f"{table.name} has neither events nor a snapshot yet.", "Run `lakefeed ingest --drain`.")
        require_right_rows(table, raw, plan, connection)
        if plan.pending or plan.rewrites_base or not plan.base or plan.base.version.folder != origin.merged_folder:
            whole = _plan(table, raw, plan, origin, connection)
    require_no_loss(table, raw.state, moment_ms + 1)
    require_no_scan_across(table, raw.state, moment_ms + 1)
    require_known_rows(table, raw, origin.resnapshots, moment_ms + 1)
    if moment_ms < origin.since_ms:
        raise LakefeedError(f"The history of {table.name} is whole only from {clock.iso(origin.since_ms + 999)} on.")
    if not has_history(table, raw.state, moment_ms + 1):
        raise LakefeedError(
            f"{table.name} has no snapshot from before {clock.iso(moment_ms)}, so its rows then are not known.",
            "Ask for a later time, or set `snapshot: none` if the topic holds the table's whole life.",
        )
    return _gather(whole, raw, connection, moment_ms) if whole else None


def _origin(history: MergedTable, raw: RawTable) -> HistoryInputs:
    if history.state is None or history.state.generation != raw.state.generation:
        return HistoryInputs()
    return (
        history.store.read_document(history.path(history.state.current.folder, _ORIGIN), HistoryInputs)
        or HistoryInputs()
    )


def _plan(
    table: Table, raw: RawTable, plan: Plan, origin: HistoryInputs, connection: duckdb.DuckDBPyConnection
) -> HistoryPlan:
    """Brings `origin` up to date as well."""
    for name, order in plan.resnapshots.items():
        known = origin.resnapshots.setdefault(name, [])
        if all(floor.order != order for floor in known):
            known += [Floor(order, item.source_ms) for item in raw.state.shards[name].snapshots if item.order == order]
    # A history table that a rollback left behind may know of snapshots that the merged table has yet to take.
    origin.resnapshots = {
        name: [floor for floor in floors if floor.order <= plan.resnapshots.get(name, b"")]
        for name, floors in origin.resnapshots.items()
    }
    whole = plan_history(table, raw, plan, origin.resnapshots)
    kept = connection.execute(f"SELECT count(topic) FROM {raw.scan(connection, raw.files())}").fetchall()[0][0]
    if raw.state.events - kept > origin.folded:
        origin.folded = raw.state.events - kept
        origin.since_ms = max(file.last_ms for file in raw.files())
    origin.since_ms = max(origin.since_ms, whole.since_ms)
    return whole


def _versions(
    whole: HistoryPlan, raw: RawTable, connection: duckdb.DuckDBPyConnection, most_rows: int, zoned: bool = False
) -> Iterator[str]:
    """A query for each share of the keys, so that memory does not grow with the history."""
    query, rows = HistoryQuery(whole), raw.scan(connection, whole.plan.pending)
    count, size = connection.execute(f"SELECT count(*), sum(strlen(json_record)) FROM {rows}").fetchall()[0]
    parts = max(count // most_rows, (size or 0) * _SHARE_OF_MEMORY // memory_of(connection)) + 1
    for changes in shares(connection, query.changes(rows, query.unmerged()), query.key, parts):
        yield query.versions(changes, zoned)


def _write(
    config: Config,
    whole: HistoryPlan,
    raw: RawTable,
    history: MergedTable,
    folder: str,
    connection: duckdb.DuckDBPyConnection,
) -> list[DataFile]:
    schema = merged_schema(whole.plan.columns + ADDED_COLUMNS)
    key = [whole.plan.fields[at].name for at in whole.plan.key]
    files = []
    for number, versions in enumerate(_versions(whole, raw, connection, config.merge.file_rows)):
        parts = (pa.Table.from_batches([batch]) for batch in connection.sql(versions).to_arrow_reader(ROW_GROUP_ROWS))
        files.append(history.write(folder, f"part-{number:05}.parquet", parts, schema, key))
    history.store.delete(history.path(folder, file.name) for file in files if not file.rows)
    return [file for file in files if file.rows]


def _gather(whole: HistoryPlan, raw: RawTable, connection: duckdb.DuckDBPyConnection, moment_ms: int) -> str:
    name = sql.identifier(f"_as of {whole.plan.table}")
    query = HistoryQuery(whole)
    nothing = query.versions(f"({query.changes(raw.scan(connection, []), 'false')})", zoned=True)
    connection.execute(f"CREATE TEMP TABLE {name} AS {nothing}")
    with explaining(whole.plan.table):
        for versions in _versions(whole, raw, connection, MergeSettings().file_rows, zoned=True):
            connection.execute(f"INSERT INTO {name} {valid_at(versions, moment_ms)}")
    return f"SELECT * FROM {name}"
