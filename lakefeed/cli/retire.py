"""`retire`."""

from contextlib import suppress
from typing import Annotated

import typer

from lakefeed import clock
from lakefeed.cli.common import DryRun, Tables, Yes, confirm, read_config
from lakefeed.cli.reset import Name, one_table
from lakefeed.config import Config, Table
from lakefeed.errors import TableStopped, UsageError
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.store import Store
from lakefeed.maintain import retire as lake
from lakefeed.table.completeness.shard_changes import successors
from lakefeed.table.current_table import CurrentTable, explaining, open_duckdb
from lakefeed.table.doubts.copied_shards import ShardPair, compare_shards


def retire(
    shard: Annotated[list[str], typer.Option(metavar="NAME", help="A shard, or a topic for all in it; repeatable.")],
    name: Name = None,
    table: Tables = None,
    keep_rows: Annotated[bool, typer.Option("--keep-rows", help="Its rows stay as they are.")] = False,
    remove_rows: Annotated[bool, typer.Option("--remove-rows", help="Its rows leave the table.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Stop waiting for a shard whose topic or source table is gone, or that another shard has replaced."""
    config = read_config()
    chosen = config.table(one_table(name, table))
    raw = RawTable(Store(config.lake), chosen.name)
    names = list(dict.fromkeys(own for given in shard for own in lake.shards_named(raw, given)))
    if keep_rows == remove_rows:
        raise UsageError(f"Say what becomes of the rows of {', '.join(names)}.", "Give --keep-rows or --remove-rows.")
    if remove_rows and chosen.is_wide_column:
        raise UsageError(f"{chosen.name} is a Cassandra table, which has one shard.", "Use `lakefeed reset` or `drop`.")
    counts, copies = _survey(config, raw.store, chosen)
    from_ms = _replaced_ms(chosen, raw.state, names, copies) if remove_rows else None
    fate = f"leave the table as of {clock.iso(from_ms)}" if from_ms else "stay as they are, and are not updated"
    for own in names:
        print(f"{chosen.name}: the {f'{counts.get(own, 0):,} ' if counts is not None else ''}rows of {own} {fate}.")
    if counts is not None:
        print(f"Its other shards have {sum(count for own, count in counts.items() if own not in names):,} rows.")
    if not dry_run:
        confirm(f"Retire {', '.join(names)}?", yes)
        lake.retire(raw, names, from_ms)
        print("Retired. The next merge publishes the result.")


def _replaced_ms(table: Table, state: RawState, names: list[str], copies: list[ShardPair]) -> int:
    """When other shards took over, so that no day which is merged later has the rows twice. Else it is now."""
    times = [
        state.shards[pair.stale if pair.is_parent else pair.current].first_ms for pair in copies if pair.stale in names
    ]
    for shard in (state.shards[name] for name in names if name in state.shards):
        if state.is_left_out(table, shard):
            times += [state.shards[new].first_ms for new in successors(table, state, shard)]
    return min([clock.now_ms(), *filter(None, times)])


def _survey(config: Config, store: Store, table: Table) -> tuple[dict[str, int] | None, list[ShardPair]]:
    """The rows of each shard, and the shards that are copies. The table may be unreadable until a shard has gone."""
    with suppress(TableStopped), open_duckdb(config, store) as connection, explaining(table.name):
        live = CurrentTable(store, table, connection, forgiving=True)
        if live.plan and not live.cells:
            copies = compare_shards(table, live.raw, live.plan, connection).copies
            live.plan = live.plan.keys_only()
            return dict(connection.sql(f"SELECT _shard, count(*) FROM ({live.rows()}) GROUP BY ALL").fetchall()), copies
    return None, []
