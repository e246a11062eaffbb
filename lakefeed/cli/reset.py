"""`reset` and `drop`."""

from contextlib import suppress
from typing import Annotated

import typer
from pydantic import ValidationError

from lakefeed.catalogs.hive.sync import drop_entries, drop_history_entry
from lakefeed.cli.common import DryRun, Tables, Yes, confirm, read_config
from lakefeed.config import Config, Table
from lakefeed.errors import UsageError
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.lake.written_under import commit_config
from lakefeed.maintain import reset as lake

Name = Annotated[str | None, typer.Argument(metavar="TABLE", show_default=False)]


def reset(name: Name = None, table: Tables = None, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Empty a table's raw data and read it again from Kafka. The next merge rebuilds the merged table."""
    config = read_config()
    store, chosen = Store(config.lake), config.table(one_table(name, table)).name
    raw = RawTable(store, chosen)
    print(
        f"{chosen}: {sum(file.rows for file in raw.files()):,} raw rows, {raw.state.dead_letters:,} dead letters, the "
        "offsets and any loaded snapshot go. What Kafka no longer holds must be loaded again."
    )
    kept_history = bool(raw.state.written_under and raw.state.written_under.history)
    if kept_history or config.table(chosen).mode == "history":
        print(f"{chosen} keeps history: the changes that Kafka no longer holds are lost for good.")
    if not dry_run:
        confirm(f"Reset {chosen}?", yes)
        if kept_history and config.table(chosen).mode != "history":  # No merge would renew the type 2 table.
            _drop_history(config, store, config.table(chosen))
        lake.reset(store, chosen)
        print(f"{chosen} was reset.")


def drop(
    name: Name = None,
    table: Tables = None,
    history: Annotated[bool, typer.Option("--history", help="Only its history; the present rows stay.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove a table from the lake: raw, merged and all that belongs to them."""
    config = read_config()
    store = Store(config.lake)
    if history:
        return _give_up_history(config, store, config.table(one_table(name, table)), dry_run, yes)
    chosen = _stored_table(config, store, one_table(name, table))
    files, size = lake.stored_files(store, chosen.name)
    print(f"{chosen.name}: {files:,} files with {size:,} bytes go.")
    if not dry_run:
        confirm(f"Drop {chosen.name}?", yes)
        gone = drop_entries(config, store, chosen)  # first, so that no entry names files that are deleted
        lake.drop(store, chosen.name)
        gone += drop_entries(config, store, chosen)  # a running consumer may have registered them again
        if gone:
            print(f"Removed from the metastore: {', '.join(dict.fromkeys(gone))}.")
        print(f"{chosen.name} was dropped." + " Remove it from the config too." * (chosen.name in config.tables))
    return None


def _give_up_history(config: Config, store: Store, table: Table, dry_run: bool, yes: bool) -> None:
    if table.mode == "history":
        raise UsageError(f"{table.name} has `mode: history`.", "Remove that setting and restart ingest first.")
    raw = RawTable(store, table.name)
    print(
        f"{table.name}: its type 2 table goes. Of its {sum(file.rows for file in raw.files()):,} raw rows, compaction "
        "will remove those that are replaced or past `retain`. The present rows stay."
    )
    if not dry_run:
        confirm(f"Drop the history of {table.name}?", yes)
        _drop_history(config, store, table)
        print(f"The history of {table.name} was dropped.")


def _drop_history(config: Config, store: Store, table: Table) -> None:
    commit_config(config, table, RawTable(store, table.name))  # so that a format 1 table is not judged again later
    drop_history_entry(config, store, table)
    lake.drop_history(store, table.name)


def one_table(name: str | None, tables: list[str] | None) -> str:
    names = {*(tables or ()), *filter(None, [name])}
    if len(names) != 1:
        raise UsageError("This command works on one table.", "Name it.")
    return names.pop()


def _stored_table(config: Config, store: Store, name: str) -> Table:
    """A table may have left the config before it is dropped."""
    if name not in config.tables:
        with suppress(ValidationError):
            table = Table(name=name)
            if lake.stored_files(store, name)[0]:
                return table
    return config.table(name)
