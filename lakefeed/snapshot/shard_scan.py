"""The scan of one shard: chunks of its key, read by any number of threads and committed at once."""

import hashlib
import logging
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import pyarrow as pa
from msgspec import Struct

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.connectors import Key, KeyRange, Source, SourcePosition
from lakefeed.connectors.source import not_unique
from lakefeed.errors import LakefeedError, explained
from lakefeed.lake.loads import Load, LoadPlace
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.lake.store import Store
from lakefeed.model.types import Definition
from lakefeed.rate_limit import RateLimiter
from lakefeed.retry import retried
from lakefeed.table.source_shards import place_at
from lakefeed.transforms.mask import Mask

_log = logging.getLogger(__name__)
_CHUNK_BYTES, _FILE_BYTES = 256 << 20, 32 << 20
_SQL_MEMORY = 256 << 20
_DAY_MS = 86_400_000


class ScanOptions(Struct, frozen=True):
    connections: int = 4  # to each server
    rate: int = 200_000  # rows a second from each server; 0 for no limit
    chunk_rows: int = 200_000
    wait: float = 300  # seconds, for open transactions
    restart: bool = False


class _Begun(Struct):
    place: LoadPlace
    position: SourcePosition
    definition: Definition
    committed_rows: int | None = None  # kept until the table's other shards are done


class _Chunk(Struct):
    number: int
    after: Key | None
    upto: Key | None
    files: list[RawFile] = []

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)


class ShardScan:
    """Every reader calls `work`. The last one to finish commits."""

    def __init__(self, config: Config, store: Store, table: Table, shard: str, source: Source, options: ScanOptions):
        self.table, self.shard, self.source = table, shard, source
        self.rows = self.resumed_rows = 0
        self.error: LakefeedError | None = None
        self.finished = False
        self._config, self._store, self._options = config, store, options
        self._note = f"state/{table.name}/scans/{hashlib.sha256(shard.encode()).hexdigest()[:16]}.json"
        self._lock = threading.Lock()
        self._load: Load | None = None
        self._done: list[_Chunk] = []
        self._ahead: list[_Chunk] = []  # read before a kill, and not yet reached
        self._last: _Chunk | None = None  # handed out
        self._readers = 0
        self._keeps_notes = False
        with closing(source):
            self.expected_rows, size = source.size()
        self._chunk_rows = max(1, min(options.chunk_rows, _CHUNK_BYTES * max(self.expected_rows, 1000) // (size + 1)))

    def work(self, throttle: RateLimiter, stop: threading.Event) -> None:
        try:
            with self._lock:
                if self.finished or self.error or stop.is_set():
                    return
                if not self._load:
                    with closing(self.source):
                        self._begin()
                self._readers += 1
            with closing(self.source.copy()) as reader:
                while not (self.finished or self.error or stop.is_set()) and self._read_next(reader, throttle, stop):
                    pass
                with self._lock:
                    self._readers -= 1
                    if not (self._readers or self.finished or self.error or stop.is_set()):
                        self._commit(reader)
        except Exception as error:
            _log.debug("scan failed", exc_info=True)
            self.error = self.error or explained(error)

    def forget(self) -> None:
        """Once the whole table is loaded, there is nothing to resume."""
        self._store.delete([self._note])

    def _begin(self) -> None:
        raw = self._raw = RawTable(self._store, self.table.name)
        # A chunk's note holds values of the key, in the clear.
        self._keeps_notes = not any(map(Mask(self.table).how, self.source.seek_key()))
        earlier = self._store.read_document(self._note, _Begun)
        if earlier and self._can_resume(earlier):
            self._begun = earlier
            if earlier.committed_rows is not None:
                self.rows = self.resumed_rows = earlier.committed_rows
                self.finished = True
                return
        else:
            if earlier:
                self._store.delete_folder(self._folder(earlier.place))
            position = self.source.position(self._options.wait)
            place = place_at(raw, self.shard, "scan", position)
            self._begun = _Begun(place, position, self.source.definition(fresh=True))
        self._load = Load(self._config, self.table, raw, self._begun.place, self._begun.definition)
        self._store.write_document(self._note, self._begun)
        paths = [
            entry.path for entry in self._store.list(f"{self._load.folder}/chunks") if entry.path.endswith(".json")
        ]
        self._ahead = [chunk for path in reversed(paths) if (chunk := self._store.read_document(path, _Chunk))]
        self.rows = self.resumed_rows = sum(chunk.rows for chunk in self._ahead)

    def _can_resume(self, earlier: _Begun) -> bool:
        place, state = earlier.place, self._raw.state
        if self._options.restart or place.generation != state.generation or _overtaken(place, state):
            return False
        if any(gap.resume_ms > place.taken_ms for gap in state.open_gaps()):
            return False
        if earlier.committed_rows is not None:
            return clock.now_ms() - place.taken_ms < _DAY_MS
        staged = self._keeps_notes and self._store.read(f"{self._folder(place)}/place.json") is not None
        return staged and earlier.definition == self.source.definition() and self.source.resume(earlier.position)

    def _read_next(self, reader: Source, throttle: RateLimiter, stop: threading.Event) -> bool:
        assert self._load
        rows = throttle.chunk_rows(self._chunk_rows)
        with self._lock:
            chunk = self._next_chunk(reader, rows, stop)
        if chunk is None:
            return False
        # A chunk with an end is full, and is paid for first so that readers do not start in a burst.
        prepaid = rows if chunk.upto else 0
        throttle.pay(prepaid, stop)
        chunk.files = retried(lambda: self._stage(reader, chunk, prepaid, throttle, stop), stop)
        if not stop.is_set():
            if self._keeps_notes:
                self._store.write_document(f"{self._load.folder}/chunks/{chunk.number:09}.json", chunk)
            with self._lock:
                self._done.append(chunk)
                self.rows += chunk.rows
        return True

    def _next_chunk(self, reader: Source, rows: int, stop: threading.Event) -> _Chunk | None:
        while not (self._last and self._last.upto is None):
            number, after = (self._last.number + 1, self._last.upto) if self._last else (0, None)
            if self._ahead and self._ahead[-1].after == after:
                self._last = self._ahead.pop()
                self._done.append(self._last)
                continue
            if self._ahead:  # the hole that a kill left
                upto = self._ahead[-1].after
            else:
                span = KeyRange(reader.seek_key(), after)
                upto = retried(partial(reader.boundary, span, rows), stop)
            self._last = _Chunk(number, after, upto)
            return self._last
        return None

    def _stage(
        self, reader: Source, chunk: _Chunk, paid: int, throttle: RateLimiter, stop: threading.Event
    ) -> list[RawFile]:
        assert self._load
        files: list[RawFile] = []
        for rows in _gathered(reader.read(KeyRange(reader.seek_key(), chunk.after, chunk.upto))):
            if stop.is_set():
                break
            files += self._load.write(rows)
            throttle.pay(max(0, len(rows) - paid), stop)
            paid = max(0, paid - len(rows))
        return files

    def _commit(self, reader: Source) -> None:
        assert self._load
        self._raw.refresh()
        columns = {(column.name, column.type) for column in reader.definition(fresh=True).columns}
        if any((column.name, column.type) not in columns for column in self._begun.definition.columns):
            raise LakefeedError(f"{reader.name} was altered during the scan.", "Run the command again.")
        if _overtaken(self._begun.place, self._raw.state):
            raise LakefeedError(f"The lake has newer history of {self.shard} than this scan.", "Run the command again.")
        files = [file for chunk in self._done for file in chunk.files]
        if not reader.is_unique(self.table.primary_key or self._begun.definition.key) and self._repeats_keys(files):
            self._load.abandon()
            raise not_unique(self.table, reader.name)
        self._load.commit(files)
        self._begun.committed_rows = self.rows
        self._store.write_document(self._note, self._begun)
        self.finished, self._load, self._done = True, None, []

    def _repeats_keys(self, files: list[RawFile]) -> bool:
        with sql.connect(_SQL_MEMORY, 1, self._config.merge.temp_dir) as connection:
            query = f"SELECT 1 FROM {self._raw.scan(connection, files)} GROUP BY row_key HAVING count(*) > 1 LIMIT 1"
            return bool(connection.sql(query).fetchall())

    def _folder(self, place: LoadPlace) -> str:
        return f"state/{self.table.name}/loads/{place.id}"


def _overtaken(place: LoadPlace, state: RawState) -> bool:
    """Whether a later load has replaced the shard, or a delete that the rows need has expired from raw."""
    shard = state.shards.get(place.shard, Shard())
    return place.order < max([shard.forgotten, *(floor.order for floor in shard.floors if floor.loaded)])


def _gathered(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(part.nbytes for part in held) > _FILE_BYTES:
            yield pa.Table.from_batches(held)
            held = []
    if held:
        yield pa.Table.from_batches(held)
