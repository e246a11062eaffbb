"""The difference between the rows that a target should hold and those that its ledger says it has."""

from collections.abc import Iterator

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.config.targets import TargetSettings
from lakefeed.replicate.desired_rows import DesiredRows
from lakefeed.replicate.ledger import ACTIVE, Ledger

SHARED_KEY = "several rows have this key in the target; choose keys that tell them apart"
_BATCH_ROWS, _BATCH_BYTES = 20_000, 16 << 20
_NEVER = 1 << 62


def window(target: TargetSettings) -> tuple[int, int]:
    """The times between which changes are sent, in milliseconds."""
    after, before = target.changes_after, target.changes_before
    return int(after.timestamp() * 1000) if after else -_NEVER, int(before.timestamp() * 1000) if before else _NEVER


class TargetDiff:
    """Held in temporary tables, so that the lake's files may be swept while it is sent."""

    def __init__(self, db: duckdb.DuckDBPyConnection, wanted: DesiredRows, ledger: Ledger, whole: bool) -> None:
        self._db, self._wanted, self._ledger = db, wanted, ledger
        target = wanted.target
        after, before = window(target)
        self._read_whole() if whole else self._read_changes()
        shared = "SELECT slot FROM source WHERE wanted GROUP BY slot HAVING count(*) > 1"
        self._store("shared", shared + " LIMIT 0" * wanted.has_own_keys)
        self._puts = f"""
            SELECT source.* REPLACE (CASE WHEN shared.slot IS NULL THEN source.digest ELSE 0 END AS digest),
                shared.slot IS NOT NULL AS shared, key, error, kept, damaged, memo
            FROM (SELECT * FROM source ANTI JOIN shared USING (slot) WHERE wanted
                UNION ALL SELECT DISTINCT ON (slot) * FROM source SEMI JOIN shared USING (slot) WHERE wanted) AS source
            LEFT JOIN shared ON shared.slot = source.slot LEFT JOIN known ON known.slot = source.slot
            WHERE changed_ms < {before} AND (changed_ms >= {after} OR {ACTIVE}) AND (
                known.digest IS DISTINCT FROM CASE WHEN shared.slot IS NULL THEN source.digest ELSE 0 END
                OR (kept AND {target.overwrite}))
        """
        # From `changes_before` on, a row is another writer's to delete. Then the ledger only forgets it.
        emptied_late = any(floor.source_ms >= before for floor in wanted.plan.floors.values())
        self._store(
            "removals",
            f"""SELECT gone.*, key IS NOT NULL AND coalesce(changed_ms < {before}, {not emptied_late}) AS send
            FROM (FROM known ANTI JOIN (SELECT slot FROM source WHERE wanted) USING (slot) WHERE {ACTIVE}) AS gone
            LEFT JOIN (SELECT id, changed_ms FROM source WHERE {target.changes_before is not None}) USING (id)""",
        )
        # A table that was filled by other means can hold rows that the ledger has never seen.
        foreign = target.overwrite and wanted.has_own_keys and not ledger.progress.created
        self._strays = f"""FROM source ANTI JOIN known USING (slot) WHERE {foreign} AND keyed AND NOT wanted
            AND (deleted OR {target.changes_after is not None}) AND changed_ms >= {after} AND changed_ms < {before}"""
        [(puts, size)] = db.sql(f"SELECT count(*), coalesce(avg(size), 1) FROM ({self._puts})").fetchall()
        [(deletes,)] = db.sql(f"SELECT (SELECT count(*) FROM removals) + (SELECT count(*) {self._strays})").fetchall()
        self.count: int = puts + deletes
        self._batch_rows = batch_rows(size)

    def removals(self) -> Iterator[pa.RecordBatch]:
        return self._read("FROM removals", _BATCH_ROWS)

    def strays(self) -> Iterator[pa.RecordBatch]:
        return self._read(self._strays, self._batch_rows)

    def puts(self) -> Iterator[pa.RecordBatch]:
        """Rows with the `key`, `error`, `kept`, `damaged` and `memo` of their entries, and `shared`."""
        return self._read(self._puts, self._batch_rows)

    def close(self) -> None:
        for name in ("source", "known", "slots", "shared", "removals"):
            self._db.execute(f"DROP TABLE IF EXISTS {name}")

    def _read_whole(self) -> None:
        wanted, progress = self._wanted, self._ledger.progress
        rows = f"FROM {wanted.all_rows()}"
        if wanted.target.changes_before or not progress.created:
            rows += f" UNION ALL FROM {wanted.changed_since(progress.stamp, progress.caught_up_ms)} WHERE deleted"
        self._store("source", rows)
        self._store("known", f"FROM {self._ledger.current()}")

    def _read_changes(self) -> None:
        wanted, progress = self._wanted, self._ledger.progress
        self._store("source", f"FROM {wanted.changed_since(progress.stamp, progress.caught_up_ms)}")
        self._store(
            "slots",
            f"""SELECT slot FROM source UNION SELECT slot FROM {self._ledger.history()}
            WHERE id IN (SELECT id FROM source) OR (error = {sql.literal(SHARED_KEY)} AND {not wanted.has_own_keys})""",
        )
        if not wanted.has_own_keys:  # A row that did not change may have, or want, one of these keys too.
            others = "slot IN (FROM slots) AND id NOT IN (SELECT id FROM source)"
            self._db.execute(f"INSERT INTO source FROM {wanted.all_rows()} WHERE {others}")
        self._store("known", f"FROM {self._ledger.current('slot IN (FROM slots)')}")

    def _store(self, name: str, query: str) -> None:
        self._db.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}")

    def _read(self, query: str, rows: int) -> Iterator[pa.RecordBatch]:
        if self.count:
            yield from self._db.sql(query).to_arrow_reader(rows)


def batch_rows(average_size: float) -> int:
    return max(1, min(_BATCH_ROWS, int(_BATCH_BYTES / average_size)))
