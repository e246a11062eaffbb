"""Compares one shard as a multiset: how often each side has each row, at one place in the log."""

import uuid
from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.connectors import KeyRange, Source
from lakefeed.connectors.sql_source import as_sql
from lakefeed.errors import NotReady
from lakefeed.lake.loads import Load
from lakefeed.lake.raw_state import Shard
from lakefeed.model.verify_report import VerifyReport
from lakefeed.relational.append.scan import read_paced, stage
from lakefeed.relational.scan_shards import refuse_withheld_columns
from lakefeed.relational.verify import intervals, values
from lakefeed.relational.verify.lake_rows import open_rows
from lakefeed.relational.verify.pairing import ColumnPairing
from lakefeed.table.access.base import TableSourceAccess
from lakefeed.table.access.comparison import Findings, ShardComparison, VerifyContext
from lakefeed.table.completeness.known_rows import history_since, lost_schema_changes
from lakefeed.table.doubts.doubled_rows import require_snapshots_applied
from lakefeed.table.model import CurrentRows
from lakefeed.table.source_shards import place_at


class MultisetComparison(ShardComparison):
    """The source is read once. The lake's later rows are left out, so one wait for ingest settles every difference."""

    def __init__(
        self, access: TableSourceAccess, context: VerifyContext, shard: str, source: Source, report: VerifyReport
    ) -> None:
        super().__init__(shard)
        self._store, self._table, self._context, self._db = access.store, access.table, context, context.db
        self._source, self._report, self._config = source, report, access.config
        self._digests = f"digests_{uuid.uuid4().hex}"  # the table of the source's
        self._findings, self._rows, self._caught_up = Findings(), 0, True
        self._is_reloaded = False

    def scan(self, at_rest: bool) -> bool:
        lake = self._open_lake()
        self._pairing = intervals.pair_exactly_if_possible(self._db, self._table, lake, self._source)
        self._pairing.digested = []  # With no key, rows whose digests differ could not be fetched for a closer look.
        self._db.execute(f"CREATE TABLE {self._digests} (digest UHUGEINT)")
        position = self._source.begin_exact_read(self._context.options.wait)
        self._place, self._read_ms = place_at(lake.raw, self.shard, "repair", position), self._source.now().time_ms
        for batch in self._read():
            digests = f"SELECT {self._digest()} FROM ({self._pairing.source_rows(batch)})"
            self._db.execute(f"INSERT INTO {self._digests} {digests}")
        self._compare()
        return not at_rest and bool(self._findings.found or self._pairing.missing_in_lake)

    def pause(self) -> int:
        return self._read_ms

    def recheck(self, is_last: bool) -> bool:
        self._compare()
        return False

    def judge(self, caught_up: bool) -> Findings:
        self._caught_up, found = caught_up, self._findings
        return replace(
            found if caught_up else Findings(unsure=found.found), missing_columns=self._pairing.missing_in_lake
        )

    def repair(self) -> int:
        """A row cannot be deleted without a key, so the shard is loaded anew."""
        return self._findings.found if self._findings.found and self._caught_up and self._load_anew() else 0

    def declare_complete(self) -> None:
        lake = self._open_lake()
        shard = lake.raw.state.shards.get(self.shard)
        lacks_history = not shard or history_since(lake.raw.state, shard) is None
        has_losses = lake.raw.state.open_gaps() or lost_schema_changes(self._table, lake.raw, None)
        if not self._is_reloaded and (lacks_history or has_losses or lake.plan.unknown_rows):
            self._load_anew()

    def finish(self, resumable: bool) -> None:
        pairing, report = self._pairing, self._report
        report.note("The rows have no key, so they were read out of the source, and differences are only counted.")
        pairing.note_columns(report, self._caught_up)
        with closing(self._source) as source:
            if error := intervals.lost_months(pairing, source, lambda test: as_sql(source).holds_any(KeyRange(), test)):
                report.fail(error)

    def close(self) -> None:
        self._source.close()
        self._db.execute(f"DROP TABLE IF EXISTS {self._digests}")

    def _open_lake(self) -> CurrentRows:
        lake = open_rows(self._store, self._table, self._db)
        require_snapshots_applied(self._table, lake.raw, lake.plan)
        return lake

    def _digest(self) -> str:
        """SQL over a row in the pairing's form, which is equal for two rows that mean the same."""
        pairs = enumerate(self._pairing.pairs)
        texts = ", ".join(
            f"({values.comparable(self._source.spelling, p.lake, f'_v{at}')})::VARCHAR" for at, p in pairs
        )
        return f"md5_number(to_json([{texts}])::VARCHAR)"

    def _compare(self) -> None:
        lake, cut = self._open_lake(), self._place.order
        floor = lake.plan.floors.get(self.shard)
        with closing(self._source) as source:
            pairing = ColumnPairing(self._db, self._table, lake, source)
        if (floor and floor.order > cut) or pairing.signature != self._pairing.signature:
            raise NotReady(
                f"{self._table.name} was emptied, loaded or altered during the comparison.", "Run the command again."
            )
        by_then = f"FROM ({lake.rows()}) WHERE _order <= unhex({sql.literal(cut.hex())})"
        [(rows, missing, extra)] = self._db.sql(f"""
            SELECT sum(ours), sum(greatest(theirs - ours, 0)), sum(greatest(ours - theirs, 0)) FROM (
                SELECT count_if(in_lake) AS ours, count_if(NOT in_lake) AS theirs FROM (
                    SELECT {self._digest()} AS digest, true AS in_lake FROM ({pairing.lake_rows(by_then, self.shard)})
                    UNION ALL SELECT digest, false FROM {self._digests}
                ) GROUP BY digest
            )
        """).fetchall()
        self._report.rows += int(rows or 0) - self._rows
        self._rows, self._findings = int(rows or 0), Findings(missing=int(missing or 0), extra=int(extra or 0))

    def _read(self) -> Iterator[pa.RecordBatch]:
        expected_rows, rows = self._source.size()[0], 0

        def show_progress() -> None:
            self._context.progress(self._table.name, rows, expected_rows)

        for batch in read_paced(self._source, self._context.limiter, show_progress):
            rows += len(batch)
            yield batch
        self._report.rows_read += rows

    def _load_anew(self) -> bool:
        raw, source = self._open_lake().raw, self._source
        if self._pairing.missing_in_lake or raw.state.shards.get(self.shard, Shard()).is_retired:
            return False
        refuse_withheld_columns(self._table, raw, {self.shard: source})
        place = place_at(raw, self.shard, "scan", source.begin_exact_read(self._context.options.wait))
        with Load(self._config, self._table, raw, place, source.definition(fresh=True)) as load:
            load.commit(stage(load, self._read()))
        self._is_reloaded = True
        return True
