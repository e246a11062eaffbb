"""`IcebergCatalog`, and `EarlierManifests`, which is what an erasure must clean of any Iceberg table in the lake."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lakefeed import clock
from lakefeed.catalogs.base import Catalog
from lakefeed.catalogs.hive.entries import CatalogNames, hive_name
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, Unavailable
from lakefeed.lake import paths
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.store import Store
from lakefeed.table.model import TableModel

if TYPE_CHECKING:
    from lakefeed.catalogs.iceberg.connection import Entry

_SUFFIX = "lakefeed.suffix"


def _driver() -> Any:
    from lakefeed.catalogs.iceberg import driver  # noqa: PLC0415 (needs the `iceberg` extra)

    return driver


class IcebergCatalog(Catalog):
    setting = "iceberg"
    label = "the Iceberg catalog"

    def __init__(self, config: Config, properties: Mapping[str, Any]) -> None:
        self._properties, self._suffix = properties, properties.get(_SUFFIX, "")
        self._keep_ms = clock.millis(config.compact.keep_versions)

    def check(self) -> None:
        with _driver().connected(self._properties, None) as catalog:
            catalog.list_namespaces()

    def sync(self, store: Store, table: Table, model: TableModel, *, may_write_files: bool = True) -> None:
        """Ingest changes nothing that an Iceberg table shows, so its calls cost nothing."""
        if not may_write_files:
            return
        errors = []
        for layer in paths.VERSIONED_LAYERS:
            try:
                self._sync(store, table, layer, is_erasing=False)
            except Unavailable:
                raise
            except LakefeedError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def follow_erasure(self, store: Store, table: Table, layer: str) -> None:
        self._sync(store, table, layer, is_erasing=True)

    def pinned_locations(self, store: Store, table: Table) -> set[str]:
        locations: set[str] = set()
        for layer in paths.VERSIONED_LAYERS:
            with self._open(store, table, layer) as entry:
                folder = paths.delta_table(layer, table.name)
                locations.update(store.url(paths.join(folder, own)) for own in _driver().pinned_folders(entry))
        return locations

    def drop(self, store: Store, table: Table) -> list[str]:
        """The namespace stays, even if it is left empty."""
        with _driver().connected(self._properties, store) as catalog:
            own, dropped = (hive_name(table.database),), []
            for namespace in dict.fromkeys([own, *catalog.list_namespaces()]):
                for layer in paths.VERSIONED_LAYERS:
                    entry = self._entry(catalog, namespace, store, table, layer)
                    if entry.drop() if namespace == own else entry.drop_if_allowed():
                        dropped.append(str(entry))
            return dropped

    def drop_history(self, store: Store, table: Table) -> None:
        with self._open(store, table, paths.HISTORY) as entry:
            entry.drop()

    def _sync(self, store: Store, table: Table, layer: str, *, is_erasing: bool) -> None:
        if (merged := MergedTable(store, table.name, layer)).state:
            with self._open(store, table, layer) as entry:
                _driver().sync_entry(entry, merged, self._keep_ms, is_erasing=is_erasing)

    @contextmanager
    def _open(self, store: Store, table: Table, layer: str) -> Iterator["Entry"]:
        with _driver().connected(self._properties, store) as catalog:
            yield self._entry(catalog, (hive_name(table.database),), store, table, layer)

    def _entry(self, catalog: Any, namespace: tuple[str, ...], store: Store, table: Table, layer: str) -> Any:
        names = CatalogNames(table.name)
        name = (names.history if layer == paths.HISTORY else names.table) + hive_name(self._suffix)
        return _driver().Entry(catalog, (*namespace, name), store, paths.delta_table(layer, table.name))


class EarlierManifests:
    """The manifests of a table that were written before an erasure. Their bounds may hold the erased values.

    PyIceberg is needed only if there are any.
    """

    def __init__(self, store: Store, table: str, erasure_id: str) -> None:
        self._store = store
        folders = [paths.iceberg(paths.delta_table(layer, table)) for layer in paths.VERSIONED_LAYERS]
        files = [file.path for folder in folders for file in store.list(folder)]
        self._lists = list(filter(paths.is_iceberg_snapshot, files))
        earlier = [path for path in files if paths.is_iceberg_manifest_before(path, erasure_id)]
        self._drafts = list(filter(paths.is_unfinished, earlier))
        self._manifests = [path for path in earlier if not paths.is_unfinished(path)]

    def count(self) -> int:
        """Their entries that have bounds, and the drafts that a kill has left."""
        return len(self._drafts) + (_driver().count_bounds(self._store, self._manifests) if self._manifests else 0)

    def clean(self) -> None:
        self._store.delete(self._drafts)
        if self._manifests:
            _driver().remove_bounds(self._store, self._manifests, self._lists)
