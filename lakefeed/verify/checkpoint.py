"""How far the comparison of one shard has come, kept in the lake so that the next run can go on from there."""

import hashlib
import logging

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from lakefeed import clock
from lakefeed.connectors import Key
from lakefeed.errors import LakefeedError
from lakefeed.lake.raw import fresh_name
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)
_LONGEST_PAUSE_MS = 6 * 3_600_000


class Standing(Struct):
    basis: str  # a hash of the lake's generation, the source and the columns
    started_ms: int
    source_started_ms: int  # by the source's clock; 0 if a replica cannot tell its lag
    stamp: int  # of raw, when the lake's side of the suspects was read
    rows: int = 0
    after: Key | None = None  # the scan has come this far
    scanned: bool = False
    read_ms: int = 0  # the source's time after its side of the suspects was read
    rounds: int = 0
    saved_ms: int = 0
    files: list[str] = []  # what the scan has listed, and after it the suspects


class Checkpoint:
    def __init__(self, store: Store, table: str, shard: str, keep: bool) -> None:
        self._store, self._keep = store, keep
        self._folder = f"state/{table}/verify/{short_hash(shard)}"

    def resume(self, basis: str, state: RawState) -> Standing | None:
        try:
            found = self._store.read_document(f"{self._folder}/standing.json", Standing)
        except LakefeedError:  # damaged
            return None
        if not found or found.basis != basis or clock.now_ms() - found.saved_ms > _LONGEST_PAUSE_MS:
            return None
        stored = {entry.path for entry in self._store.list(self._folder)}
        lost_since = any(gap.noticed_ms > found.started_ms for gap in state.gaps)
        return found if stored.issuperset(found.files) and not lost_since else None

    def read(self, path: str) -> pa.Table:
        with self._store.open(path) as file:
            return pq.read_table(file)

    def save(self, standing: Standing, rows: pa.RecordBatchReader, instead: bool = False) -> None:
        """`rows` are added to those saved before, or take their place."""
        if not self._keep:
            return
        replaced, path = standing.files * instead, f"{self._folder}/{fresh_name()}.parquet"
        try:
            with self._store.create(path) as file, pq.ParquetWriter(file, rows.schema) as writer:
                for batch in rows:
                    writer.write_batch(batch)
            standing.files, standing.saved_ms = [path] if instead else [*standing.files, path], clock.now_ms()
            self._store.write_document(f"{self._folder}/standing.json", standing)
            self._store.delete(replaced)
        except OSError as error:  # Comparing needs no right to write.
            _log.warning("progress is not saved, so this run cannot be resumed: %s", error)
            self._keep = False

    def forget(self) -> None:
        if self._keep and self._store.list(self._folder):
            self._store.delete_folder(self._folder)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
