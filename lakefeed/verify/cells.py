"""Compares a Cassandra table with its source.

A row differs only if the source held the same before and after the lake caught up and was read.
"""

from collections.abc import Iterator

from lakefeed import clock
from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.types import CqlColumn, CqlTable
from lakefeed.cassandra.events.changes import UNKNOWN
from lakefeed.cassandra.events.images import Image
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.table.compare import EXPIRY_SLACK, CellComparison, CellMismatch, Suspect
from lakefeed.cassandra.table.definition import describe
from lakefeed.cassandra.table.load import ImageLoad, place_images
from lakefeed.cassandra.table.resolve import chunks
from lakefeed.config import Table
from lakefeed.errors import NotReady
from lakefeed.lake.loads import LoadPlace, shard_named
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.model.values import as_text
from lakefeed.verify.catching_up import Ingestion
from lakefeed.verify.report import Difference, VerifyReport
from lakefeed.verify.shard import VerifyContext

_ROUNDS = 3


def verify_cells(context: VerifyContext, table: Table, report: VerifyReport) -> None:
    with CassandraCluster(table.source[0], table.cassandra) as cluster:
        cluster.require_token_ring()
        definition = describe(table, context.store, cluster)
        _Check(context, table, report, CassandraReader(cluster, definition, context.throttle)).run()
    if report.found and table.cassandra.poll:
        report.note("The table is polled, so it lacks the changes since its last poll.")


class _Check:
    def __init__(self, context: VerifyContext, table: Table, report: VerifyReport, reader: CassandraReader) -> None:
        self._context, self._table, self._report, self._reader = context, table, report, reader
        self._raw = RawTable(context.store, table.name)
        self._comparison = CellComparison(context.store, table, context.db, reader, context.options.write_times)

    def run(self) -> None:
        report, comparison, raw = self._report, self._comparison, self._raw
        began = place_images(raw, self._table, "repair")
        untimed = [column.name for column in self._reader.columns if column.name not in self._reader.with_write_time]
        if untimed and self._context.options.write_times:
            report.note(f"The server gives no write time for {', '.join(untimed)}.")
        comparison.read_source(lambda rows: self._context.progress(self._table.name, rows, 0))
        if comparison.static_only:
            report.uncompared += comparison.static_only
            report.note(f"Not compared: {comparison.static_only:,} partitions that have static values and no rows.")
        # Most rows are equal already, and those need no wait.
        left = comparison.narrow_to(suspect.read for suspect in comparison.suspects())
        report.rows = comparison.lake_rows
        for _ in range(_ROUNDS):
            if left:
                self._catch_up(left)
                left = self._recheck()
        report.busy = left
        if self._context.options.repair and not left and report.repaired == report.found:
            self._load(began).commit([], complete=True)

    def _catch_up(self, suspects: int) -> None:
        context, raw = self._context, self._raw
        if self._table.topics and not raw.state.open_gaps():
            shard = shard_named(raw, self._table, None)
            arguments = (context.config, context.store, self._table, shard, context.cluster(), context.options)
            try:
                Ingestion(*arguments, clock.now_ms()).wait()
            except NotReady:
                self._report.pending = suspects
                raise

    def _recheck(self) -> int:
        """Returns how many rows changed meanwhile, and need another round."""
        load = self._load(place_images(self._raw, self._table, "repair")) if self._context.options.repair else None
        files: list[RawFile] = []

        def unsettled() -> Iterator[Image]:
            for suspects in chunks(self._comparison.suspects()):
                wrong = []
                for suspect, image in zip(suspects, self._reader.look_up([s.key for s in suspects]), strict=True):
                    if not (mismatch := self._comparison.mismatch(image, suspect.held)):
                        continue
                    if self._is_changing(suspect, image, mismatch):
                        yield image
                    elif self._note(mismatch, image):
                        wrong.append(image)
                files.extend(load.write_images(wrong) if load else ())

        try:
            left = self._comparison.narrow_to(unsettled())
            if load and files:
                load.commit(files, complete=False)
                self._report.repaired += sum(file.rows for file in files)
            return left
        finally:
            if load:
                load.abandon()

    def _is_changing(self, suspect: Suspect, image: Image, mismatch: CellMismatch) -> bool:
        def content(read: Image) -> object:
            return read.cells and {name: cell[:2] for name, cell in read.cells.items()}

        expiries = [cell.expires for cell in (image.cells or {}).values()] + [suspect.held and suspect.held.next_expiry]
        soon = clock.now_ms() // 1000 + EXPIRY_SLACK
        if any(expiry and expiry <= soon for expiry in expiries):
            return True
        # A cell that nobody has written since the first read is wrong, however busy the rest of its row is.
        before, now = suspect.read.cells or {}, image.cells or {}
        timed = (name for name in mismatch.columns if name in before and name in now and now[name].written != UNKNOWN)
        return content(suspect.read) != content(image) and not any(before[n][:2] == now[n][:2] for n in timed)

    def _note(self, mismatch: CellMismatch, image: Image) -> bool:
        """Returns whether it can be repaired."""
        report = self._report
        setattr(report, mismatch.kind, getattr(report, mismatch.kind) + 1)
        if len(report.differences) < self._context.options.limit:
            report.differences.append(
                Difference(mismatch.kind, _shown_key(self._reader.table, image), mismatch.columns)
            )
        if problem := self._comparison.problem(image):
            report.note(f"Some rows cannot be in the lake: {problem}.")
        return not problem

    def _load(self, place: LoadPlace) -> ImageLoad:
        return ImageLoad(self._context.config, self._table, self._raw, place, self._reader.table)


def _shown_key(table: CqlTable, image: Image) -> dict[str, str | None]:
    def shown(column: CqlColumn, data: bytes | None) -> str | None:
        try:
            value = binary.decode(column.type, data)
        except ValueError:
            return f"0x{(data or b'').hex()}"
        return None if value is None else str(as_text(column.type.in_lake().arrow())(value))

    return {column.name: shown(column, data) for column, data in zip(table.key, image.key, strict=True)}
