"""Reads a Cassandra table in ranges of the token ring. A scan can therefore resume with any number of threads."""

import threading
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from lakefeed import clock
from lakefeed.cassandra.access.load import FILE_BYTES, FILE_ROWS, ImageLoad, place_images
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.images import Image
from lakefeed.cassandra.source.cluster import CassandraCluster, parse_source
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.source.tokens import TokenRange, remaining
from lakefeed.cassandra.table.definition import describe
from lakefeed.lake import paths
from lakefeed.lake.dead_letters import SOURCE_TOPIC
from lakefeed.lake.loads import Load
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.rate_limit import RateLimiter
from lakefeed.table.access.base import TableSourceAccess
from lakefeed.table.access.scan import ScanOptions, ScanStart, ShardReader

_RANGES_PER_THREAD = 2


class TokenScanStart(ScanStart):
    definition: CqlTable


class StagedTokens(Struct):
    tokens: TokenRange
    rows: int  # read from the source; those that become dead letters are in no file
    files: list[RawFile]


class TokenRangeReader(ShardReader[TokenScanStart, StagedTokens]):
    """All threads share one session of the driver, and each has one request under way at a time."""

    start_type, savepoint_type = TokenScanStart, StagedTokens

    def __init__(self, access: TableSourceAccess, shard: str, options: ScanOptions) -> None:
        table = access.table
        hosts = parse_source(table.source[0], table.cassandra).hosts
        super().__init__(shard=shard, server=f"cassandra://{','.join(hosts)}", start_path=paths.token_scan(table.name))
        self._config, self._store, self._table, self._options = access.config, access.store, table, options
        self._cluster: CassandraCluster | None = None
        self._lock = threading.Lock()
        self._unread: list[TokenRange] = []
        self._staged_rows, self._staged_share = 0, 0.0

    def savepoints_folder(self, load_folder: str) -> str:
        return paths.load_token_ranges(load_folder)

    def savepoint_path(self, load_folder: str, savepoint: StagedTokens) -> str:
        return paths.load_token_range(load_folder, savepoint.tokens.after)

    def can_resume(self, start: TokenScanStart) -> bool:
        # The changes since the scan began must all still be in raw.
        is_recent = clock.now_ms() - start.place.taken_ms < clock.millis(self._table.retain)
        return is_recent and start.definition == self._definition

    def begin(self, raw: RawTable) -> TokenScanStart:
        return TokenScanStart(definition=self._definition, place=place_images(raw, self._table, "scan"))

    def open_load(self, raw: RawTable, start: TokenScanStart) -> Load:
        self._load = ImageLoad(self._config, self._table, raw, start.place, start.definition)
        return self._load

    def skip(self, savepoints: Sequence[StagedTokens]) -> None:
        staged = [savepoint.tokens for savepoint in savepoints]
        self._unread = remaining(staged, _RANGES_PER_THREAD * self._options.connections)
        for savepoint in savepoints:
            self._revise_estimate(savepoint)

    def read(self, limiter: RateLimiter) -> Generator[StagedTokens, None, None]:
        assert self._cluster
        reader = CassandraReader(self._cluster, self._definition, limiter)
        while not self.stop.is_set() and (tokens := self._next_range()):
            for savepoint in self._stage_range(reader, tokens):
                self._revise_estimate(savepoint)
                yield savepoint

    def final_notes(self, raw: RawTable) -> list[str]:
        count = sum(sum(file.causes.values()) for file in raw.state.dead if SOURCE_TOPIC in file.offsets)
        return [f"{count:,} of them went to dead letters; see `lakefeed dlq list`."] if count else []

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()

    @cached_property
    def _definition(self) -> CqlTable:
        """Connects, and asks the cluster."""
        self._cluster = CassandraCluster(self._table.source[0], self._table.cassandra, self.stop)
        self._cluster.require_token_ring()
        return describe(self._table, self._store, self._cluster)

    def _next_range(self) -> TokenRange | None:
        with self._lock:
            return self._unread.pop(0) if self._unread else None

    def _revise_estimate(self, savepoint: StagedTokens) -> None:
        """Tokens are hashes, so each share of the ring holds about that share of the rows."""
        with self._lock:
            self._staged_rows += savepoint.rows
            self._staged_share += savepoint.tokens.share
            self.expected_rows = int(self._staged_rows / self._staged_share)

    def _stage_range(self, reader: CassandraReader, tokens: TokenRange) -> Iterator[StagedTokens]:
        """Cuts the range into savepoints of a file each. Only the end of a partition can be the end of one."""
        file_rows = min(self._options.chunk_rows, FILE_ROWS)
        pending, last_token = _PendingRows(self._load, tokens.after, file_rows), tokens.after
        for page in reader.scan(tokens):
            for token, image in page:
                if token != last_token and pending.is_full:
                    yield pending.finish(upto=last_token)
                    pending = _PendingRows(self._load, last_token, file_rows)
                pending.add(image)
                last_token = token
            if self.stop.is_set():
                return
        yield pending.finish(upto=tokens.upto)


class _PendingRows:
    """The rows read since the last savepoint. Those of a large partition go into several files."""

    def __init__(self, load: ImageLoad, after: int, file_rows: int) -> None:
        self._load, self._after, self._file_rows = load, after, file_rows
        self._rows = 0
        self._files: list[RawFile] = []
        self._unwritten: list[Image] = []
        self._unwritten_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._rows >= self._file_rows or bool(self._files)

    def add(self, image: Image) -> None:
        self._rows += 1
        self._unwritten.append(image)
        self._unwritten_bytes += image.size
        if len(self._unwritten) > self._file_rows or self._unwritten_bytes > FILE_BYTES:
            self._write()

    def finish(self, upto: int) -> StagedTokens:
        self._write()
        return StagedTokens(TokenRange(self._after, upto), self._rows, self._files)

    def _write(self) -> None:
        self._files += self._load.write_images(self._unwritten)
        self._unwritten, self._unwritten_bytes = [], 0
