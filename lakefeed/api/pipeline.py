"""`lakefeed.open()` and the object that it returns.

Each method imports its stage when it runs, so that a short command does not wait for the libraries of the others.
"""
# ruff: noqa: PLC0415

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

from lakefeed.api import arguments
from lakefeed.api.arguments import Consent, InitKeywords, Names, TimeSpan, public_call
from lakefeed.api.report import ProgressCallback, Report
from lakefeed.config import Config, Table, load_config
from lakefeed.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from lakefeed.api.dead_letters import Dismissed, Replayed
    from lakefeed.api.ingest import RunReport
    from lakefeed.api.merge import RolledBack
    from lakefeed.api.reset import DropReport, ResetReport
    from lakefeed.api.retire import RetireReport
    from lakefeed.connectors.facts import CheckFinding
    from lakefeed.erase.report import EraseCheck, EraseReport
    from lakefeed.lake.dead_letters import DeadLetterCause
    from lakefeed.lake.heal_journal import HealEntry
    from lakefeed.lake.notes import MergeRun
    from lakefeed.maintain.compact import Compaction
    from lakefeed.model.verify_report import VerifyReport
    from lakefeed.monitor.findings import Finding
    from lakefeed.monitor.status import Status
    from lakefeed.replicate.replicator import ReplicationOutcome
    from lakefeed.setup.init import InitResult
    from lakefeed.snapshot import PollReport, SnapshotReport

AnyReport = TypeVar("AnyReport", bound=Report[Any])


def open(path: str | Path = "lakefeed.yaml") -> Pipeline:
    """Reads a config, and raises `UsageError` if it is missing or wrong. It connects to nothing."""
    return Pipeline(path)


@public_call
def init(path: str | Path = "lakefeed.yaml", **options: Unpack[InitKeywords]) -> InitResult:
    """Writes a config for the Debezium topics on a broker, or adds the new topics to the one at `path`."""
    from lakefeed.api.init import init as init_config

    arguments.require_init_keywords(options)
    return init_config(Path(path), **options)


class Pipeline:
    """The tables of one config, with a method for each command. It holds nothing open, and any thread may use it.

    These keywords mean the same in every method that has them:

    - `table`: a name or several. The default is all tables.
    - `strict`: every table has its turn, and then the worst failure is raised. With `strict=False` the report is
      returned, with the `failures` in it. A wrong call, or a failure of the whole call, always raises.
    - `stop`: an event that another thread sets to end the call. Work that it cuts short counts as a failure.
    - `listen`: HOST:PORT for metrics, health checks and the status page, served until the call returns.
    - `yes`, `confirm`: what cannot be undone needs `yes=True`, or a function that sees the report and returns True.
    """

    def __init__(self, path: str | Path) -> None:
        self._config = _read_config(Path(path))
        self.path = Path(path).absolute()

    def __repr__(self) -> str:
        return f"lakefeed.open({str(self.path)!r})"

    @property
    def tables(self) -> list[str]:
        """The names of the config's tables."""
        return list(self._config.tables)

    # Set up

    def init(self, **options: Unpack[InitKeywords]) -> InitResult:
        """Adds the broker's new Debezium topics to the config, and reads the config again."""
        result = init(self.path, **options)
        self._config = _read_config(self.path)
        return result

    @public_call
    def check(
        self, table: Names = None, *, ignore: Names = None, records: int = 1000, strict: bool = True
    ) -> Report[CheckFinding]:
        """Tests the config and its connections. A finding of the level `failed` or `loss` is a failure."""
        from lakefeed.api.check import check

        arguments.require_range("records", records, 1)
        report = check(self._config, self._select(table), ignore=arguments.names_of(ignore), records=records)
        return _checked(report, strict)

    # Load

    @public_call
    def ingest(
        self,
        table: Names = None,
        *,
        drain: bool = False,
        listen: str | None = None,
        stop: Event | None = None,
        strict: bool = True,
    ) -> RunReport:
        """Consumes the tables' topics into raw: until `stop` is set, or with `drain` up to their present ends."""
        from lakefeed.api.ingest import ingest, summed

        work = partial(ingest, drain=drain, listen=listen)
        return _checked(self._call(work, table, stop, follows_config=not drain, join=summed), strict)

    @public_call
    def snapshot(
        self,
        table: str | None = None,
        *,
        shard: str | None = None,
        missing: bool = False,
        connections: int | None = None,
        rate: int | None = None,
        chunk_rows: int | None = None,
        wait: TimeSpan | None = None,
        restart: bool = False,
        from_: str | Path | None = None,
        taken_at: dt.datetime | str | None = None,
        null: str | None = None,
        escapes: bool | None = None,
        quotes: bool | None = None,
        delimiter: str | None = None,
        timezone: str | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        decimal_comma: bool = False,
        binary: Literal["raw", "hex", "base64", "number"] | None = None,
        encoding: str = "utf-8",
        columns: Names = None,
        ignore_column: Names = None,
        skip_lines: int = 0,
        progress: ProgressCallback | None = None,
        on_note: Callable[[str], None] | None = None,
        stop: Event | None = None,
        strict: bool = True,
    ) -> Report[SnapshotReport]:
        """Loads a table's older rows from its `source`, or from the export at `from_`, a path or a bucket's URL.

        The keywords from `missing` to `restart` are for a scan of the source, and those from `taken_at` to
        `skip_lines` for an export. With `missing` and no `table`, it scans every table that has no snapshot.
        """
        from lakefeed.api.snapshot import from_export, from_sources
        from lakefeed.exports import ExportOptions
        from lakefeed.snapshot import ScanOptions

        if table is None and not (missing and from_ is None and shard is None):
            raise UsageError("Which table?", "Name it, or load all that have no history with --missing.")
        if table is not None:
            arguments.require_one_name(table)
        arguments.require_range("connections", connections, 1, 64)
        arguments.require_range("rate", rate, 0)
        arguments.require_range("chunk_rows", chunk_rows, 1)
        arguments.require_range("skip_lines", skip_lines, 0)
        arguments.require_choice("date_order", date_order, "dmy", "mdy")
        arguments.require_choice("binary", binary, "raw", "hex", "base64", "number")
        export_options = ExportOptions(
            delimiter=delimiter,
            quotes=quotes,
            escapes=escapes,
            null=null,
            encoding=encoding,
            columns=tuple(columns.split(",") if isinstance(columns, str) else columns or ()),
            ignore_columns=tuple(arguments.names_of(ignore_column)),
            skip_lines=skip_lines,
            timezone=timezone,
            date_order=date_order,
            decimal_comma=decimal_comma,
            binary=binary,
        )
        progress, on_note = progress or _ignore, on_note or _ignore
        if table is not None and from_ is not None:
            if missing:
                raise UsageError("--missing scans the source.", "Leave it or --from out.")
            loaded = from_export(
                self._config,
                table,
                str(from_),
                export_options,
                taken_ms=arguments.taken_at_ms(taken_at),
                shard=shard,
                progress=progress,
                on_note=on_note,
                stop=stop,
            )
            self._update_live([table], stop)
            return loaded
        if taken_at is not None or export_options != ExportOptions():
            raise UsageError(
                "Some of these options are for reading an export.", "Name it with --from, or leave them out."
            )
        wait = None if wait is None else arguments.seconds_of("--wait", wait)
        options = ScanOptions(
            **_given(connections=connections, rate=rate, chunk_rows=chunk_rows, wait=wait, restart=restart)
        )
        report = from_sources(
            self._config, table, options, shard=shard, missing=missing, progress=progress, on_note=on_note, stop=stop
        )
        self._update_live((result.table for result in report.results), stop)
        return _checked(report, strict)

    @public_call
    def poll(self, table: Names = None, *, stop: Event | None = None, strict: bool = True) -> Report[PollReport]:
        """Reads what has changed in the tables that have `cassandra.poll`."""
        from lakefeed.api.snapshot import poll

        tables = [chosen for chosen in self._select(table) if table is not None or chosen.poll]
        report = poll(self._config, tables, stop)
        self._update_live((result.table for result in report.results), stop)
        return _checked(report, strict)

    # Publish

    @public_call
    def merge(
        self,
        table: Names = None,
        *,
        date: dt.date | str | None = None,
        wait: TimeSpan = 0,
        engine: Literal["duckdb", "spark"] | None = None,
        dry_run: bool = False,
        stop: Event | None = None,
        strict: bool = True,
    ) -> Report[MergeRun]:
        """Publishes the typed tables: all that is ingested, or as of the end of `date`.

        A table that is still not ready after `wait` fails with `NotReady`. `stop` takes effect between tables.
        """
        from lakefeed.api.merge import merge

        arguments.require_choice("engine", engine, "duckdb", "spark")
        report = merge(
            self._config,
            self._select(table),
            day=None if date is None else self._day(date),
            wait_seconds=arguments.seconds_of("--wait", wait),
            engine=engine,
            dry_run=dry_run,
            stop=stop or Event(),
        )
        if not dry_run:  # A merge may have applied a new snapshot of the connector's.
            self._update_live((run.table for run in report.results if run.state in ("succeeded", "unchanged")), stop)
        return _checked(report, strict)

    @public_call
    def merge_sql(
        self,
        table: Names = None,
        *,
        date: dt.date | str | None = None,
        engine: Literal["duckdb", "spark"] | None = None,
    ) -> str:
        """The script that `merge` would run, as `merge --print-sql` shows it."""
        from lakefeed.api.merge import merge_sql

        arguments.require_choice("engine", engine, "duckdb", "spark")
        return merge_sql(
            self._config, self._select(table), day=None if date is None else self._day(date), engine=engine
        )

    @public_call
    def query(self, sql: str, *, as_of: dt.datetime | dt.date | str | None = None) -> pa.RecordBatchReader:
        """Runs DuckDB SQL on the lake. The stream can be read once, and stays valid without this object."""
        from lakefeed.api.query import query

        return query(self._config, sql, None if as_of is None else arguments.as_of_ms(as_of, self._config.timezone))

    @public_call
    def changes(
        self, table: str, *, since: dt.date | str | None = None, from_version: int | None = None, merged: bool = False
    ) -> pa.RecordBatchReader:
        """The rows of the table's change feed since the end of a day, or from a version on, as a stream like `query`'s.

        Its schema's metadata has the `next_version` to go on from.
        """
        from lakefeed.api.query import changes

        arguments.require_one_name(table)
        start = arguments.start_of_changes(since, from_version, self._config.timezone)
        return changes(self._config, self._select(table)[0], start, merged)

    @public_call
    def replicate(
        self,
        table: Names = None,
        *,
        drain: bool = False,
        workers: int | None = None,
        rate: float | None = None,
        listen: str | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
        strict: bool = True,
    ) -> Report[ReplicationOutcome]:
        """Keeps the tables' targets equal to them: until `stop` is set, or with `drain` until they have caught up."""
        from lakefeed.api.replicate import replicate

        arguments.require_range("workers", workers, 1, 1024)
        arguments.require_range("rate", rate, 0.01)
        report = replicate(
            self._config,
            self._select(table),
            drain=drain,
            workers=workers,
            rate=rate,
            listen=listen,
            progress=progress,
            stop=stop or Event(),
        )
        return _checked(report, strict)

    # Run and watch

    @public_call
    def run(
        self, table: Names = None, *, listen: str | None = None, stop: Event | None = None, strict: bool = True
    ) -> RunReport:
        """Ingests, compacts, merges and monitors on their schedules, until `stop` is set."""
        from lakefeed.api.ingest import summed
        from lakefeed.api.run import run

        return _checked(self._call(partial(run, listen=listen), table, stop, follows_config=True, join=summed), strict)

    @public_call
    def status(self, table: Names = None) -> Status:
        """Where each table stands. A table that is not well is part of the answer, and raises nothing."""
        from lakefeed.api.status import status

        return status(self._config, self._select(table))

    @public_call
    def monitor(
        self,
        table: Names = None,
        *,
        once: bool = False,
        listen: str | None = None,
        stop: Event | None = None,
        strict: bool = True,
    ) -> Report[Finding]:
        """Probes source, Kafka and lake: until `stop` is set, or `once`. Each finding that stays open is a failure."""
        from lakefeed.api.monitor import monitor

        work = partial(monitor, once=once, listen=listen)
        return _checked(self._call(work, table, stop, follows_config=not once), strict)

    @public_call
    def verify(
        self,
        table: Names = None,
        *,
        repair: bool = False,
        target: bool = False,
        rate: int | None = None,
        chunk_rows: int | None = None,
        wait: TimeSpan | None = None,
        settle: TimeSpan | None = None,
        limit: int | None = None,
        restart: bool = False,
        write_times: bool = False,
        progress: ProgressCallback | None = None,
        on_note: Callable[[str], None] | None = None,
        stop: Event | None = None,
        strict: bool = True,
    ) -> Report[VerifyReport]:
        """Compares every value with the source, or with `target` with the targets. A difference is a failure."""
        from lakefeed.api.verify import with_sources, with_targets
        from lakefeed.verify import VerifyOptions

        tables = self._select(table)
        if target:
            return _checked(with_targets(self._config, tables, repair=repair, stop=stop), strict)
        arguments.require_range("rate", rate, 0)
        arguments.require_range("chunk_rows", chunk_rows, 1, 1_000_000)
        arguments.require_range("limit", limit, 0)
        default_wait = 2 * self._config.ingest.interval + dt.timedelta(minutes=2)
        options = VerifyOptions(
            repair=repair,
            wait=arguments.seconds_of("--wait", default_wait if wait is None else wait),
            restart=restart,
            write_times=write_times,
            **_given(
                rate=rate,
                chunk_rows=chunk_rows,
                settle=None if settle is None else arguments.seconds_of("--settle", settle),
                limit=limit,
            ),
        )
        report = with_sources(
            self._config,
            tables,
            options,
            were_named=table is not None,
            progress=progress or _ignore,
            on_note=on_note or _ignore,
            stop=stop,
        )
        if repair:
            self._update_live((result.table for result in report.results), stop)
        return _checked(report, strict)

    # Maintain and repair

    @public_call
    def heal(
        self, table: Names = None, *, dry_run: bool = False, stop: Event | None = None, strict: bool = True
    ) -> Report[HealEntry]:
        """Mends from `source` whatever stops a table or leaves it wrong. A cause that stays is a failure."""
        from lakefeed.api.heal import heal

        tables = self._select(table)
        report = heal(self._config, tables, were_named=table is not None, dry_run=dry_run, stop=stop or Event())
        if not dry_run:
            self._update_live((chosen.name for chosen in tables if chosen.source), stop)
        return _checked(report, strict)

    @public_call
    def compact(self, table: Names = None, *, stop: Event | None = None, strict: bool = True) -> Report[Compaction]:
        """Folds and joins raw files, expires merged days and deletes unused files. `stop` acts between tables."""
        from lakefeed.api.compact import compact

        return _checked(compact(self._config, self._select(table), stop), strict)

    @public_call
    def dlq_list(self, table: Names = None) -> Report[DeadLetterCause]:
        """The dead letters, by cause."""
        from lakefeed.api.dead_letters import list_causes

        return list_causes(self._config, self._select(table))

    @public_call
    def dlq_replay(self, table: Names = None, *, cause: str | None = None, strict: bool = True) -> Report[Replayed]:
        """Decodes dead letters again, under the present config."""
        from lakefeed.api.dead_letters import replay

        report = replay(self._config, self._select(table), cause)
        self._update_live(result.table for result in report.results if result.replayed)
        return _checked(report, strict)

    @public_call
    def dlq_dismiss(
        self, table: Names = None, *, cause: str | None = None, dry_run: bool = False, strict: bool = True
    ) -> Report[Dismissed]:
        """Accepts the loss of dead letters, so that merges no longer wait for them."""
        from lakefeed.api.dead_letters import dismiss

        report = dismiss(self._config, self._select(table), cause, dry_run)
        if not dry_run:  # A new snapshot of the connector's may have waited for them.
            self._update_live(result.table for result in report.results if result.dismissed)
        return _checked(report, strict)

    @public_call
    def rollback(
        self,
        table: Names = None,
        *,
        to: dt.date | str,
        engine: Literal["duckdb", "spark"] | None = None,
        dry_run: bool = False,
        strict: bool = True,
    ) -> Report[RolledBack]:
        """Puts merged tables back to a retained day."""
        from lakefeed.api.merge import rollback

        arguments.require_choice("engine", engine, "duckdb", "spark")
        report = rollback(self._config, self._select(table), day=self._day(to), engine=engine, dry_run=dry_run)
        if not dry_run:
            self._update_live(result.table for result in report.results)
        return _checked(report, strict)

    @public_call
    def retire(
        self,
        table: str,
        *,
        shard: Names,
        keep_rows: bool = False,
        remove_rows: bool = False,
        dry_run: bool = False,
        yes: bool = False,
        confirm: Callable[[RetireReport], bool] | None = None,
    ) -> RetireReport:
        """Stops waiting for shards that are gone or replaced. One of `keep_rows` and `remove_rows` is needed."""
        from lakefeed.api.retire import retire

        arguments.require_one_name(table)
        report = retire(
            self._config,
            self._config.table(table),
            arguments.names_of(shard),
            keep_rows=keep_rows,
            remove_rows=remove_rows,
            dry_run=dry_run,
            consent=partial(arguments.require_consent, yes=yes, confirm=confirm),
        )
        if report.done:
            self._update_live([table])
        return report

    @overload
    def reset(self, table: str, **consent: Unpack[Consent[ResetReport]]) -> ResetReport: ...
    @overload
    def reset(self, table: list[str], **consent: Unpack[Consent[ResetReport]]) -> Report[ResetReport]: ...
    @public_call
    def reset(
        self,
        table: str | list[str],
        *,
        dry_run: bool = False,
        yes: bool = False,
        confirm: Callable[[ResetReport], bool] | None = None,
    ) -> ResetReport | Report[ResetReport]:
        """Empties tables' raw data, so that ingest reads it again from Kafka."""
        from lakefeed.api.reset import reset

        def change(name: str, dry_run: bool, consent: Callable[[ResetReport], None]) -> ResetReport:
            report = reset(self._config, self._config.table(name), dry_run=dry_run, consent=consent)
            if report.done:  # The live table keeps its rows, and notes that it waits.
                self._update_live([name])
            return report

        return arguments.with_consent(table, change, dry_run=dry_run, yes=yes, confirm=confirm)

    @overload
    def drop(
        self, table: str, *, history: bool = False, live: bool = False, **consent: Unpack[Consent[DropReport]]
    ) -> DropReport: ...
    @overload
    def drop(
        self, table: list[str], *, history: bool = False, live: bool = False, **consent: Unpack[Consent[DropReport]]
    ) -> Report[DropReport]: ...
    @public_call
    def drop(
        self,
        table: str | list[str],
        *,
        history: bool = False,
        live: bool = False,
        dry_run: bool = False,
        yes: bool = False,
        confirm: Callable[[DropReport], bool] | None = None,
    ) -> DropReport | Report[DropReport]:
        """Removes tables from the lake and the catalog, or with `history` or `live` only that table of each."""
        from lakefeed.api.reset import drop, drop_history, drop_live

        if history and live:
            raise UsageError("--history and --live each drop one part of a table.", "Run the command once for each.")

        def change(name: str, dry_run: bool, consent: Callable[[DropReport], None]) -> DropReport:
            if history:
                return drop_history(self._config, self._config.table(name), dry_run=dry_run, consent=consent)
            if live:
                return drop_live(self._config, self._config.table(name), dry_run=dry_run, consent=consent)
            return drop(self._config, name, dry_run=dry_run, consent=consent)

        return arguments.with_consent(table, change, dry_run=dry_run, yes=yes, confirm=confirm)

    @public_call
    def erase(
        self,
        table: str,
        *,
        where: str | None = None,
        keys: str | Path | None = None,
        remove_trace: bool = False,
        apply_mask: bool = False,
        dry_run: bool = False,
        yes: bool = False,
        confirm: Callable[[EraseReport], bool] | None = None,
    ) -> EraseReport:
        """Removes from all that the lake stores the keys that meet `where`, or that the file at `keys` lists.

        With neither, it finishes an erasure that was cut short. `remove_trace` takes the keys out of the feed too.
        `apply_mask` removes no row, but applies the table's `mask` to all that is stored.
        """
        from lakefeed.api.erase import erase, mask_stored_values

        arguments.require_one_name(table)
        consent = partial(arguments.require_consent, yes=yes, confirm=confirm)
        chosen = self._config.table(table)
        if apply_mask and (where is not None or keys is not None or remove_trace):
            raise UsageError("--apply-mask concerns all rows, and takes no other choice.", "Run it by itself.")
        if apply_mask:
            report = mask_stored_values(self._config, chosen, dry_run=dry_run, consent=consent)
        else:
            report = erase(
                self._config, chosen, where, keys, remove_trace=remove_trace, dry_run=dry_run, consent=consent
            )
        if report.done or report.resumed:  # The live table has waited meanwhile.
            self._update_live([table])
        return report

    @public_call
    def erase_check(
        self,
        table: str,
        *,
        where: str | None = None,
        keys: str | Path | None = None,
        apply_mask: bool = False,
        strict: bool = True,
    ) -> EraseCheck:
        """Searches the lake for what is left of the erased keys, and for rows that match. Any find is a failure.

        With `apply_mask`, it also searches for values that the table's `mask` hides.
        """
        from lakefeed.api.erase import check

        arguments.require_one_name(table)
        report = check(self._config, self._config.table(table), where, keys, of_mask=apply_mask)
        if strict and (failure := report.failure()):
            raise failure
        return report

    def _call(
        self,
        work: Callable[..., AnyReport],
        table: Names,
        stop: Event | None,
        *,
        follows_config: bool,
        join: Callable[[list[Any]], list[Any]] | None = None,
    ) -> AnyReport:
        """With `follows_config`, the work takes up the tables that are added to the file while it runs."""
        from lakefeed.api.reloading import following_config

        names = None if table is None else [chosen.name for chosen in self._select(table)]

        def call(config: Config, stop: Event) -> AnyReport:
            tables = [config.tables[name] for name in names or config.tables if name in config.tables]
            return work(config, tables, stop=stop)

        if follows_config:
            return following_config(self.path, self._config, stop or Event(), call, join)
        return call(self._config, stop or Event())

    def _update_live(self, names: Iterable[str], stop: Event | None = None) -> None:
        """For a call that may have changed the rows of these tables."""
        if tables := [table for table in map(self._config.table, dict.fromkeys(names)) if table.live]:
            from lakefeed.api.live import update_live, warn_of_troubles

            warn_of_troubles(update_live(self._config, tables, stop or Event()))

    def _select(self, table: Names) -> list[Table]:
        return arguments.tables_of(self._config, table)

    def _day(self, day: dt.date | str) -> dt.date:
        return arguments.day_of(day, self._config.timezone)


@public_call
def _read_config(path: Path) -> Config:
    from lakefeed.connectors import source_schemes

    return load_config(path, source_schemes())


def _checked(report: AnyReport, strict: bool) -> AnyReport:
    if strict:
        report.raise_for_failures()
    return report


def _given(**options: Any) -> dict[str, Any]:
    """Leaves out the options that are None, so that the job's own defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def _ignore(*_: object) -> None:
    """Stands in for a callback that the caller did not give."""
