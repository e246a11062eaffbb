"""The comparison of one shard: a scan, rounds that sort late rows from wrong ones, and the verdict."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow as pa

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.connectors import Key, KeyRange, Source
from lakefeed.connectors.source import not_unique
from lakefeed.errors import NotReady, TableStopped
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.loads import LoadPlace
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.rate_limit import RateLimiter
from lakefeed.retry import retried
from lakefeed.table.completeness.readiness import history_since
from lakefeed.table.current_table import lazily_first
from lakefeed.table.source_shards import place_at
from lakefeed.verify import intervals
from lakefeed.verify.catching_up import Ingestion, await_replica
from lakefeed.verify.checkpoint import Checkpoint, Standing, short_hash
from lakefeed.verify.comparison import RowComparison
from lakefeed.verify.lake_rows import LakeRows, open_rows
from lakefeed.verify.repair import declare_whole, write_corrections
from lakefeed.verify.report import Progress, VerifyOptions, VerifyReport
from lakefeed.verify.scan import Reached, Scan
from lakefeed.verify.suspects import SuspectKeys
from lakefeed.verify.verdict import Verdict

_ROUNDS = 3
_SAVE_SECONDS = 5
_CHUNK_BYTES = 64 << 20
_NEWER_IN_LAKE = "the lake has changes of them from later in the log than the source's position"


@dataclass
class VerifyContext:
    """What the shards of a run share. They take turns, so each may use the same scratch tables in `db`."""

    config: Config
    store: Store
    db: duckdb.DuckDBPyConnection
    options: VerifyOptions
    progress: Progress
    throttle: RateLimiter
    cluster: Callable[[], KafkaCluster]


class ShardCheck:
    """Call `scan`, then `recheck` for as long as it `waits`, then `finish`."""

    def __init__(
        self, context: VerifyContext, table: Table, shard: str, source: Source, report: VerifyReport, at_rest: bool
    ) -> None:
        """`at_rest` says that no change is on its way to the lake, so a difference is one at once."""
        self.table, self.shard, self.source, self.report = table, shard, source, report
        self._context, self._db, self._options, self._at_rest = context, context.db, context.options, at_rest
        self._ingestion: Ingestion | None = None
        self._unready: NotReady | None = None  # why the wait for ingestion ended
        self._assumed = False  # that a silent connector had caught up

    @property
    def waits(self) -> bool:
        return self._ingestion is not None

    def scan(self) -> None:
        context, source = self._context, self.source
        live = open_rows(context.store, self.table, self._db)
        comparison = self._comparison = intervals.exact_if_possible(self._db, self.table, live, source)
        self._suspects = SuspectKeys(self._db, comparison, self.shard)
        standing = self._standing = self._begin(live)
        self.report.resumed_rows += standing.rows
        if standing.scanned:
            self._suspects.restore(self._checkpoint.read(standing.files[0]))
            self._scan = self._scanner(standing.rows)
        else:
            self._read_all(live)
        self.report.rows += standing.rows
        if self._at_rest:
            self._suspects.confirm_all()
        elif self._suspects.count(only_open=True) or comparison.lacking:
            self._watch()

    def recheck(self) -> None:
        ingestion, standing, self._ingestion = self._ingestion, self._standing, None
        assert ingestion
        try:
            ingestion.wait()
        except NotReady as error:
            self._unready = error
            return
        self._assumed |= not ingestion.proved
        live = self._reopen()
        self._suspects.confirm_untouched(live, standing.stamp)
        standing.stamp, standing.rounds = live.raw.state.stamp, standing.rounds + 1
        if standing.rounds < _ROUNDS and self._suspects.count(only_open=True):
            await_replica(self.source, live.raw.state, self.shard, self._options.wait)
            self._suspects.observe(self._fetch(self._suspects.open))
            standing.read_ms = self.source.now().time_ms
            if self._suspects.count(only_open=True):
                self._watch()

    def finish(self) -> None:
        live, comparison, whole = self._reopen(), self._comparison, True
        raw, suspected = live.raw, self._suspects.count() > 0
        shard = raw.state.shards.get(self.shard)
        incomplete = bool(raw.state.open_gaps()) or not shard or history_since(raw.state, shard) is None
        incomplete |= bool(live.plan and live.plan.unknown_rows)
        repairs = self._options.repair and not comparison.lacking and (suspected or incomplete)
        if shard and shard.is_retired:
            repairs = False
            if suspected:
                self.report.note(
                    f"The shard {self.shard} is retired, so it is not repaired. Take its table out of `source`, or "
                    f"bring it back with `lakefeed snapshot {self.table.name} --shard {self.shard}`."
                )
        place = place_at(raw, self.shard, "repair", self.source.position(self._options.wait)) if repairs else None
        pending = self.report.pending
        if suspected:
            whole = self._judge(live, place)
        if self._unready and (self.report.pending > pending or comparison.lacking):
            self.report.fail(self._unready)
        else:
            if place and whole and incomplete and (as_of_ms := self._standing.source_started_ms):
                declare_whole(self._context.config, self.table, raw, place, comparison, as_of_ms)
            self._checkpoint.forget()
        self._note_columns()
        if error := intervals.lost_months(comparison, self.source, self._scan):
            self.report.fail(error)
        self._suspects.drop()

    def _judge(self, live: LakeRows, place: LoadPlace | None) -> bool:
        """Reports the differences, and repairs them if given a place. Returns whether none is left."""
        theirs, report = self._fetch(self._suspects.table), self.report
        verdict = Verdict(
            self._db, self._comparison, self._suspects, live, self.shard, theirs, self._at_rest, not self._unready
        )
        verdict.tell(report, self._options.limit, len(live.raw.state.shards) > 1)
        if self._unready:
            report.pending += verdict.unsure
        elif verdict.unsure:
            report.busy += verdict.unsure
            if names := verdict.unsure_columns():
                report.note(f"Not compared in the rows that changed in every round: {', '.join(names)}.")
        if verdict.found:
            self._note_causes(live.raw)
        return verdict.found == (self._repair(live, place, verdict, theirs) if place else 0)

    def _begin(self, live: LakeRows) -> Standing:
        state, address = live.raw.state, self.source.address
        assert live.plan
        # A truncate, a load, a dropped partition or an edit of these settings changes rows that were compared.
        made_of = [state.generation, live.plan.floors.get(self.shard), self.table.backfill, self.table.renames]
        read_from = [address.server, address.database, self.source.storage()]
        basis = short_hash(repr([*made_of, *read_from, self._comparison.signature]))
        # Where the scan stands is a value of the index, which must not reach the lake if it is masked.
        self._checkpoint = Checkpoint(
            self._context.store, self.table.name, self.shard, not self._comparison.hides_index
        )
        if not self._options.restart and (earlier := self._checkpoint.resume(basis, state)):
            return earlier
        self._checkpoint.forget()
        now = self.source.now()
        return Standing(basis, clock.now_ms(), 0 if now.lag_ms is None else now.time_ms - now.lag_ms, state.stamp)

    def _read_all(self, live: LakeRows) -> None:
        db, comparison, standing = self._db, self._comparison, self._standing
        label = self.table.name if len(live.raw.state.shards) < 2 else f"{self.table.name} ({self.shard})"
        self._context.progress(label, standing.rows, 0)
        store = f"CREATE OR REPLACE TABLE lake AS SELECT {comparison.key_names}, _digest FROM"
        lazily_first(lambda lazily: db.execute(f"{store} ({comparison.lake_rows(live.rows(lazily), self.shard)})"))
        db.execute(f"CREATE OR REPLACE TABLE listed ({comparison.key_columns()}, _digest BIGINT)")
        [(total,)] = db.sql("SELECT count(*) FROM lake").fetchall()
        self._scan = self._scanner(total)
        for path in standing.files:
            db.from_arrow(self._checkpoint.read(path)).insert_into("listed")
        await_replica(self.source, live.raw.state, self.shard, self._options.wait)

        reading = comparison.obstacle is not None
        steps = self._scan.by_reading(standing.after) if reading else self._scan.by_checksums("lake", standing.after)
        saved_at, saved_rows = time.monotonic(), self._listed_rows()
        with closing(steps):
            for step in steps:
                if not isinstance(step, Reached):
                    db.from_arrow(step).insert_into("listed")
                    continue
                standing.rows, standing.after = standing.rows + step.rows, step.upto
                self._context.progress(label, standing.rows, total)
                if step.upto and time.monotonic() - saved_at > _SAVE_SECONDS:
                    self._checkpoint.save(
                        standing, db.sql(f"FROM listed WHERE rowid >= {saved_rows}").to_arrow_reader()
                    )
                    saved_at, saved_rows = time.monotonic(), self._listed_rows()
        if reading:
            db.execute(f"INSERT INTO listed SELECT {comparison.key_names}, NULL FROM lake")
        if self._suspects.repeats_in_lake("listed", "lake"):
            raise TableStopped(
                f"The lake has several rows for one key of {self.table.name}.",
                f"Check `primary_key` and `types`, then run `lakefeed snapshot {self.table.name}`.",
            )
        self._suspects.gather("listed", "lake")
        db.execute("DROP TABLE listed; DROP TABLE lake")
        standing.rows, standing.scanned, standing.read_ms = total, True, self.source.now().time_ms

    def _scanner(self, rows: int) -> Scan:
        expected, size = self.source.size()
        fitting = max(1, _CHUNK_BYTES * max(expected, rows, 1000) // (size + 1))
        throttle = self._context.throttle
        chunk_rows = throttle.chunk_rows(min(self._options.chunk_rows, fitting))
        return Scan(self._db, self._comparison, self.source, throttle, chunk_rows)

    def _listed_rows(self) -> int:
        return int(self._db.sql("SELECT count(*) FROM listed").fetchall()[0][0])

    def _watch(self) -> None:
        context, standing = self._context, self._standing
        self._checkpoint.save(standing, self._db.table(self._suspects.table).to_arrow_reader(), instead=True)
        self._ingestion = Ingestion(
            context.config, context.store, self.table, self.shard, context.cluster(), self._options, standing.read_ms
        )

    def _reopen(self) -> LakeRows:
        live = open_rows(self._context.store, self.table, self._db)
        self.source.definition(fresh=True)
        now = RowComparison(self._db, self.table, live, self.source)
        if (now.signature, now.sent) != (self._comparison.signature, self._comparison.sent):
            raise NotReady(f"The columns of {self.table.name} changed during the comparison.", "Run the command again.")
        return live

    def _fetch(self, wanted: str) -> str:
        """Reads the source's rows that have the keys in `wanted`, and returns the name of their table."""
        comparison = self._comparison
        self._db.execute(
            f"CREATE OR REPLACE TABLE theirs AS SELECT *, 0 AS _pass FROM ({comparison.source_rows(None)})"
        )
        if comparison.can_look_up:
            groups = enumerate(self._suspects.keys(wanted, self._scan.rows))
            batches = ((number, rows) for number, keys in groups for rows in retried(partial(self._look_up, keys)))
        else:
            spans = self._scan.spans(KeyRange(comparison.seek))
            batches = ((0, rows) for span in spans for rows in self._scan.read(span))
        for number, rows in batches:
            query = f"SELECT *, {number} FROM ({comparison.source_rows(rows)}) AS found"
            if not comparison.can_look_up:
                query += f" SEMI JOIN {wanted} AS wanted ON {comparison.same_key('found', 'wanted')}"
            self._db.execute(f"INSERT INTO theirs {query}")
        twice = f"SELECT 1 FROM theirs GROUP BY _pass, {comparison.key_names} HAVING count(*) > 1 LIMIT 1"
        if self._db.sql(twice).fetchall():
            raise not_unique(self.table, self.source.name)
        # Keys that differ only in case find the same row, each in its own pass.
        last = f"SELECT max(rowid) FROM theirs GROUP BY {comparison.key_names}"
        self._db.execute(f"DELETE FROM theirs WHERE rowid NOT IN ({last})")
        return "theirs"

    def _look_up(self, keys: list[Key]) -> list[pa.RecordBatch]:
        self._context.throttle.pay(len(keys))
        names = [pair.source.name for pair in self._comparison.key]
        return list(self.source.look_up(names, keys, self._comparison.digested))

    def _repair(self, live: LakeRows, place: LoadPlace, verdict: Verdict, theirs: str) -> int:
        """Returns how many of the differences are gone."""
        # A newer change mends a busy row, unless it may leave a value out.
        if not (keys := verdict.to_correct(with_busy=live.raw.state.partial and not self._unready)):
            return 0
        stamp, config = live.raw.state.stamp, self._context.config
        write_corrections(config, self.table, live, place, self._db, self._comparison, keys, theirs, self._scan.rows)
        self._suspects.touched(open_rows(self._context.store, self.table, self._db), stamp)
        mended = verdict.mended("touched")
        self.report.repaired += mended
        if verdict.missing and (unknown := [field.name for field in self._comparison.unpaired]):
            self.report.note(f"The rows that were missing have null in {', '.join(unknown)}, which cannot be read.")
        if left := verdict.found - mended:
            cause = "the lake holds their keys only as hashes" if self._comparison.hides_key else _NEWER_IN_LAKE
            fix = f"Load the table anew with `lakefeed snapshot {self.table.name}`."
            self.report.fail(TableStopped(f"Corrections did not mend {left:,} rows: {cause}.", fix))
        return mended

    def _note_columns(self) -> None:
        comparison, report = self._comparison, self.report
        if comparison.obstacle:
            report.note(f"The rows were read out of the source, since {comparison.obstacle}.")
        report.left_out |= comparison.left_out
        if comparison.left_out:
            report.note(f"Not compared: {', '.join(f'{name} ({why})' for name, why in comparison.left_out.items())}.")
        if comparison.lacking and not self._unready:
            report.missing_columns += [name for name in comparison.lacking if name not in report.missing_columns]
            report.note(
                f"The lake lacks the columns {', '.join(comparison.lacking)}, so no row can be repaired. If the "
                "connector leaves them out, copy its column.exclude.list to the table's `debezium` settings; if they "
                f"are new, run `lakefeed snapshot {self.table.name}`."
            )

    def _note_causes(self, raw: RawTable) -> None:
        if raw.state.dead_letters:
            self.report.note("The table has dead letters, which may be the cause: see `lakefeed dlq list`.")
        if self._assumed:
            self.report.note(
                "The connector was silent and counted as caught up. If it is stopped, these rows may only be late."
            )
