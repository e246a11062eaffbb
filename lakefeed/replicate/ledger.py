"""What a target was given, key by key, as Parquet files in the lake.

The work to do is always the difference between the live table and the ledger. So backfill, resuming, truncates,
reloads and changed settings are one mechanism, and nothing but a row's present state is ever written.

The ledger is a list of files, its segments. Each entry is about one "slot": the place of one row in the target, named
by the values of the target's key. A slot's latest entry replaces its earlier ones.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from lakefeed import retry
from lakefeed.errors import Conflict, explained, is_failed_read
from lakefeed.lake import paths
from lakefeed.lake.raw import ROW_GROUP_ROWS
from lakefeed.replicate.progress import Segment, TargetFolder, TargetProgress

ENTRY = pa.schema(
    [
        ("slot", pa.string()),  # the values of the target's key
        ("id", pa.string()),  # the values of the source's key
        ("key", pa.string()),  # the store's own key; null unless it may hold something that lakefeed wrote
        ("digest", pa.uint64()),  # of the row; null if the row is to be written again
        ("error", pa.string()),  # makes it a dead letter
        ("kept", pa.bool_()),  # somebody else's row was left in place
        ("damaged", pa.bool_()),  # verify found it changed
        ("memo", pa.string()),  # see `Target.update_memos`
    ]
)
# The SQL for an entry that still counts, as that of a deleted row does not.
ACTIVE = "(key IS NOT NULL OR error IS NOT NULL OR kept)"
EXTRA = "extra "  # with the store's key, the slot of a row that only the target had
ERASED = "erased "  # with a hash of the slot, what is left of an erased row: the memo of its delete
MOST_SEGMENTS = 16

T = TypeVar("T")


def entries(count: int, columns: Mapping[str, Any]) -> pa.Table:
    """`count` entries. The columns that are not given are null, or false."""
    given = {"kept": [False] * count, "damaged": [False] * count, **columns}
    return pa.table({item.name: given.get(item.name, pa.nulls(count, item.type)) for item in ENTRY}, ENTRY)


class Ledger:
    def __init__(self, folder: TargetFolder, db: duckdb.DuckDBPyConnection, most_segments: int = MOST_SEGMENTS) -> None:
        self.folder, self.progress = folder, folder.read()
        self._db, self._lake, self._most_segments = db, folder.lake, most_segments

    def save(self) -> None:
        self.folder.save(self.progress)

    def history(self, segments: Sequence[Segment] | None = None) -> str:
        """SQL for every entry, superseded ones too, with `age`."""
        segments = self.progress.segments if segments is None else segments
        if not segments:
            self._db.register("no_entries", ENTRY.empty_table())
            return "(SELECT *, 0 AS age FROM no_entries)"
        doubtful = ", ".join(["-1", *(str(at) for at, segment in enumerate(segments) if segment.doubtful)])
        return f"""(SELECT * REPLACE (CASE WHEN file_index NOT IN ({doubtful}) THEN digest END AS digest),
            -CAST(file_index AS BIGINT) AS age FROM {self._lake.scan(map(self._path, segments))})"""

    def current(self, where: str = "true", segments: Sequence[Segment] | None = None) -> str:
        """SQL for the latest entry of each slot. `where` may depend on the slot alone."""
        return f"""(SELECT * EXCLUDE (age) FROM {self.history(segments)} WHERE {where}
            QUALIFY row_number() OVER (PARTITION BY slot ORDER BY age) = 1)"""

    def has_detached_memos(self) -> bool:
        """True if a repair or an erasure has deleted a row, and no row's own slot has the memo of that."""
        detached = f"starts_with(slot, '{EXTRA}') OR starts_with(slot, '{ERASED}')"
        return bool(self._query_history(f"SELECT 1 FROM {{}} WHERE {detached} LIMIT 1"))

    def memos(self, slots: Sequence[str]) -> list[str | None]:
        """The latest memo of each slot, also if it is from before an erasure."""
        query = "SELECT slot, arg_min(memo, age) FROM {} WHERE slot IN (SELECT unnest(?)) GROUP BY slot"
        erased = [self._erased(slot) for slot in slots]
        found = dict(self._query_history(query, [*slots, *erased])) if slots else {}
        return [found.get(slot) or found.get(hashed) for slot, hashed in zip(slots, erased, strict=True)]

    def erase(self, unwanted: str, memos: Mapping[str, str]) -> None:
        """Removes the entries that meet a condition from the files. Of `memos`, by slot, it keeps all but the slot."""
        query = f"SELECT DISTINCT -age FROM {self.history()} WHERE {unwanted}"
        if holding := [at for (at,) in self._db.sql(query).fetchall()]:
            segments = self.progress.segments
            for at in holding:
                kept = self._db.sql(
                    f"FROM {self._lake.scan([self._path(segments[at])])} WHERE ({unwanted}) IS NOT true"
                )
                written = self._write(pa.table(batch) for batch in kept.to_arrow_reader(ROW_GROUP_ROWS))
                segments[at] = Segment(written.name, written.rows, segments[at].doubtful)
            segments[:] = [segment for segment in segments if segment.rows]
            self.add([entries(len(memos), {"slot": list(map(self._erased, memos)), "memo": list(memos.values())})])
            self.progress.signature = ""  # Another row may want one of the slots.
            self.save()
        self.sweep()

    def intend(self, intended: pa.Table, more_dead_letters: int) -> None:
        """Comes before the writes, so that after a kill no row is in the target that the ledger does not know of."""
        self._join_newest_segments()
        self.progress.segments.append(Segment(self._write([intended]).name, len(intended), doubtful=True))
        self.progress.dead_letters += more_dead_letters
        self.save()

    def settle(self, corrections: pa.Table) -> None:
        """The writes are acknowledged, and went as intended but for `corrections`. The next save stores that."""
        intended = self.progress.segments[-1]
        self.add([corrections])
        intended.doubtful = False

    def add(self, parts: Iterable[pa.Table]) -> None:
        if (segment := self._write(parts)).rows:
            self.progress.segments.append(segment)

    def start_over(self, identity: str, created: bool) -> None:
        """Forgets all entries, since the target's table is not the one that they were about."""
        self.progress = TargetProgress(identity, created, self.progress.generation, clock=self.progress.clock)
        self.save()
        self.sweep()

    def sweep(self) -> None:
        """Deletes the files that the saved progress does not name."""
        named = set(map(self._path, self.progress.segments))
        stored = self._lake.list(paths.target_ledger(self.folder.path))
        self._lake.delete(file.path for file in stored if file.path not in named)

    def _erased(self, slot: str) -> str:
        return ERASED + hashlib.sha256(f"{self.progress.identity} {slot}".encode()).hexdigest()[:32]

    def _query_history(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        """`{}` in the query stands for `history()`."""
        if not self.progress.segments:
            return []
        with self._db.cursor() as cursor:  # The connection may be in the middle of a stream.
            return cursor.execute(query.format(self.history()), parameters).fetchall()

    def _join_newest_segments(self) -> None:
        """Joins segments of like size, so that an entry is rewritten only a few times however many there are."""
        segments = self.progress.segments
        if len(segments) < self._most_segments:
            return
        start = len(segments) - 2
        while start and segments[start - 1].rows <= 2 * sum(segment.rows for segment in segments[start:]):
            start -= 1
        # A deleted row's entry can go once there is no older segment whose entry it replaces.
        needed = "true" if start else f"{ACTIVE} OR memo IS NOT NULL"
        with self._db.cursor() as cursor:  # The connection may be in the middle of a stream.
            found = cursor.sql(f"FROM {self.current(segments=segments[start:])} WHERE {needed}")
            merged = self._write(pa.table(batch) for batch in found.to_arrow_reader(ROW_GROUP_ROWS))
        segments[start:] = [merged] if merged.rows else []
        self.save()
        self.sweep()

    def _write(self, parts: Iterable[pa.Table]) -> Segment:
        segment, filled = Segment(f"{paths.fresh_name()}.parquet", 0), filter(len, parts)
        if (part := next(filled, None)) is None:
            return segment
        options = {"use_dictionary": ["error"], "compression": "zstd", "write_statistics": False}
        with self._lake.create(self._path(segment)) as sink, pq.ParquetWriter(sink, ENTRY, **options) as writer:
            while part is not None:
                writer.write_table(part.select(ENTRY.names).cast(ENTRY))
                segment.rows += len(part)
                part = next(filled, None)
        return segment

    def _path(self, segment: Segment) -> str:
        return paths.join(paths.target_ledger(self.folder.path), segment.name)


def read_beside_writer(folder: TargetFolder, db: duckdb.DuckDBPyConnection, read: Callable[[Ledger], T]) -> T:
    """Calls `read` with the ledger of a target that another process may be writing."""

    def attempt() -> T:
        try:
            return read(Ledger(folder, db))
        except duckdb.Error as error:
            if not is_failed_read(error):
                raise
            cause = explained(error).cause  # Its writer may have joined some segments meanwhile.
            raise Conflict(f"The ledger in {folder.path} could not be read: {cause}", "Try again.") from None

    return retry.retried(attempt, policy=retry.LEDGER_READ)


def copy_active_entries(folder: TargetFolder, db: duckdb.DuckDBPyConnection, into: str) -> None:
    """Fills a temporary table."""
    copy = f"CREATE OR REPLACE TEMP TABLE {into} AS SELECT slot, id, key, kept FROM"
    read_beside_writer(folder, db, lambda ledger: db.execute(f"{copy} {ledger.current()} WHERE {ACTIVE}"))
