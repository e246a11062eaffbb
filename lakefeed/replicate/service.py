"""The replicators of a process. They share one DuckDB, and so one memory limit."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lakefeed.config import Config, Table
from lakefeed.errors import UsageError
from lakefeed.lake.store import Store
from lakefeed.replicate.replicator import Replicator
from lakefeed.replicate.sender import Chunking
from lakefeed.table.duckdb_session import open_duckdb
from lakefeed.transforms.select import add_hashes

_TICK_SECONDS = 0.2


@contextmanager
def replicators(
    config: Config, tables: Sequence[Table], stop: threading.Event, chunking: Chunking | None = None
) -> Iterator[list[Replicator]]:
    """One for each target of the tables."""
    for table in tables:
        labels = [target.label for target in table.targets]
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise UsageError(f"Two targets of {table.name} are called {twice}.", "Give each a `name`.")
    targets = [(table, target) for table in tables for target in table.targets]
    if not targets:
        raise UsageError("No table that was chosen has `targets`.", "Add one; docs/replicate.md shows how.")
    lake = Store(config.lake)
    with open_duckdb(config, lake) as db:
        for _, target in targets:
            add_hashes(db, target.transform)
        # Each gets a DuckDB database of its own, since their scratch tables have the same names.
        cursors = [db.cursor().execute(f"ATTACH ':memory:' AS own{at}; USE own{at}") for at in range(len(targets))]
        yield [
            Replicator(lake, table, target, db=cursor, stop=stop, chunking=chunking or Chunking())
            for (table, target), cursor in zip(targets, cursors, strict=True)
        ]


def run_all(chosen: Sequence[Replicator], work: Callable[[Replicator], None], tick: Callable[[], None]) -> None:
    """Runs `work` for each in a thread, so that a slow target holds up no other. Calls `tick` until all are done."""
    threads = [threading.Thread(target=work, args=(replicator,), daemon=True) for replicator in chosen]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            thread.join(_TICK_SECONDS)
            tick()
