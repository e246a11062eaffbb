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
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.delta.actions import AddChanges
from lakefeed.lake.erasures import ErasureFence
from lakefeed.lake.merged import Manifest, MergedTable, Version
from lakefeed.lake.notes import MergeRun, TableNotes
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
from lakefeed.merge.version import build_version
from lakefeed.table.completeness.ingested import IngestProgress
from lakefeed.table.completeness.known_rows import (
    has_history,
    lost_schema_changes,
    require_no_loss,
    require_no_scan_across,
    require_schema_changes,
    require_whole,
)
from lakefeed.table.completeness.readiness import Readiness
from lakefeed.table.completeness.undated import require_all_rows
from lakefeed.table.history.build import publish_history
from lakefeed.table.plan import Plan, version_to_build_on
from lakefeed.table.transformed import fingerprint
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)


class AlreadyPassed(LakefeedError):
    """The merged table already holds changes from after the day that was asked for."""


@dataclass
class MergeOutcome:
    runs: list[MergeRun]  # one for each missed day that was made up for, and then the one that was asked for
    error: LakefeedError | None = None


class Merger:
    """Serves one round of merges. It keeps a connection to Kafka and what it has seen of other tables, so close it
    after the round, and make a new one for the next.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        *,
        engine: str | None = None,
        dry_run: bool = False,
        kafka: KafkaCluster | None = None,
    ) -> None:
        """`engine` overrides each table's own. A `dry_run` builds the version and deletes it again.

        `kafka` is a connection to use in place of one of its own. It is left open.
        """
        self.config, self.store, self.engine, self.dry_run = config, store, engine, dry_run
        self._ingest = IngestProgress(config, store, kafka)
        self._readiness = Readiness(config, store, self._ingest)
        self._catalogs = catalogs_of(config, store)

    def close(self) -> None:
        self._ingest.close()

    def merge(self, table: Table, day: date | None) -> MergeOutcome:
        """Merges up to the end of `day`, or all that is ingested.

        It never raises, because one table's failure must not keep the others from merging.
        """
        outcome, notes = MergeOutcome([]), TableNotes(self.store, table.name)
        run = self._new_run(table, day)
        try:
            generation = RawTable(self.store, table.name).state.generation if day else None
            for due in self._days_to_merge(table, day):
                run = self._new_run(table, due)
                try:
                    retry.retried(partial(self._attempt, table, run, generation), policy=retry.WHOLE_MERGE)
                except TableStopped as stop:
                    if due == day:
                        raise
                    # A load mends a table only from its own time on, so a missed day must not block those after it.
                    _log.warning("missed day not published: %s", stop.cause, extra={"table": table.name, "day": due})
                    continue
                if due == day and not self.dry_run:  # even if nothing changed, which mends an earlier failed sync
                    self._catalogs.sync_published(table, model_of(table))
                self._finish(run, outcome, notes)
        except Exception as error:
            _log.debug("merge failed", exc_info=True)
            outcome.error = explained(error)
            run.state, run.message = "waiting" if isinstance(error, NotReady) else "failed", str(outcome.error)
            run.fix = outcome.error.fix
            self._finish(run, outcome, None if isinstance(error, AlreadyPassed) else notes)
            if isinstance(error, TableStopped) and not self.dry_run:
                with suppress(Exception):  # earlier days, or the table without its history, may have been published
                    self._catalogs.sync(table, model_of(table))
        return outcome

    def checked_plan(self, table: Table, raw: RawTable, merged: MergedTable) -> Plan | None:
        """The plan of a merge without a date. It raises what that merge would, before it reads any row."""
        record_config(self.config, table, raw, raw.state)
        require_same_mode(table, raw.state)
        return self._plan(table, self._new_run(table, None), raw, merged)

    def _open_raw(self, table: Table) -> RawTable:
        """Records the present config in raw, and raises if raw was written under one that conflicts with it."""
        raw = RawTable(self.store, table.name)
        if not self.dry_run:
            commit_config(self.config, table, raw)
        record_config(self.config, table, raw, raw.state)
        require_same_mode(table, raw.state)
        return raw

    def _new_run(self, table: Table, day: date | None) -> MergeRun:
        cutoff_ms = clock.end_of(day, self.config.timezone) if day else None
        return MergeRun(table.name, "failed", day, cutoff_ms, clock.now_ms(), engine=self.engine or table.engine)

    def _finish(self, run: MergeRun, outcome: MergeOutcome, notes: TableNotes | None) -> None:
        run.finished_ms = clock.now_ms()
        outcome.runs.append(run)
        try:
            if notes and not self.dry_run:
                notes.record_run(run)
        except (OSError, LakefeedError) as error:
            _log.warning("the run was not recorded: %s", explained(error), extra={"table": run.table})

    def _days_to_merge(self, table: Table, day: date | None) -> list[date | None]:
        """The missed days that can still be merged, and then `day`. Raises if `day` itself cannot be merged yet."""
        if day is None:
            return [None]
        merged, raw = MergedTable(self.store, table.name), self._open_raw(table)
        cutoff_ms = clock.end_of(day, self.config.timezone)
        require_whole(table, raw.state)
        if self._has_passed(merged, raw, day):
            raise AlreadyPassed(
                f"{table.name} already holds changes from after {day}.",
                f"Merge a later day, or go back with `lakefeed rollback --table {table.name} --to DAY`.",
            )
        require_no_loss(table, raw.state, cutoff_ms)
        if error := folded_across(raw, cutoff_ms):
            raise error
        require_schema_changes(table, raw, cutoff_ms)
        self._readiness.require_day(table, raw, day)
        last = merged.state.last_day if merged.state and version_to_build_on(merged, raw.state) else None
        if last is None or self.dry_run:
            return [day]
        missed = (last + timedelta(days) for days in range(1, (day - last).days))
        return [*(earlier for earlier in missed if self._can_make_up(table, merged, raw, earlier)), day]

    def _can_make_up(self, table: Table, merged: MergedTable, raw: RawTable, day: date) -> bool:
        """True if raw can still tell the rows at the end of a missed day."""
        cutoff_ms = clock.end_of(day, self.config.timezone)
        return has_history(table, raw.state, cutoff_ms) and not (
            raw.state.lost_interval_at(cutoff_ms)
            or self._has_passed(merged, raw, day)
            or raw.state.scan_across(cutoff_ms)
            or lost_schema_changes(table, raw, cutoff_ms)
            or folded_across(raw, cutoff_ms)
        )

    def _has_passed(self, merged: MergedTable, raw: RawTable, day: date) -> bool:
        """True if the published version is of a later day, or holds a change from after this one."""
        version = version_to_build_on(merged, raw.state)
        if merged.state is None or version is None:
            return False
        if merged.state.last_day and day < merged.state.last_day:
            return True
        return merged.manifest(version).source_ms >= clock.end_of(day, self.config.timezone)

    def _attempt(self, table: Table, run: MergeRun, generation: str | None) -> None:
        fence = ErasureFence(self.store, table.name)
        with fence.explaining_failures():
            self._merge_once(table, run, generation, MergedTable(self.store, table.name, fence=fence))

    def _merge_once(self, table: Table, run: MergeRun, generation: str | None, merged: MergedTable) -> None:
        """Checks, plans, builds and publishes. `generation` is that of the raw table which was found ready."""
        raw = self._open_raw(table)
        table, model = with_recorded_retain(table, raw.state), model_of(table)
        if generation and raw.exists and raw.state.generation != generation:
            raise NotReady(f"{table.name} was reset during the merge, and waits for ingest to read it again.")
        run.offsets, run.dead_letters = raw.state.offsets, raw.state.dead_letters

        current = version_to_build_on(merged, raw.state)
        previous = merged.manifest(current) if current else None
        plan = self._plan(table, run, raw, merged)
        if plan is None:
            run.state, run.message = "skipped", "It has neither events nor a snapshot yet."
            return
        model.check_rows(self.config, table, raw, plan, remember=not self.dry_run)
        run.changes = plan.column_changes()
        if plan.declarations:
            plan.declarations.require_source_asked()
            run.message = plan.declarations.left_out_note()

        transform = fingerprint(table)
        change_files: list[AddChanges] = []
        if current and previous and not plan.pending and not plan.rewrites_base and current.transform == transform:
            folder, manifest = current.folder, previous  # a new day then only gives this version another date
            run.state = "unchanged" if run.day in (None, current.day) else "succeeded"
        else:
            built = build_version(self.config, table, plan, raw, merged, run.engine)
            folder, manifest, change_files = built.folder, built.manifest, built.change_files
            run.inserted, run.updated, run.deleted = built.inserted, built.updated, built.deleted
            run.state = "succeeded"
        run.rows = manifest.rows
        if self.dry_run:
            if not current or folder != current.folder:
                merged.delete(folder)
                merged.discard(change_files)
            run.state = "planned" if run.state == "succeeded" else run.state
            return

        if plan.declarations:
            plan.declarations.record_merge()
        if run.state == "succeeded":
            latest_ms = max([manifest.source_ms, *(floor.source_ms for floor in plan.floors.values())])
            version = Version(folder, plan.cursor, clock.now_ms(), run.day, transform, latest_ms)
            publish(merged, raw.state.generation, version, manifest, clock.millis(table.retain), change_files)
        if table.mode == "history":
            publish_history(self.config, table, raw, merged, plan, folder, run.engine)
        if run.day:
            self._ingest.forget_before(table, run.day)

    def _plan(self, table: Table, run: MergeRun, raw: RawTable, merged: MergedTable) -> Plan | None:
        current = version_to_build_on(merged, raw.state)
        previous = merged.manifest(current) if current else None
        self._require_complete(table, run, merged, raw, previous)
        resnapshots = self._readiness.resnapshots(table, model_of(table), raw, previous, run.cutoff_ms)
        return model_of(table).plan(table, raw, merged, run.cutoff_ms, resnapshots)

    def _require_complete(
        self, table: Table, run: MergeRun, merged: MergedTable, raw: RawTable, previous: Manifest | None
    ) -> None:
        """Some of this was checked when the days were chosen, but other processes may have written since."""
        require_whole(table, raw.state)
        require_schema_changes(table, raw, run.cutoff_ms)
        if run.cutoff_ms:
            if error := folded_across(raw, run.cutoff_ms):
                raise error
            require_no_scan_across(table, raw.state, run.cutoff_ms)
        if run.day and self._has_passed(merged, raw, run.day):
            raise AlreadyPassed(f"Another merge took {table.name} past {run.day}.")
        self._readiness.require_nothing_left_unread(table, model_of(table), raw.state)
        if run.day is None:
            was_reset = merged.state is not None and previous is None
            require_all_rows(self._readiness, table, raw, previous.through if previous else (), was_reset=was_reset)
