"""Compares a Cassandra table with its source. The database computes no checksums, so both sides are read whole."""

from collections.abc import Iterator

from lakefeed import clock
from lakefeed.cassandra.access.differences import EXPIRY_SLACK, CellDifferences, CellMismatch, Suspect
from lakefeed.cassandra.access.load import ImageLoad, place_images, why_unusable
from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.types import CqlColumn, CqlTable
from lakefeed.cassandra.events.changes import UNKNOWN
from lakefeed.cassandra.events.images import Image
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.table.definition import describe
from lakefeed.cassandra.table.resolve import chunks
from lakefeed.lake.loads import LoadPlace, shard_named
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.model.values import as_text
from lakefeed.model.verify_report import Difference, VerifyReport
from lakefeed.table.access.base import TableSourceAccess
from lakefeed.table.access.comparison import Findings, ShardComparison, VerifyContext


class CellComparison(ShardComparison):
    """A suspect is confirmed if the source held the same before and after the lake caught up and was read.

    It saves no progress, so a comparison that is stopped begins anew.
    """

    def __init__(self, access: TableSourceAccess, context: VerifyContext, raw: RawTable, report: VerifyReport) -> None:
        super().__init__(shard_named(raw, access.table, None))
        self._config, self._table, self._raw = access.config, access.table, raw
        self._context, self._options, self._report = context, context.options, report
        self._cluster: CassandraCluster | None = None
        self._differences: CellDifferences | None = None
        self._findings = Findings()
        self._corrections: list[tuple[ImageLoad, list[RawFile]]] = []  # each round stages its own, for `repair`

    def scan(self, at_rest: bool) -> bool:
        context, report, cluster = self._context, self._report, self._connect()
        cluster.require_token_ring()
        self._definition = describe(self._table, self._raw.store, cluster)
        reader = CassandraReader(cluster, self._definition, context.limiter)
        differences = self._differences = CellDifferences(
            self._raw.store, self._table, context.db, reader, compare_times=self._options.write_times
        )
        self._place_before_scan = place_images(self._raw, self._table, "repair")
        untimed = [column.name for column in reader.columns if column.name not in reader.with_write_time]
        if untimed and self._options.write_times:
            report.note(f"The server gives no write time for {', '.join(untimed)}.")

        differences.read_source(lambda rows: context.progress(self._table.name, rows, 0))
        if differences.static_only:
            report.uncompared += differences.static_only
            report.note(f"Not compared: {differences.static_only:,} partitions that have static values and no rows.")
        self._findings.unsure = differences.narrow_to(suspect.source_row for suspect in differences.suspects())
        report.rows += differences.lake_rows
        return self._findings.unsure > 0

    def pause(self) -> int:
        self._disconnect()
        return clock.now_ms()

    def recheck(self, is_last: bool) -> bool:
        assert self._differences
        self._findings.unsure = self._differences.narrow_to(self._reread_suspects(self._differences))
        return self._findings.unsure > 0

    def judge(self, caught_up: bool) -> Findings:
        return self._findings

    def repair(self) -> int:
        for load, files in self._corrections:
            if files:
                load.commit(files, complete=False)
        return sum(file.rows for _, files in self._corrections for file in files)

    def declare_complete(self) -> None:
        if not self._findings.unsure:
            with self._new_load(self._place_before_scan) as load:
                load.commit([], complete=True)

    def finish(self, resumable: bool) -> None:
        if self._findings.found and self._table.cassandra.poll:
            self._report.note("The table is polled, so it lacks the changes since its last poll.")

    def close(self) -> None:
        self._disconnect()
        for load, _ in self._corrections:
            load.abandon()
        if self._differences:
            self._differences.drop()

    def _connect(self) -> CassandraCluster:
        self._cluster = self._cluster or CassandraCluster(self._table.source[0], self._table.cassandra)
        return self._cluster

    def _disconnect(self) -> None:
        if self._cluster:
            self._cluster.close()
        self._cluster = None

    def _new_load(self, place: LoadPlace) -> ImageLoad:
        return ImageLoad(self._config, self._table, self._raw, place, self._definition)

    def _reread_suspects(self, differences: CellDifferences) -> Iterator[Image]:
        """Yields the rows that have changed again. Counts the others that differ, and stages their corrections."""
        reader = CassandraReader(self._connect(), self._definition, self._context.limiter)
        load, files = None, list[RawFile]()
        if self._options.repair:  # Its place is noted before the rows are read.
            load = self._new_load(place_images(self._raw, self._table, "repair"))
            self._corrections.append((load, files))
        for suspects in chunks(differences.suspects()):
            corrections = []
            for suspect, image in zip(suspects, reader.look_up([suspect.key for suspect in suspects]), strict=True):
                mismatch = differences.mismatch(image, suspect.lake_row)
                if mismatch is None:
                    continue
                if _is_changing(suspect, image, mismatch):
                    yield image
                    continue
                self._count(mismatch, image)
                if reason := why_unusable(image, self._definition):
                    self._report.note(f"Some rows cannot be in the lake: {reason}.")
                else:
                    corrections.append(image)
            if load:
                files += load.write_images(corrections)

    def _count(self, mismatch: CellMismatch, image: Image) -> None:
        findings = self._findings
        match mismatch.kind:
            case "missing":
                findings.missing += 1
            case "extra":
                findings.extra += 1
            case "changed":
                findings.changed += 1
        if len(findings.differences) < self._options.limit:
            findings.differences.append(
                Difference(mismatch.kind, _key_texts(self._definition, image), mismatch.columns)
            )


def _is_changing(suspect: Suspect, image: Image, mismatch: CellMismatch) -> bool:
    """True if the mismatch may come from a write or an expiry between the suspect's last reading and `image`."""
    expiries = [cell.expires for cell in (image.cells or {}).values()]
    expiries.append(suspect.lake_row.next_expiry if suspect.lake_row else None)
    soon = clock.now_ms() // 1000 + EXPIRY_SLACK
    if any(expiry and expiry <= soon for expiry in expiries):
        return True
    before, now = _values_and_write_times(suspect.source_row), _values_and_write_times(image)
    if before == now:
        return False
    if not (before and now):
        return True
    # A cell that nobody has written between the two readings is wrong, however busy the rest of its row is.
    timed = {name for name, cell in (image.cells or {}).items() if cell.written != UNKNOWN}
    return not any(name in timed and before.get(name) == now[name] for name in mismatch.columns)


def _values_and_write_times(image: Image) -> dict[str, tuple[bytes, int]] | None:
    if image.cells is None:
        return None
    return {name: (cell.data, cell.written) for name, cell in image.cells.items()}


def _key_texts(table: CqlTable, image: Image) -> dict[str, str | None]:
    def text(column: CqlColumn, data: bytes | None) -> str | None:
        try:
            value = binary.decode(column.type, data)
        except ValueError:
            return f"0x{(data or b'').hex()}"
        return None if value is None else str(as_text(column.type.in_lake().arrow())(value))

    return {column.name: text(column, data) for column, data in zip(table.key, image.key, strict=True)}
