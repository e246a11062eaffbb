"""One pass that makes a table's entries in a metastore or in Glue equal to what the lake holds."""

import logging
import time
from collections.abc import Callable, Sequence

import pyarrow as pa

from lakefeed.catalogs.hive import views
from lakefeed.catalogs.hive.database import MetastoreDatabase
from lakefeed.catalogs.hive.entries import (
    CatalogNames,
    MetastoreEntry,
    days_entry,
    delta_entry,
    fits_hive,
    require_fit,
    version_entry,
)
from lakefeed.catalogs.hive.twins import find_plain_files, find_twins, needs_twins
from lakefeed.config import Config, Table
from lakefeed.errors import Conflict, LakefeedError, NotReady, TableStopped, Unavailable, UsageError
from lakefeed.lake import paths
from lakefeed.lake.live import LiveState
from lakefeed.lake.live_progress import live_note, undamaged_state
from lakefeed.lake.merged import MergedTable, Version
from lakefeed.lake.raw import DEFINITION as RAW_DEFINITION
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.table.model import TableModel

_log = logging.getLogger(__name__)


class _FilesMissing(Exception):
    """An entry must stay as it is, until a merge or a compaction has written the files that it needs."""


class SyncPass:
    def __init__(
        self, config: Config, store: Store, table: Table, model: TableModel, metastore: MetastoreDatabase, int96: bool
    ) -> None:
        self._config, self._store, self._table, self._model, self._metastore = config, store, table, model, metastore
        self._int96 = int96
        self._names = names = CatalogNames(table.name)
        # The metastore is read before the lake, so that an older state never replaces a newer.
        self._stored = {name: metastore.get(name) for name in (*names.fixed, *metastore.names(names.base_prefix))}
        self._merged = MergedTable(store, table.name)
        self._history = MergedTable(store, table.name, paths.HISTORY)
        self._raw = RawTable(store, table.name)
        self.lacks_files = False

    def run(self) -> bool:
        """False if another version was published meanwhile, so that another pass is needed."""
        errors = []
        steps: list[Callable[[], None]] = [
            self._put_latest_version,
            self._put_days,
            self._put_delta_table,
            self._put_raw_table,
            self._put_history,
            self._put_live_view,
        ]
        for step in steps:
            try:
                step()
            except _FilesMissing:
                self.lacks_files = True
            except (Conflict, Unavailable):
                raise
            except LakefeedError as error:
                errors.append(error)
        if self._published_meanwhile():
            return False
        self._drop_old_bases()
        if errors:
            raise errors[0]
        return True

    def _published_meanwhile(self) -> bool:
        before = self._merged.state
        self._merged.refresh()
        now = self._merged.state
        return (before and (before.current, before.days)) != (now and (now.current, now.days))

    def _put_latest_version(self) -> None:
        if self._merged.state:
            self._put(self._checked_entry(self._names.table, self._merged, self._merged.state.current))

    def _put_days(self) -> None:
        state, name = self._merged.state, self._names.days
        if state and (state.days or self._metastore.owns(self._stored[name])):
            days = [self._entry(str(day.day), self._merged, day) for day in state.days]
            manifests = [self._merged.manifest(version) for version in (*state.days, state.current)]
            latest = self._checked_entry(name, self._merged, state.current)
            self._put(days_entry(name, self._merged, latest, days, manifests))

    def _put_delta_table(self) -> None:
        if self._merged.state:
            schema = self._merged.manifest(self._merged.state.current).schema
            self._put_delta_entry(self._names.delta, self._merged.folder, schema)

    def _put_raw_table(self) -> None:
        if self._raw.exists:
            self._put_delta_entry(self._names.raw, self._raw.folder, RAW_DEFINITION.schema, RAW_DEFINITION.partition_by)

    def _put_history(self) -> None:
        if self._history.state:
            self._put(self._checked_entry(self._names.history, self._history, self._history.state.current))

    def _put_live_view(self) -> None:
        """The live table's entry comes before the view that reads it, and goes after that view."""
        live = undamaged_state(self._store, self._table.name) if self._table.live else None
        if live:
            self._put_delta_entry(self._names.live_delta, paths.live(self._table.name), live.schema.arrow)
            self._put_view_of_live_table(live)
        else:
            self._put_generated_view()
            if self._stored[self._names.live_delta]:
                self._metastore.drop(self._names.live_delta)

    def _put_view_of_live_table(self, live: LiveState) -> None:
        """A live table that is held up is stale, so the view reads it then only to bridge a reset."""
        table, note = self._table, live_note(self._store, self._table.name)
        if note is None or (note.trouble == "waiting" and live.generation != self._raw.state.generation):
            self._put(views.live_table_view(self._config, table, live.schema.columns))
        elif note.trouble == "stopped" or table.transform or not self._model.has_portable_sql:
            self._put(views.refusing_view(table, live.schema.columns, f"{note.cause} {note.fix}"))
        else:
            self._put_generated_view()

    def _put_generated_view(self) -> None:
        """If no right view can be made, the old one is replaced by a view that fails with the reason."""
        if not self._model.has_portable_sql and self._metastore.owns(self._stored[self._names.live]):
            why = f"{self._table.name} is {self._model.description}, whose view needs a live table. Set `live: true`."
            self._put(views.refusing_view(self._table, [], why))
        if not (self._model.has_portable_sql and self._raw.exists):
            return
        if not self._metastore.owns(self._metastore.get(self._names.raw)):
            return  # the view would read someone else's table
        try:
            refusal = self._put_working_view()
        except (TableStopped, NotReady, UsageError) as error:
            refusal = str(error)
        state = self._merged.state
        if refusal is not None and (self._stored[self._names.live] or state):
            columns = self._merged.manifest(state.current).columns if state else []
            fitting = [column for column in columns if fits_hive(column.name)]
            self._put(views.refusing_view(self._table, fitting, refusal))

    def _put_working_view(self) -> str | None:
        """Returns None, or the reason why there can be no view."""
        table, merged, model = self._table, self._merged, self._model
        planned = views.view_plan(table, model, merged)
        if planned is None:
            return f"{table.name} has neither events nor a snapshot yet."
        plan, raw = planned
        if plan_with_files := model.plan(table, self._raw, merged):
            model.check_rows(self._config, table, self._raw, plan_with_files)
        # The view's text fits one merged version, so that version gets a table of its own, the view's base.
        # Trino and Spark can do without twins, so the view waits only for some folder with all the files.
        if plan.base:
            version = plan.base.version
            self._put(self._checked_entry(self._names.base(version), merged, version, wait_for_twins=False))
        view = views.live_view(self._config, table, plan, raw)
        if self._metastore.put_if_it_fits(view, self._stored[view.name]):
            return None
        too_long = f"The view of {table.name} is longer than the catalog allows."
        _log.warning(too_long, extra={"table": table.name})
        return too_long

    def _drop_old_bases(self) -> None:
        """The base before the present one stays for `keep_versions`, for queries that are being planned."""
        metastore = self._metastore
        bases = {
            name: metastore.changed_at(stored)
            for name, stored in self._stored.items()
            if name not in self._names.fixed and metastore.owns(stored)
        }
        view, state = metastore.get(self._names.live), self._merged.state
        used = {metastore.properties(view).get(views.BASE), state and self._names.base(state.current)}
        unused = sorted(bases.keys() - used, key=lambda name: bases[name])
        if view and time.time() - metastore.changed_at(view) < self._config.compact.keep_versions.total_seconds():
            unused = unused[:-1]
        for base in unused:
            metastore.drop(base)

    def _checked_entry(
        self, name: str, merged: MergedTable, version: Version, *, wait_for_twins: bool = True
    ) -> MetastoreEntry:
        """As `_entry`, but raises if Hive cannot hold the name of some column."""
        require_fit(merged.name, (column.name for column in merged.manifest(version).columns))
        return self._entry(name, merged, version, wait_for_twins=wait_for_twins)

    def _entry(
        self, name: str, merged: MergedTable, version: Version, *, wait_for_twins: bool = True
    ) -> MetastoreEntry:
        """A table over a version's files, or over their twins if Hive needs those."""
        manifest, twins = merged.manifest(version), None
        if self._int96 and needs_twins(manifest):
            twins = find_twins(merged, version.folder)
            if twins is None and wait_for_twins:
                raise _FilesMissing
        if (files := twins or find_plain_files(merged, version.folder, manifest)) is None:
            raise _FilesMissing
        return version_entry(name, merged, manifest.schema, files)

    def _put_delta_entry(self, name: str, folder: str, schema: pa.Schema, partition_by: Sequence[str] = ()) -> None:
        listed = schema if self._metastore.lists_delta_columns else None
        self._put(delta_entry(name, self._store, folder, listed, partition_by))

    def _put(self, entry: MetastoreEntry) -> None:
        self._metastore.put(entry, self._stored.get(entry.name))
