"""Reads all of a shard by one statement."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from lakefeed.config import Config, Table
from lakefeed.connectors import Source
from lakefeed.lake.loads import Load
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.row_groups import group_by_size
from lakefeed.rate_limit import RateLimiter
from lakefeed.relational.scan import KeyChunk, KeyRangeReader, KeyScanStart
from lakefeed.table.access.progress import require_not_stopped
from lakefeed.table.access.scan import ScanOptions
from lakefeed.table.source_shards import place_at

_FILE_BYTES = 32 << 20
_PACED_SHARE = 0.25  # of the statement's timeout


def read_paced(source: Source, limiter: RateLimiter, go_on: Callable[[], object]) -> Iterator[pa.RecordBatch]:
    """Reads the rows of an exact read, and closes the source. `go_on` is called between waits, and may raise.

    An open transaction is a load on the server too. So a slow read hurries to its end, and pays for that afterwards.
    """

    def pay(rows: int) -> int:
        limiter.pay(part := limiter.chunk_rows(rows))
        go_on()
        return rows - part

    hurry_at, unpaid = time.monotonic() + _PACED_SHARE * source.address.query_timeout, 0
    with closing(source):
        for batch in source.read():
            yield batch
            unpaid += len(batch)
            go_on()
            while unpaid and time.monotonic() < hurry_at:
                unpaid = pay(unpaid)
    while unpaid:
        unpaid = pay(unpaid)


def stage(load: Load, rows: Iterator[pa.RecordBatch]) -> list[RawFile]:
    groups = group_by_size(rows, lambda batch: batch.nbytes, _FILE_BYTES)
    return [file for batches in groups for file in load.write(pa.Table.from_batches(batches))]


class ExactReader(KeyRangeReader):
    """The shard is one chunk. Its transaction is lost with its connection, so it is neither resumed nor retried."""

    def __init__(self, config: Config, table: Table, shard: str, source: Source, options: ScanOptions) -> None:
        super().__init__(config, table, shard, source, options)
        self.keeps_savepoints, self._first_thread = False, threading.Lock()

    def begin(self, raw: RawTable) -> KeyScanStart:
        position = self.source.begin_exact_read(self._options.wait)
        place = place_at(raw, self.shard, "scan", position)
        return KeyScanStart(place=place, position=position, definition=self.source.definition(fresh=True))

    def read(self, limiter: RateLimiter) -> Generator[KeyChunk, None, None]:
        if not self._first_thread.acquire(blocking=False):
            return
        read = read_paced(self.source, limiter, lambda: require_not_stopped(self.stop, self._table.name))
        yield KeyChunk(0, None, None, stage(self._load, read))

    def check_before_commit(self, files: Sequence[RawFile]) -> None:
        """One statement has seen one definition, and rows may repeat."""
