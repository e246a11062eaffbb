"""`query`."""

from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa

from lakefeed.api.report import explaining_errors
from lakefeed.config import Config
from lakefeed.lake.store import Store
from lakefeed.query.session import run_query
from lakefeed.table.duckdb_session import open_duckdb


def query(config: Config, sql: str, as_of_ms: int | None) -> pa.RecordBatchReader:
    """The stream owns its DuckDB connection, which closes when the stream ends or is dropped."""
    store = Store(config.lake)
    with ExitStack() as cleanup:
        connection = cleanup.enter_context(open_duckdb(config, store))
        reader = run_query(config, store, connection, sql, as_of_ms)
        return pa.RecordBatchReader.from_batches(reader.schema, _batches(reader, cleanup.pop_all()))


def _batches(reader: pa.RecordBatchReader, cleanup: ExitStack) -> Iterator[pa.RecordBatch]:
    with cleanup, explaining_errors():
        yield from reader
