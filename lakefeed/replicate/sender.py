"""Sends work to a store a chunk at a time, and keeps the ledger right around each chunk."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from lakefeed.replicate.desired_rows import DesiredRows
from lakefeed.replicate.diff import SHARED_KEY, TargetDiff, window
from lakefeed.replicate.ledger import Ledger, entries
from lakefeed.replicate.pace import Pace, Stopped
from lakefeed.replicate.targets.base import CLOCK_STEP, Target, TargetRow

_FIRST_CHUNK = 500
_CHUNK_SECONDS = 2  # about what a kill repeats, and what a stop waits for
_HOUR_MS = 3_600_000


class Sender:
    def __init__(
        self, store: Target, wanted: DesiredRows, ledger: Ledger, pace: Pace, report: Callable[[], None]
    ) -> None:
        self._store, self._wanted, self._ledger, self._pace, self._report = store, wanted, ledger, pace, report
        self._progress, self._target = ledger.progress, wanted.target
        self._size = pace.portion(_FIRST_CHUNK)
        self._most = int(pace.rate * _CHUNK_SECONDS) if pace.rate else sys.maxsize

    def send(self, work: TargetDiff) -> None:
        """Deletes go first, since a row may take the key that another had."""
        for batches, send in ((work.removals(), self._remove), (work.strays(), self._clear), (work.puts(), self._put)):
            for chunk in self._chunks(batches):
                send(chunk)
                self._progress.pending -= len(chunk)
                self._report()

    def _chunks(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            while len(batch):
                if self._pace.stop.is_set():
                    raise Stopped
                self._pace.require_lease()
                chunk, batch, began = batch.slice(0, self._size), batch.slice(self._size), time.monotonic()
                yield chunk
                fitting = int(len(chunk) * _CHUNK_SECONDS / max(time.monotonic() - began, 0.001))
                self._size = max(self._pace.portion(_FIRST_CHUNK), min(fitting, self._size * 8, self._most))

    @cached_property
    def _has_tombstones(self) -> bool:
        """Whether a repair's delete could hide a row that has its source's times. First asked after the deletes."""
        return bool(self._target.cql and self._wanted.live.cells) and self._ledger.has_extras()

    def _put(self, chunk: pa.RecordBatch) -> None:
        clock, overwrite = self._tick(), self._target.overwrite
        rows, had = self._store.encode(self._wanted.values_of(chunk)), chunk["key"].to_pylist()
        known = (chunk[name].to_pylist() for name in ("shared", "kept", "damaged", "memo"))
        empty = self._progress.created or not overwrite
        for row, key, shared, kept, damaged, memo in zip(rows, had, *known, strict=True):
            row.fresh, row.damaged, row.memo = empty and not (key or kept or damaged), bool(damaged), memo
            row.kept = bool(kept) and not overwrite
            row.error = None if row.kept else SHARED_KEY if shared else row.error
        if not overwrite:
            unseen = [row for row in rows if row.fresh and not row.error]
            for row, held in zip(unseen, self._store.holds(unseen), strict=True):
                row.kept = held
        sent = [row for row in rows if not (row.error or row.kept)]
        if self._has_tombstones:
            cleared = self._ledger.extra_memos([row.key for row in sent])
            for row in sent:
                row.cleared = cleared.get(row.key)
        self._store.remember(sent, clock)

        def outcome() -> pa.Table:
            keys = [key if row.error or row.kept else row.key for row, key in zip(rows, had, strict=True)]
            own = {"key": keys, "kept": [row.kept for row in rows], "digest": chunk["digest"]}
            return _entries(chunk, rows, **own)

        intended = outcome()
        # Until the write is acknowledged, a damaged row stays so.
        self._intend(
            chunk, intended.drop_columns("damaged").append_column("damaged", [chunk["damaged"].fill_null(False)])
        )
        self._store.put(sent, clock)
        written = sum(not (row.error or row.kept) for row in sent)
        as_intended = written == len(sent) and not chunk["damaged"].true_count
        self._ledger.settle(intended.slice(0, 0) if as_intended else outcome())
        self._progress.written += written
        self._progress.dead_letters += sum(bool(row.error) for row in sent)

    def _remove(self, chunk: pa.RecordBatch) -> None:
        known = zip(*(chunk[name].to_pylist() for name in ("key", "send", "memo")), strict=True)
        self._delete(chunk, [TargetRow(key if send else None, memo=memo) for key, send, memo in known])

    def _clear(self, chunk: pa.RecordBatch) -> None:
        self._delete(chunk, [TargetRow(row.key) for row in self._store.keys(self._wanted.values_of(chunk))])

    def _delete(self, chunk: pa.RecordBatch, rows: list[TargetRow]) -> None:
        clock, sent = self._tick(), [row for row in rows if row.key]
        self._store.remember(sent, clock)
        self._intend(chunk, _entries(chunk, rows, key=[row.key for row in rows]))
        self._store.delete(sent, clock)
        self._ledger.settle(_entries(chunk, rows, key=[row.key if row.error else None for row in rows]))
        refused = sum(bool(row.error) for row in sent)
        self._progress.deleted += len(sent) - refused
        self._progress.dead_letters += refused

    def _intend(self, chunk: pa.RecordBatch, intended: pa.Table) -> None:
        resolved = len(chunk) - chunk["error"].null_count if "error" in chunk.schema.names else 0
        self._ledger.intend(intended, len(intended) - intended["error"].null_count - resolved)

    def _tick(self) -> int:
        """Later than all before it, whatever the machine's clock does, and before another writer's turn begins."""
        latest = (window(self._target)[1] - _HOUR_MS) * 1000
        self._progress.clock = max(min(time.time_ns() // 1000, latest), self._progress.clock + CLOCK_STEP)
        return self._progress.clock


def _entries(chunk: pa.RecordBatch, rows: Sequence[TargetRow], **columns: object) -> pa.Table:
    own = {"error": [row.error for row in rows], "memo": [row.memo for row in rows]}
    return entries(len(rows), {"slot": chunk["slot"], "id": chunk["id"], **own, **columns})
