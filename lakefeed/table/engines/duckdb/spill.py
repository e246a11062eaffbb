"""Splits a query's rows into shares that each fit in memory. DuckDB's own sort runs out of it on wide rows."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

import duckdb
import numpy as np
import pyarrow as pa

from lakefeed.lake.row_groups import gathered

_BATCH_ROWS = 2048
_SHARE_OF_MEMORY = 8  # for the rows that wait to be split
_MOST_HELD = 64 << 20


def memory_of(connection: duckdb.DuckDBPyConnection) -> int:
    return int(connection.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0])


def spill_folder(connection: duckdb.DuckDBPyConnection) -> str:
    return str(connection.execute("SELECT current_setting('temp_directory')").fetchall()[0][0])


class Shares:
    """The rows in a temporary file, by the number that the expression `share` gives each."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, rows: str, share: str) -> None:
        spill = spill_folder(connection)
        held_bytes = min(memory_of(connection) // _SHARE_OF_MEMORY, _MOST_HELD)
        query = f"SELECT *, CAST({share} AS BIGINT) AS _share FROM ({rows})"
        reader = connection.sql(query).to_arrow_reader(_BATCH_ROWS)
        self.places: dict[int, list[int]] = defaultdict(list)  # of each share's batches in the file
        self._file, self._lock = tempfile.TemporaryFile(dir=spill), threading.Lock()  # noqa: SIM115
        with pa.ipc.new_file(self._file, reader.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for place, (number, batch) in enumerate(_split(reader, held_bytes)):
                writer.write_batch(batch)
                self.places[number].append(place)
        self._stored = pa.ipc.open_file(self._file)

    def get(self, number: int) -> pa.Table:
        with self._lock:
            batches = [self._stored.get_batch(place) for place in self.places.get(number, ())]
        return pa.Table.from_batches(batches, self._stored.schema)

    def close(self) -> None:
        self._file.close()


def shares(connection: duckdb.DuckDBPyConnection, rows: str, key: list[str], count: int) -> Iterator[str]:
    """Yields one relation after another, each with all the rows of its keys and good until the next is asked for."""
    if count == 1:
        yield f"({rows})"
        return
    with closing(Shares(connection, rows, f"hash({', '.join(key)}) % {count}")) as stored:
        for number in sorted(stored.places):
            connection.register("_share", stored.get(number))
            yield "_share"
            connection.unregister("_share")


def _split(reader: pa.RecordBatchReader, held_bytes: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    for table in gathered((pa.Table.from_batches([batch]) for batch in filter(len, reader)), held_bytes):
        numbers = table["_share"].to_numpy()
        by_share = np.argsort(numbers, kind="stable")
        groups = np.split(by_share, np.flatnonzero(np.diff(numbers[by_share])) + 1)
        whole = table.combine_chunks()
        for rows in groups:
            for batch in (whole.take(rows) if len(groups) > 1 else whole).to_batches():
                yield int(numbers[rows[0]]), batch
