"""What a target was given, key by key, as Parquet files in the lake.

The work to do is always the difference between the live table and the ledger. So backfill, resuming, truncates,
reloads and changed settings are one mechanism, and nothing but a row's present state is ever written.

The ledger is a list of files, its segments. Each entry is about one "slot": the place of one row in the target, named
by the values of the target's key. A slot's latest entry replaces its earlier ones.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from lakefeed import retry
from lakefeed.errors import Conflict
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
MOST_SEGMENTS = 16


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

    def has_extras(self) -> bool:
        """True if a repair has ever deleted a row that only the target had."""
        return bool(self._query_history(f"SELECT 1 FROM {{}} WHERE starts_with(slot, '{EXTRA}') LIMIT 1"))

    def extra_memos(self, keys: Sequence[str | None]) -> dict[str | None, str | None]:
        """The memos of the deletes of extra rows, by key."""
        query = "SELECT slot, arg_min(memo, age) FROM {} WHERE slot IN (SELECT unnest(?)) GROUP BY slot"
        found = self._query_history(query, [f"{EXTRA}{key}" for key in keys]) if keys else []
        return {slot.removeprefix(EXTRA): memo for slot, memo in found}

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


def copy_active_entries(folder: TargetFolder, db: duckdb.DuckDBPyConnection, into: str) -> None:
    """Fills a temporary table from the ledger of a target that another process may be writing."""

    def copy() -> None:
        query = f"SELECT slot, id, key, kept FROM {Ledger(folder, db).current()} WHERE {ACTIVE}"
        try:
            db.execute(f"CREATE OR REPLACE TEMP TABLE {into} AS {query}")
        except duckdb.IOException as error:  # Its writer may have joined some segments meanwhile.
            raise Conflict(f"The ledger in {folder.path} could not be read: {error}", "Try again.") from None

    retry.retried(copy, policy=retry.LEDGER_READ)
