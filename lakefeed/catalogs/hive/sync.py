"""Makes the metastore's entries of a table equal to what the lake holds. Any process may, at any time."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from lakefeed import retry
from lakefeed.catalogs.hive.entries import (
    CatalogNames,
    MetastoreEntry,
    days_entry,
    delta_entry,
    fits_hive,
    hive_name,
    require_fit,
    version_entry,
)
from lakefeed.catalogs.hive.twins import HiveFiles, find_twins, needs_twins, write_twins
from lakefeed.config import Config, Table
from lakefeed.errors import Conflict, LakefeedError, NotReady, TableStopped, Unavailable, UsageError, explained
from lakefeed.lake import paths
from lakefeed.lake.merged import MergedTable, Version
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.table.doubts.checks import check_rows
from lakefeed.table.engines.base import files_at_once
from lakefeed.table.whole_rows.plan import make_plan

if TYPE_CHECKING:
    from lakefeed.catalogs.hive.metastore import Metastore

_log = logging.getLogger(__name__)


class _TwinsMissing(Exception):
    """An entry must stay as it is, until a merge or a compaction has written the files that it needs."""


def sync_catalog(config: Config, store: Store, table: Table, may_write_files: bool = True) -> None:
    """An entry that cannot be made does not keep the others back; its error is raised after them."""
    if not config.metastore:
        return
    backoff = retry.Backoff(retry.CATALOG_SYNC)
    while True:
        # The twins come before the connection, since a metastore hangs up on a client that is silent for long.
        errors = _write_missing_twins(config, store, table) if may_write_files else []
        settled = False
        with _open(config, store, table) as metastore, suppress(Conflict):
            sync = _Sync(config, store, table, metastore)
            settled = sync.run() and not (may_write_files and sync.lacks_twins)
        if errors:
            raise errors[0]
        if settled:
            return
        if not backoff.wait():
            raise Conflict(
                f"Other processes kept changing {table.name} and its entries in the metastore.", "Try again."
            )


def sync_published(config: Config, store: Store, table: Table) -> None:
    """After a merge or a rollback, which a failure here does not undo."""
    try:
        sync_catalog(config, store, table)
    except LakefeedError as error:
        cause = f"The Delta table is published, but not all of its entries in the metastore. {error.cause}"
        raise type(error)(cause, f"{error.fix} The next merge or compaction catches up.".strip()) from None


def named_folders(config: Config, store: Store, table: Table) -> set[str]:
    """The URLs, as the store spells them, of the versions' folders that the table's entries point into."""
    if not config.metastore:
        return set()
    names, root, locations = CatalogNames(table.name), store.hadoop_url(paths.ROOT), []
    with _open(config, store, table) as metastore:
        for name in (*names.fixed, *metastore.names(names.base_prefix)):
            if stored := metastore.get(name):
                parts = metastore.partitions(name) if stored.partitionKeys and metastore.owns(stored) else []
                locations += [part.sd.location or "" for part in (stored, *parts)]
    return {store.url(paths.version_location(location).removeprefix(root)) for location in locations}


def drop_entries(config: Config, store: Store, table: Table) -> list[str]:
    """Returns the names that went. The database stays."""
    if not config.metastore:
        return []
    with _open(config, store, table) as metastore:
        return metastore.drop_everywhere(CatalogNames(table.name).table)


def _write_missing_twins(config: Config, store: Store, table: Table) -> list[LakefeedError]:
    """Returns the errors, so that the entries which need no twins are still made."""
    errors = []
    for layer in paths.VERSIONED_LAYERS if config.hive_timestamps == "int96" else ():
        merged = MergedTable(store, table.name, layer)
        if merged.state is None:
            continue
        # Only the merged table has an entry for its retained days.
        for version in [*merged.state.days * (layer == "merged"), merged.state.current]:
            try:
                if not find_twins(merged, version.folder) and needs_twins(manifest := merged.manifest(version)):
                    write_twins(merged, version.folder, manifest, files_at_once(config))
            except (OSError, LakefeedError) as error:
                errors.append(explained(error))
    return errors


def drop_history_entry(config: Config, store: Store, table: Table) -> None:
    if config.metastore:
        with _open(config, store, table) as metastore:
            metastore.drop(CatalogNames(table.name).history)


def _open(config: Config, store: Store, table: Table) -> "AbstractContextManager[Metastore]":
    from lakefeed.catalogs.hive.metastore import open_metastore

    return open_metastore(config.metastore or "", hive_name(table.database), store.url(paths.merged(table.name)))


class _Sync:
    def __init__(self, config: Config, store: Store, table: Table, metastore: "Metastore") -> None:
        self._config, self._store, self._table, self._metastore = config, store, table, metastore
        self._names = names = CatalogNames(table.name)
        # The metastore is read before the lake, so that an older state never replaces a newer.
        self._stored = {name: metastore.get(name) for name in (*names.fixed, *metastore.names(names.base_prefix))}
        self._merged = MergedTable(store, table.name)
        self._history = MergedTable(store, table.name, "history")
        self._raw = RawTable(store, table.name)
        self.lacks_twins = False

    def run(self) -> bool:
        """False if another version was published meanwhile."""
        errors = []
        steps: list[Callable[[], None]] = [
            self._latest,
            self._days,
            self._delta,
            self._raw_rows,
            self._past,
            self._live,
        ]
        for step in steps:
            try:
                step()
            except _TwinsMissing:
                self.lacks_twins = True
            except (Conflict, Unavailable):
                raise
            except LakefeedError as error:
                errors.append(error)
        seen = self._merged.state
        self._merged.refresh()
        now = self._merged.state
        if (seen and (seen.current, seen.days)) != (now and (now.current, now.days)):
            return False
        self._drop_old_bases()
        if errors:
            raise errors[0]
        return True

    def _latest(self) -> None:
        if self._merged.state:
            self._put(self._version(self._names.table, self._merged, self._merged.state.current))

    def _days(self) -> None:
        state, name = self._merged.state, self._names.days
        if state and (state.days or self._metastore.owns(self._stored[name])):
            days = [self._entry(str(day.day), self._merged, day) for day in state.days]
            manifests = [self._merged.manifest(version) for version in (*state.days, state.current)]
            latest = self._version(name, self._merged, state.current)
            self._put(days_entry(name, self._merged, latest, days, manifests))

    def _delta(self) -> None:
        if self._merged.state:
            self._put(delta_entry(self._names.delta, self._store, self._merged.folder))

    def _raw_rows(self) -> None:
        if self._raw.exists:
            self._put(delta_entry(self._names.raw, self._store, self._raw.folder))

    def _past(self) -> None:
        if self._history.state:
            self._put(self._version(self._names.history, self._history, self._history.state.current))

    def _live(self) -> None:
        from lakefeed.catalogs.hive import views

        table, merged = self._table, self._merged
        if (
            table.is_wide_column
            or not self._raw.exists
            or not self._metastore.owns(self._metastore.get(self._names.raw))
        ):
            return
        try:
            if planned := views.view_plan(table, merged):
                check_rows(self._config, table, self._raw, make_plan(table, self._raw, merged))
                # The view's text fits one version, so it reads that through a table of its own. Trino and Spark
                # can do without twins, so the view does not wait for them.
                if base := planned[0].base:
                    self._put(self._version(self._names.base(base.version), merged, base.version, wait=False))
                view = views.live_view(self._config, table, *planned)
                if self._metastore.put_if_it_fits(view, self._stored[view.name]):
                    return
                why = f"The view of {table.name} is longer than the metastore's database allows."
                _log.warning(why, extra={"table": table.name})
            else:
                why = f"{table.name} has neither events nor a snapshot yet."
        except (TableStopped, NotReady, UsageError) as error:
            why = str(error)
        if self._stored[self._names.live] or merged.state:
            columns = merged.manifest(merged.state.current).columns if merged.state else []
            self._put(views.refusing_view(table, [column for column in columns if fits_hive(column.name)], why))

    def _drop_old_bases(self) -> None:
        """The one before the view's stays for a while, for queries that are being planned."""
        from lakefeed.catalogs.hive.views import BASE

        bases: list[Any] = [
            stored
            for name, stored in self._stored.items()
            if name not in self._names.fixed and self._metastore.owns(stored)
        ]
        view, state = self._metastore.get(self._names.live), self._merged.state
        used = {view and view.parameters.get(BASE), state and self._names.base(state.current)}
        unused = sorted((base for base in bases if base.tableName not in used), key=self._metastore.changed)
        if view and time.time() - self._metastore.changed(view) < self._config.compact.keep_versions.total_seconds():
            unused = unused[:-1]
        for base in unused:
            self._metastore.drop(base.tableName)

    def _version(self, name: str, merged: MergedTable, version: Version, wait: bool = True) -> MetastoreEntry:
        require_fit(merged.name, (column.name for column in merged.manifest(version).columns))
        return self._entry(name, merged, version, wait)

    def _entry(self, name: str, merged: MergedTable, version: Version, wait: bool = True) -> MetastoreEntry:
        """Over the version's twins if Hive needs them. If they are not written yet, `wait` leaves the entry alone."""
        manifest, twins = merged.manifest(version), None
        if self._config.hive_timestamps == "int96" and needs_twins(manifest):
            twins = find_twins(merged, version.folder)
            if twins is None and wait:
                raise _TwinsMissing
        return version_entry(name, merged, manifest.schema, twins or HiveFiles(version.folder, manifest.files))

    def _put(self, entry: MetastoreEntry) -> None:
        self._metastore.put(entry, self._stored.get(entry.name))
