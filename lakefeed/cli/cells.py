"""`poll`, and `snapshot` of a Cassandra table."""

import logging
from functools import partial

from lakefeed import clock
from lakefeed.cassandra.events.changes import SOURCE
from lakefeed.cli.common import AsJson, Tables, exit_for, note, print_json, print_table, read_config
from lakefeed.cli.progress import RowProgress
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, UsageError, explained
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.snapshot.shard_scan import ScanOptions
from lakefeed.table.completeness.readiness import has_history

_log = logging.getLogger(__name__)


def poll(table: Tables = None, as_json: AsJson = False) -> None:
    """Read what has changed in the Cassandra tables that have no change stream."""
    from lakefeed.cassandra.poll import poll_table

    config = read_config()
    tables = [chosen for chosen in config.select(table) if chosen.cassandra.poll or table]
    if not tables or not all(chosen.cassandra.poll for chosen in tables):
        raise UsageError("Only tables with `cassandra.poll` are polled.", "Add `cassandra: {poll: true}` to the table.")
    store, results, errors = Store(config.lake), [], []
    for chosen in tables:
        try:
            results.append(poll_table(config, store, chosen))
        except Exception as error:
            errors.append(_reported(chosen, error))
    if as_json:
        print_json(results)
    else:
        print_table(("table", "rows", "changed", "deleted"), ((r.table, r.rows, r.changed, r.deleted) for r in results))
    exit_for(errors)


def snapshot_cells(
    config: Config, tables: list[Table], shard: str | None, missing: bool, options: ScanOptions
) -> list[LakefeedError]:
    from lakefeed.cassandra.snapshot import scan_table

    store, errors = Store(config.lake), []
    for table in tables:
        try:
            if shard is not None or not table.source:
                raise UsageError(
                    f"{table.name} has no {'shards' if table.source else '`source`'}.",
                    "Leave --shard out." if table.source else "Add one, or load an export with --from.",
                )
            if missing and has_history(table, RawTable(store, table.name).state, clock.now_ms() + 1):
                print(f"{table.name} has its history.")
                continue
            with RowProgress() as bar:
                rows, earlier = scan_table(config, table, options, partial(bar.show, table.name))
            resumed = f", {earlier:,} of them read by an earlier run" if earlier else ""
            print(f"{table.name}: loaded {rows:,} rows{resumed}. The next merge publishes them.")
            dead = (file for file in RawTable(store, table.name).state.dead if SOURCE in file.offsets)
            if count := sum(sum(file.causes.values()) for file in dead):
                note(f"{table.name}: {count:,} of them went to dead letters; see `lakefeed dlq list`.")
        except Exception as error:
            errors.append(_reported(table, error))
    return errors


def _reported(table: Table, error: Exception) -> LakefeedError:
    _log.debug("failed", exc_info=True)
    note(f"error: {table.name}: {(failure := explained(error))}")
    return failure
