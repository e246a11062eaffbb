"""Splits a query's rows into shares that each fit in memory. DuckDB's own sort runs out of it on wide rows."""

import tempfile
from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa

_BATCH_ROWS = 2048
_SHARE_OF_MEMORY = 8  # for the rows that wait to be split


def memory_of(connection: duckdb.DuckDBPyConnection) -> int:
    return int(connection.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0])


def shares(connection: duckdb.DuckDBPyConnection, rows: str, key: list[str], count: int) -> Iterator[str]:
    """Yields one relation after another, each with all the rows of its keys and good until the next is asked for."""
    if count == 1:
        yield f"({rows})"
        return
    spill = connection.execute("SELECT current_setting('temp_directory')").fetchall()[0][0]
    held_bytes = memory_of(connection) // _SHARE_OF_MEMORY
    query = f"SELECT *, CAST(hash({', '.join(key)}) % {count} AS BIGINT) AS _share FROM ({rows})"
    reader = connection.sql(query).to_arrow_reader(_BATCH_ROWS)
    places: list[list[int]] = [[] for _ in range(count)]  # of each share's batches in the file
    with tempfile.TemporaryFile(dir=spill) as file:
        with pa.ipc.new_file(file, reader.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for place, (share, batch) in enumerate(_split(reader, held_bytes)):
                writer.write_batch(batch)
                places[share].append(place)
        stored = pa.ipc.open_file(file)
        for own in filter(None, places):
            connection.register("_share", pa.Table.from_batches([stored.get_batch(place) for place in own]))
            yield "_share"
            connection.unregister("_share")


def _split(reader: pa.RecordBatchReader, held_bytes: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    for table in _gathered(reader, held_bytes):
        numbers = table["_share"].to_numpy()
        by_share = np.argsort(numbers, kind="stable")
        for rows in np.split(by_share, np.flatnonzero(np.diff(numbers[by_share])) + 1):
            for batch in table.take(rows).to_batches():
                yield int(numbers[rows[0]]), batch


def _gathered(reader: pa.RecordBatchReader, held_bytes: int) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in filter(len, reader):
        held.append(batch)
        size += batch.nbytes
        if size >= held_bytes:
            table, held, size = pa.Table.from_batches(held).combine_chunks(), [], 0
            yield table
    if held:
        yield pa.Table.from_batches(held).combine_chunks()
