"""Mends chosen rows without comparing the rest of the table."""

import threading

from lakefeed.config import Config, Table
from lakefeed.lake.store import Store
from lakefeed.rate_limit import RateLimiter
from lakefeed.remedies import ReadRows, ReadRowsInDoubt
from lakefeed.table.access.base import RowsRead
from lakefeed.table.access.comparison import VerifyContext, VerifyOptions
from lakefeed.table.access.progress import require_not_stopped
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table_models import model_of


def read_rows(
    config: Config,
    table: Table,
    wanted: ReadRows | ReadRowsInDoubt,
    options: VerifyOptions | None = None,
    *,
    limiter: RateLimiter | None = None,
    stop: threading.Event | None = None,
) -> RowsRead:
    """Reads the rows from the source, and commits them as a repair does. Pass what `with_withheld_columns` gave.

    Where single rows cannot settle the matter, it raises `TableStopped` with a wider remedy.
    """
    options, store = options or VerifyOptions(), Store(config.lake)
    with open_duckdb(config, store) as db, explaining_bad_values(table.name):
        context = VerifyContext(
            db=db,
            options=options,
            limiter=limiter or RateLimiter(options.rate),
            progress=lambda *_: require_not_stopped(stop, table.name),
        )
        return model_of(table).source_access(config, store, table).read_rows(context, wanted)
