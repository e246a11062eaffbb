"""Compares every row of a target with the lake. The ledger is not taken for proof: the target itself is read."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice

import duckdb
import pyarrow as pa
import xxhash
from msgspec import Struct

from lakefeed.errors import NotReady
from lakefeed.lake.raw import RawTable
from lakefeed.replicate import requests
from lakefeed.replicate.desired_rows import DesiredRows
from lakefeed.replicate.diff import batch_rows, window
from lakefeed.replicate.lease import Busy, is_held
from lakefeed.replicate.ledger import ACTIVE, Ledger
from lakefeed.replicate.replicator import Replicator
from lakefeed.replicate.targets.base import EXPIRES, Target, connect
from lakefeed.table.completeness.readiness import has_history
from lakefeed.table.current_table import explaining

_EXAMPLES = 10
_SCANNED_ROWS = 10_000
_PATIENCE_SECONDS = 120
_EXPIRY_SLACK = 5  # seconds; a TTL is sent as time left, so the store's moment is not exactly ours


class TargetDifference(Struct):
    kind: str
    key: str
    columns: list[str]


class TargetReport(Struct):
    table: str
    target: str
    rows: int = 0
    missing: int = 0
    extra: int = 0
    changed: int = 0
    left_alone: int = 0  # differences that the target's options leave to another writer
    changing: int = 0  # rows that changed or expired during the comparison
    repaired: int = 0
    examples: list[TargetDifference] = []
    error: str | None = None

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.changed


def verify_target(replicator: Replicator, repair: bool) -> TargetReport:
    """After a repair, the report is that of a second comparison."""
    table = replicator.table
    if repair and not has_history(table, RawTable(replicator.lake, table.name).state, 1 << 62):
        raise NotReady(
            f"{table.name} has no snapshot yet, so a repair would delete the target's older rows.",
            f"Run `lakefeed snapshot {table.name}`, or wait until the connector's snapshot is ingested.",
        )
    report = _Comparison(replicator).run()
    if not (repair and report.differences):
        return report
    requests.request(replicator.folder, replicator.db, "FROM differences WHERE NOT left_alone")
    replicator.drain()
    if isinstance(error := replicator.outcome.error, Busy):
        _await_writer(replicator, lambda: not requests.waiting(replicator.folder))
    elif error:
        raise error
    second = _Comparison(replicator).run()
    second.repaired = max(report.differences - second.differences, 0)
    return second


def _await_writer(replicator: Replicator, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not done() and is_held(replicator.folder):
        if time.monotonic() > deadline or replicator.stop.wait(0.2):
            raise NotReady("`replicate` has not caught up yet.", "See `lakefeed status`, and verify when it has.")


class _Comparison:
    def __init__(self, replicator: Replicator) -> None:
        self._replicator, self._db, self._target = replicator, replicator.db, replicator.target

    def run(self) -> TargetReport:
        replicator = self._replicator
        wanted = replicator.wanted()

        def caught_up() -> bool:
            progress = replicator.folder.read()
            return bool(progress.signature) and progress.stamp >= wanted.stamp

        with closing(connect(self._target, replicator.pace())) as store, explaining(replicator.table.name):
            _await_writer(replicator, caught_up)
            store.open(wanted.layout(replicator.folder.read().columns), create=False)
            self._read_ledger()
            self._fill("expected", self._expected(store, wanted), id="", slot="", key="", cells="", at=0, expires=0)
            self._fill("stored", _stored(store), key="", cells="")
            self._fill("changing", self._changing(store, wanted), id="", key="")
            self._compare()
            return self._report(store)

    def _read_ledger(self) -> None:
        for attempts_left in reversed(range(5)):
            known = Ledger(self._replicator.folder, self._db).current()
            query = f"SELECT slot, id, key, kept FROM {known} WHERE {ACTIVE}"
            try:
                self._db.execute(f"CREATE OR REPLACE TEMP TABLE listed AS {query}")
                return
            except duckdb.IOException:  # Its writer joined some files meanwhile.
                if not attempts_left:
                    raise

    def _fill(self, name: str, parts: Iterable[dict[str, object]], **examples: object) -> None:
        """Through a cursor, since `parts` may be read from the connection."""
        schema = pa.schema([(column, pa.scalar(example).type) for column, example in examples.items()])
        [(catalog,)] = self._db.sql("SELECT current_database()").fetchall()
        with self._db.cursor() as cursor:
            cursor.execute(f"USE {catalog}")
            cursor.register("part", schema.empty_table())
            cursor.execute(f"CREATE OR REPLACE TABLE {name} AS FROM part")
            for part in parts:
                cursor.register("part", pa.table(part, schema))
                cursor.execute(f"INSERT INTO {name} FROM part")

    def _batches(self, rows: str) -> Iterator[pa.RecordBatch]:
        self._db.execute(f"CREATE OR REPLACE TEMP TABLE compared AS FROM {rows}")
        [(size,)] = self._db.sql("SELECT coalesce(avg(size), 1) FROM compared").fetchall()
        yield from self._db.sql("FROM compared").to_arrow_reader(batch_rows(size))
        self._db.execute("DROP TABLE compared")

    def _expected(self, store: Target, wanted: DesiredRows) -> Iterator[dict[str, object]]:
        for batch in self._batches(f"{wanted.all_rows()} WHERE wanted"):
            values = wanted.values_of(batch)
            rows = store.encode(values)
            expires = EXPIRES in values.schema.names and (self._target.cql or self._target.store.ttl)
            yield {
                "id": batch["id"],
                "slot": batch["slot"],
                "key": [row.key for row in rows],
                "cells": ["{}" if row.error else _digests(store.cells(row)) for row in rows],
                "at": batch["changed_ms"],
                "expires": values[EXPIRES] if expires else pa.nulls(len(rows), pa.int64()),
            }

    def _changing(self, store: Target, then: DesiredRows) -> Iterator[dict[str, object]]:
        now = self._replicator.wanted()
        if now.signature != then.signature:
            raise NotReady("The table was truncated, loaded or altered during the comparison.", "Verify it again.")
        for batch in self._batches(now.changed_since(then.stamp, then.opened_ms)):
            yield {"id": batch["id"], "key": [row.key for row in store.keys(now.values_of(batch))]}

    def _compare(self) -> None:
        after, before = window(self._target)
        shared = not self._target.overwrite or bool(self._target.changes_after or self._target.changes_before)
        self._db.execute(f"""
            CREATE OR REPLACE TEMP TABLE differences AS
            SELECT CASE WHEN id IS NULL THEN 'extra' WHEN stored.key IS NULL THEN 'missing' ELSE 'changed' END AS kind,
                id, slot, coalesce(stored.key, expected.key) AS key, expected.cells AS wanted, stored.cells AS found,
                CASE WHEN id IS NULL THEN {shared} AND stored.key NOT IN (SELECT key FROM listed WHERE key IS NOT NULL)
                    ELSE "at" >= {before} OR ("at" < {after} AND slot NOT IN (SELECT slot FROM listed))
                        OR ({not self._target.overwrite} AND (slot IN (SELECT slot FROM listed WHERE kept)
                            OR stored.key IS NOT NULL AND slot NOT IN (SELECT slot FROM listed WHERE key IS NOT NULL)))
                END AS left_alone,
                coalesce(id IN (SELECT id FROM changing), false)
                    OR coalesce(stored.key IN (SELECT key FROM changing), false)
                    OR coalesce(expires <= {int(time.time()) + _EXPIRY_SLACK}, false) AS changing
            FROM expected FULL JOIN stored ON expected.key = stored.key
            WHERE expected.cells IS DISTINCT FROM stored.cells
        """)

    def _report(self, store: Target) -> TargetReport:
        report = TargetReport(self._replicator.table.name, self._target.label)
        [(report.rows,)] = self._db.sql("SELECT count(*) FROM expected").fetchall()
        [(report.changing,)] = self._db.execute("DELETE FROM differences WHERE changing").fetchall()
        counts = "SELECT CASE WHEN left_alone THEN 'left_alone' ELSE kind END, count(*) FROM differences GROUP BY 1"
        for kind, count in self._db.sql(counts).fetchall():
            setattr(report, kind, count)
        examples = f"""SELECT kind, key, id, wanted, found FROM differences WHERE NOT left_alone
            QUALIFY row_number() OVER (PARTITION BY kind ORDER BY key) <= {_EXAMPLES} ORDER BY kind, key"""
        for kind, key, id, *cells in self._db.sql(examples).fetchall():
            wanted, found = (json.loads(text or "{}") for text in cells)
            columns = sorted(name for name in wanted | found if wanted.get(name) != found.get(name))
            report.examples.append(
                TargetDifference(kind, store.describe(key) if key else id, columns * (kind == "changed"))
            )
        self._db.execute("DROP TABLE expected; DROP TABLE stored; DROP TABLE changing")
        return report


def _stored(store: Target) -> Iterator[dict[str, object]]:
    rows = ((key, _digests(cells)) for key, cells in store.scan())
    while part := list(islice(rows, _SCANNED_ROWS)):
        yield {"key": [key for key, _ in part], "cells": [cells for _, cells in part]}


def _digests(cells: dict[str, bytes]) -> str:
    return json.dumps({name: xxhash.xxh3_64_hexdigest(value) for name, value in cells.items()}, sort_keys=True)
