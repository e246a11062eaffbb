"""`UnityCatalog`: an external table for each of a table's typed Delta tables."""

import logging
import re
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import quote, unquote

from lakefeed import retry
from lakefeed.catalogs.base import Catalog, location_of
from lakefeed.catalogs.hive.entries import CatalogNames, hive_name
from lakefeed.catalogs.unity import columns
from lakefeed.catalogs.unity.client import Forbidden, Refused, UnityClient, open_unity
from lakefeed.catalogs.unity.columns import Json
from lakefeed.config import Table
from lakefeed.config.catalogs import Unity
from lakefeed.errors import Conflict, LakefeedError, Unavailable
from lakefeed.lake import paths
from lakefeed.lake.live import LiveTable
from lakefeed.lake.live_progress import undamaged_state
from lakefeed.lake.locks import take_lock
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.store import Store
from lakefeed.storage.base import LockTaken
from lakefeed.table.model import TableModel

_log = logging.getLogger(__name__)
_OWNER = "lakefeed.source"  # the property that holds the URL of the merged table
_SECONDS_FOR_THE_LOCK = 60
_UNFIT_IN_A_URI = re.compile(r'[\s"#%<>?\[\\\]^`{|}]')


class UnityCatalog(Catalog):
    setting = "unity"
    label = "Unity Catalog"

    def __init__(self, settings: Unity) -> None:
        self._settings = settings

    def check(self) -> None:
        with open_unity(self._settings) as unity:
            unity.require_catalog()

    def sync(self, store: Store, table: Table, model: TableModel, *, may_write_files: bool = True) -> None:
        errors = []
        with open_unity(self._settings) as unity:
            for entry in _entries(unity, store, table, hive_name(table.database)):
                try:
                    retry.retried(entry.sync, policy=retry.CATALOG_SYNC)
                except Unavailable:
                    raise
                except LakefeedError as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    def pinned_locations(self, store: Store, table: Table) -> set[str]:
        """No entry names a version, so compaction goes on while Unity is down."""
        return set()

    def drop(self, store: Store, table: Table) -> list[str]:
        """Looks in every schema, since the config may no longer name the table's. The schemas stay."""
        gone = []
        with open_unity(self._settings) as unity:
            for schema in unity.schemas():
                try:
                    for entry in _entries(unity, store, table, schema):
                        if entry.drop():
                            gone.append(entry.full_name)
                except Forbidden:
                    if schema == hive_name(table.database):
                        raise
        return gone

    def drop_history(self, store: Store, table: Table) -> None:
        with open_unity(self._settings) as unity:
            unity.require_catalog()
            _, history, _ = _entries(unity, store, table, hive_name(table.database))
            history.drop()


def _entries(unity: UnityClient, store: Store, table: Table, schema: str) -> list["_Entry"]:
    """Those of the merged table, the history and the live table."""

    def published(layer: str) -> list[Json] | None:
        return MergedTable(store, table.name, layer).delta.fields() or None

    def live() -> list[Json]:
        is_kept = table.live and undamaged_state(store, table.name)
        return LiveTable(store, table.name).delta.fields() if is_kept else []

    def entry(name: str, folder: str, fields: Callable[[], list[Json] | None]) -> _Entry:
        return _Entry(unity, store, schema, name, _location(store, folder), owner, fields)

    names, owner = CatalogNames(table.name), store.url(paths.merged(table.name))
    return [
        entry(names.delta, paths.merged(table.name), lambda: published(paths.MERGED)),
        entry(names.history, paths.delta_table(paths.HISTORY, table.name), lambda: published(paths.HISTORY)),
        entry(names.live_delta, paths.live(table.name), live),
    ]


def _location(store: Store, folder: str) -> str:
    """Unity wants a strict URI."""
    return _UNFIT_IN_A_URI.sub(lambda found: quote(found[0]), location_of(store, folder))


@dataclass
class _Entry:
    unity: UnityClient
    store: Store
    schema: str
    name: str
    location: str
    owner: str
    # Reads the Delta table's columns from the lake. With no columns the entry is to go; with None it stays as it is.
    fields: Callable[[], list[Json] | None]

    @property
    def full_name(self) -> str:
        return self.unity.full_name(self.schema, self.name)

    def sync(self) -> None:
        """Raises Conflict if the entry or the lake changed meanwhile, so that another pass is needed."""
        stored, fields = self.unity.table(self.schema, self.name), self.fields()
        if not fields:
            if fields is not None and stored and _owner_of(stored) == self.owner:
                self.unity.delete(self.schema, self.name)
            return
        if stored is None:
            self._create(fields)
        elif _owner_of(stored) != self.owner:
            self._require_usable(stored, fields)
            return
        elif columns.has_columns(stored, fields):
            return
        else:
            self._alter(stored, fields)
        if self.fields() != fields:
            raise Conflict(f"Other processes kept changing the columns of {self.full_name}.", "Try again.")

    def drop(self) -> bool:
        if (stored := self.unity.table(self.schema, self.name)) is None:
            return False
        if _owner_of(stored) == self.owner:
            self.unity.delete(self.schema, self.name)
            return True
        if self._is_at_location(stored):
            _log.warning("%s is not marked as lakefeed's, so it stays. Drop it yourself.", self.full_name)
        return False

    def _create(self, fields: list[Json]) -> None:
        """One process at a time. The open server grants two requests that create one name at the same moment, be it
        a table's or a schema's, and then fails every request for that name.
        """
        with ExitStack() as held:
            try:
                take_lock(self.store, paths.UNITY_LOCK, held, threading.Event(), wait_seconds=_SECONDS_FOR_THE_LOCK)
            except LockTaken:
                raise Unavailable("Another process is still creating entries in Unity Catalog.", "Try again.") from None
            if self.unity.table(self.schema, self.name):
                raise Conflict(f"Another process created {self.full_name} at the same time.", "Try again.")
            self.unity.create(
                self.schema, self.name, self.location, columns.for_new_table(fields), {_OWNER: self.owner}
            )

    def _alter(self, stored: Json, fields: list[Json]) -> None:
        """Never by dropping the entry, which would fail queries, and lose its grants, tags and lineage."""
        try:
            etag = self.unity.etag(self.schema, self.name)
            # Both are read again after the etag, so that an older state never replaces a newer.
            if self.unity.table(self.schema, self.name) != stored or self.fields() != fields:
                raise Conflict(f"Other processes kept changing {self.full_name}.", "Try again.")
            self.unity.set_columns(stored, etag, columns.for_update(fields, stored))
        except (Refused, Unavailable) as error:
            # An open server from before the Delta API answers its paths with a 500. So both kinds get the advice.
            kind = LakefeedError if isinstance(error, Refused) else Unavailable
            raise kind(f"{self._outdated} {error.cause}", f"{error.fix} {self._repair}".strip()) from None

    def _require_usable(self, stored: Json, fields: list[Json]) -> None:
        """An unmarked entry of this very Delta table will do, since Databricks can replace an entry's properties."""
        maker = _owner_of(stored)
        if maker or not self._is_at_location(stored):
            raise LakefeedError(
                f"Unity Catalog already has {self.full_name}, "
                + (f"which belongs to {maker}." if maker else "which lakefeed did not create."),
                "Choose another `database` or name for the table, or drop that entry yourself.",
            )
        if not columns.has_columns(stored, fields):
            raise LakefeedError(
                f"{self._outdated} It lacks the property {_OWNER}, and lakefeed alters nothing that it did not create.",
                f"On Databricks, run `{self._repair_sql}`. Or drop the entry, so that lakefeed makes its own.",
            )

    def _is_at_location(self, stored: Json) -> bool:
        return unquote(stored.get("storage_location") or "").rstrip("/") == unquote(self.location)

    @property
    def _outdated(self) -> str:
        return f"{self.full_name} still lists the table's old columns."

    @property
    def _repair_sql(self) -> str:
        return f"REPAIR TABLE {self.full_name} SYNC METADATA"

    @property
    def _repair(self) -> str:
        return f"If that stays so: on Databricks, run `{self._repair_sql}`; an open server must be 0.5 or later."


def _owner_of(stored: Json) -> str | None:
    return (stored.get("properties") or {}).get(_OWNER)
