"""`retire`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import TableStopped, UsageError
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.store import Store
from lakefeed.maintain import retire as retirement
from lakefeed.table.completeness.shard_changes import successors
from lakefeed.table.doubts.copied_shards import ShardPair, compare_shards
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table_models import model_of


@dataclass
class RetireReport:
    table: str
    shards: list[str]  # that are retired
    removed_from_ms: int | None  # the source time as of which their rows leave the table; None if the rows stay
    rows_by_shard: dict[str, int] | None  # of all the table's shards; None if they cannot be counted
    done: bool = False


def retire(
    config: Config,
    table: Table,
    names: list[str],
    *,
    keep_rows: bool,
    remove_rows: bool,
    dry_run: bool,
    consent: Callable[[RetireReport], None],
) -> RetireReport:
    if not names:
        raise UsageError("No shard is named.", "Give `shard` a shard's name, or a topic for all in it.")
    raw = RawTable(Store(config.lake), table.name)
    shards = list(dict.fromkeys(shard for name in names for shard in retirement.shards_named(raw, name)))
    if keep_rows == remove_rows:
        raise UsageError(f"Say what becomes of the rows of {', '.join(shards)}.", "Give --keep-rows or --remove-rows.")
    model = model_of(table)
    if remove_rows and not model.has_shards:
        raise UsageError(
            f"{table.name} is {model.description}, which has one shard.", "Use `lakefeed reset` or `drop`."
        )
    rows_by_shard, copies = _inspect_shards(config, raw.store, table)
    removed_from_ms = _replaced_ms(table, raw.state, shards, copies) if remove_rows else None
    report = RetireReport(table.name, shards, removed_from_ms, rows_by_shard)
    if not dry_run:
        consent(report)
        retirement.retire(raw, shards, removed_from_ms)
        report.done = True
    return report


def _replaced_ms(table: Table, state: RawState, names: list[str], copies: list[ShardPair]) -> int:
    """When other shards took over from these, or now if none did. No day that is merged later has the rows twice."""
    times = [
        state.shards[pair.stale if pair.is_parent else pair.current].first_ms for pair in copies if pair.stale in names
    ]
    for shard in (state.shards[name] for name in names if name in state.shards):
        if state.is_left_out(table, shard):
            times += [state.shards[successor].first_ms for successor in successors(table, state, shard)]
    return min([clock.now_ms(), *filter(None, times)])


def _inspect_shards(config: Config, store: Store, table: Table) -> tuple[dict[str, int] | None, list[ShardPair]]:
    """The rows of each shard, and the shards that are copies. The table may be unreadable until a shard has gone."""
    model = model_of(table)
    with suppress(TableStopped), open_duckdb(config, store) as connection, explaining_bad_values(table.name):
        live = model.current(store, table, connection, forgiving=True)
        if live and model.has_shards:
            copies = compare_shards(table, live.raw, live.plan, connection).copies
            counts = connection.sql(f"SELECT _shard, count(*) FROM ({live.keys_only().rows()}) GROUP BY ALL")
            return dict(counts.fetchall()), copies
    return None, []
