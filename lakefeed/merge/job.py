"""One table's merge, from the checks to the record of how it went."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

from lakefeed import clock, retry
from lakefeed.catalogs import catalogs_of
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, NotReady, TableStopped, explained
from lakefeed.lake import paths
from lakefeed.lake.merged import Manifest, MergedTable, Version
from lakefeed.lake.notes import MergeRun, Notes
from lakefeed.lake.publish import publish
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.lake.written_under import (
    commit_config,
    folded_across,
    record_config,
    require_same_mode,
    with_recorded_retain,
)
from lakefeed.table.completeness.readiness import (
    Readiness,
    has_history,
    lost_schema_changes,
    require_no_loss,
    require_no_scan_across,
    require_schema_changes,
    require_whole,
)
from lakefeed.table.completeness.undated import require_all_rows
from lakefeed.table.engines.base import WrittenVersion
from lakefeed.table.history.build import publish_history
from lakefeed.table.plan import Plan, version_to_build_on
from lakefeed.table.transformed import fingerprint, write_transformed
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)


class AlreadyPassed(LakefeedError):
    pass


@dataclass
class MergeOutcome:
    runs: list[MergeRun]  # one for each day that was caught up on
    error: LakefeedError | None = None


class Merger:
    """Serves one round of merges. It keeps a connection to Kafka and what it has seen of other tables, so close it
    after the round, and make a new one for the next.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        readiness: Readiness | None = None,
        engine: str | None = None,
        dry_run: bool = False,
    ) -> None:
        """`engine` overrides each table's own. A `dry_run` builds the version and deletes it again."""
        self.config, self.store, self.engine, self.dry_run = config, store, engine, dry_run
        self.readiness = readiness or Readiness(config, store)
        self._catalogs = catalogs_of(config, store)

    def close(self) -> None:
        self.readiness.close()

    def merge(self, table: Table, day: date | None) -> MergeOutcome:
        """Never raises: one table's failure must not keep the others from merging."""
        outcome, notes = MergeOutcome([]), Notes(self.store, table.name)
        run = self._new_run(table, day)
        try:
            generation = RawTable(self.store, table.name).state.generation if day else None
            for due in self._days(table, day):
                run = self._new_run(table, due)
                try:
                    retry.retried(partial(self._attempt, table, run, generation), policy=retry.WHOLE_MERGE)
                except TableStopped as stop:
                    if due == day:
                        raise
                    # A load mends a table only from its own time on, so a missed day must not block those after it.
                    _log.warning("missed day not published: %s", stop.cause, extra={"table": table.name, "day": due})
                    continue
                if due == day and not self.dry_run:  # after an unchanged merge too, so that a failed sync heals
                    self._catalogs.sync_published(table, model_of(table))
                self._finish(run, outcome, notes)
        except Exception as error:
            _log.debug("merge failed", exc_info=True)
            outcome.error = explained(error)
            run.state, run.message = "waiting" if isinstance(error, NotReady) else "failed", str(outcome.error)
            self._finish(run, outcome, None if isinstance(error, AlreadyPassed) else notes)
            if isinstance(error, TableStopped) and not self.dry_run:
                with suppress(Exception):  # earlier days, or the table without its history, may have been published
                    self._catalogs.sync(table, model_of(table))
        return outcome

    def _open_raw(self, table: Table) -> RawTable:
        """With the present config in its record, and checked against it."""
        raw = RawTable(self.store, table.name)
        if not self.dry_run:
            commit_config(self.config, table, raw)
        record_config(self.config, table, raw, raw.state)
        require_same_mode(table, raw.state)
        return raw

    def _new_run(self, table: Table, day: date | None) -> MergeRun:
        cutoff_ms = clock.end_of(day, self.config.timezone) if day else None
        return MergeRun(table.name, "failed", day, cutoff_ms, clock.now_ms(), engine=self.engine or table.engine)

    def _finish(self, run: MergeRun, outcome: MergeOutcome, notes: Notes | None) -> None:
        run.finished_ms = clock.now_ms()
        outcome.runs.append(run)
        try:
            if notes and not self.dry_run:
                notes.record_run(run)
        except (OSError, LakefeedError) as error:
            _log.warning("the run was not recorded: %s", explained(error), extra={"table": run.table})

    def _days(self, table: Table, day: date | None) -> list[date | None]:
        """The day, after those that were missed."""
        if day is None:
            return [None]
        merged, raw, zone = MergedTable(self.store, table.name), self._open_raw(table), self.config.timezone
        require_whole(table, raw.state)
        if self._passed(merged, raw, day):
            raise AlreadyPassed(
                f"{table.name} already holds changes from after {day}.",
                f"Merge a later day, or go back with `lakefeed rollback --table {table.name} --to DAY`.",
            )
        require_no_loss(table, raw.state, clock.end_of(day, zone))
        if error := folded_across(raw, clock.end_of(day, zone)):
            raise error
        require_schema_changes(table, raw, clock.end_of(day, zone))
        self.readiness.require_day(table, raw, day)
        last = merged.state.last_day if merged.state and merged.state.generation == raw.state.generation else None
        missed = [last + timedelta(days) for days in range(1, (day - last).days)] if last and not self.dry_run else []
        wanted = (
            d
            for d in missed
            if has_history(table, raw.state, clock.end_of(d, zone))
            and not (raw.state.blind_at(clock.end_of(d, zone)) or self._passed(merged, raw, d))
            and not raw.state.scan_across(clock.end_of(d, zone))
            and not lost_schema_changes(table, raw, clock.end_of(d, zone))
            and not folded_across(raw, clock.end_of(d, zone))
        )
        return [*wanted, day]

    def _passed(self, merged: MergedTable, raw: RawTable, day: date) -> bool:
        state = merged.state
        if state is None or state.generation != raw.state.generation:
            return False
        return day < (state.last_day or day) or merged.manifest(state.current).source_ms >= clock.end_of(
            day, self.config.timezone
        )

    def _attempt(self, table: Table, run: MergeRun, generation: str | None) -> None:
        """`generation` is that of the raw table which was found ready for the day."""
        merged = MergedTable(self.store, table.name)
        raw = self._open_raw(table)
        table = with_recorded_retain(table, raw.state)
        if generation and raw.exists and raw.state.generation != generation:
            raise NotReady(f"{table.name} was reset during the merge, and waits for ingest to read it again.")
        run.offsets, run.dead_letters = raw.state.offsets, raw.state.dead_letters
        require_whole(table, raw.state)
        require_schema_changes(table, raw, run.cutoff_ms)
        if run.cutoff_ms and (error := folded_across(raw, run.cutoff_ms)):
            raise error
        if run.cutoff_ms:
            require_no_scan_across(table, raw.state, run.cutoff_ms)
        if run.day and self._passed(merged, raw, run.day):
            raise AlreadyPassed(f"Another merge took {table.name} past {run.day}.")
        current = version_to_build_on(merged, raw.state)
        previous = merged.manifest(current) if current else None
        self.readiness.require_nothing_left_unread(table, raw.state)
        if run.day is None:
            require_all_rows(self.readiness, table, raw, merged, previous)
        resnapshots = self.readiness.resnapshots(table, raw, previous, run.cutoff_ms)
        model = model_of(table)
        plan = model.plan(table, raw, merged, run.cutoff_ms, resnapshots)
        if plan is None:
            run.state, run.message = "skipped", "It has neither events nor a snapshot yet."
            return
        model.check_rows(self.config, table, raw, plan, remember=not self.dry_run)
        run.changes, run.message = plan.column_changes(), model.merge_note(table, raw)
        transform = fingerprint(table.transform)
        if current and previous and not plan.pending and not plan.rewrites_base and current.transform == transform:
            folder, manifest = current.folder, previous
            run.state = "unchanged" if run.day in (None, current.day) else "succeeded"
        else:
            folder = merged.new_folder()
            manifest = self._build(table, plan, raw, merged, folder, run)
            run.state = "succeeded"
        run.rows = manifest.rows
        if self.dry_run:
            if not current or folder != current.folder:
                merged.delete(folder)
            run.message = f"Dry run: nothing was published. {run.message}".strip()
            return
        model.record_merge(table, raw)
        if run.state == "succeeded":
            version = Version(folder, plan.cursor, clock.now_ms(), run.day, transform)
            publish(merged, raw.state.generation, version, manifest, clock.millis(table.retain))
        if table.mode == "history":
            publish_history(self.config, table, raw, merged, plan, folder)
        if run.day:
            self.readiness.forget_before(table, run.day)

    def _build(
        self, table: Table, plan: Plan, raw: RawTable, merged: MergedTable, folder: str, run: MergeRun
    ) -> Manifest:
        whole = merged.untransformed() if table.transform else merged
        try:
            if table.transform:  # After a kill, the sweep finds the whole rows by their published folder.
                self.store.write_document(merged.path(paths.transformed_marker(folder)), True)
            written = model_of(table).write_version(self.config, plan, raw, whole, folder, run.engine)
            manifest = _manifest(plan, written)
            whole.write_manifest(folder, manifest)
            rows = manifest.rows
            if table.transform:
                manifest = write_transformed(self.config, table.transform, merged, folder, manifest)
        except BaseException:
            merged.delete(folder)
            _require_base_files(plan, merged)
            raise
        run.inserted, run.updated = written.inserted, written.updated
        run.deleted = (plan.previous.rows if plan.previous else 0) + written.inserted - rows
        return manifest


def _require_base_files(plan: Plan, merged: MergedTable) -> None:
    """After a failure. An engine reports a file that was deleted by hand as it does an outage of the storage."""
    with suppress(OSError):
        if plan.base and plan.base.paths and MergedTable(merged.store, plan.table).state == merged.state:
            stored = {entry.path for entry in merged.store.list(paths.parent_of(plan.base.paths[0]))}
            if lost := [path for path in plan.base.paths if path not in stored]:
                raise TableStopped(
                    f"{merged.store.url(lost[0])} is gone.",
                    f"Restore it, and never VACUUM a merged table; or run `lakefeed reset {plan.table}`.",
                )


def _manifest(plan: Plan, written: WrittenVersion) -> Manifest:
    # A session can stamp its changes with any time, and one in the future would make every day a passed one.
    newest = min(max([plan.declared_ms, *(file.last_ms for file in plan.pending)]), clock.now_ms())
    if plan.cursor.cutoff_ms is not None:
        newest = min(newest, plan.cursor.cutoff_ms - 1)
    return Manifest(
        plan.columns,
        [plan.fields[at].name for at in plan.key],
        written.files,
        written.clustered,
        max(newest, plan.previous.source_ms if plan.previous and plan.merged else 0),
        {shard: floor.order for shard, floor in plan.floors.items()},
        plan.through,
        plan.renames,
        plan.resnapshots,
    )
