"""`IcebergCatalog`, and `EarlierManifests`, which is what an erasure must clean of any Iceberg table in the lake."""

from collections.abc import Mapping, Sequence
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
    from lakefeed.catalogs.iceberg.connection import Entry, Name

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
        if may_write_files:
            self._sync(store, table, paths.VERSIONED_LAYERS, is_erasing=False)

    def follow_erasure(self, store: Store, table: Table, layer: str) -> None:
        self._sync(store, table, [layer], is_erasing=True)

    def pinned_locations(self, store: Store, table: Table) -> set[str]:
        with _driver().connected(self._properties, store) as catalog:
            return {
                store.url(paths.join(paths.delta_table(layer, table.name), folder))
                for layer in paths.VERSIONED_LAYERS
                for entry in self._entries(catalog, store, table, layer, _given_names(store, table, layer))
                for folder in _driver().pinned_folders(entry)
            }

    def drop(self, store: Store, table: Table) -> list[str]:
        """The namespace stays, even if it is left empty."""
        with _driver().connected(self._properties, store) as catalog:
            namespaces, dropped = catalog.list_namespaces(), []
            for layer in paths.VERSIONED_LAYERS:
                names = [(*namespace, self._name(table, layer)[-1]) for namespace in namespaces]
                entries = self._entries(catalog, store, table, layer, _given_names(store, table, layer) + names)
                dropped += [str(entry) for entry in entries if entry.drop()]
            return dropped

    def drop_history(self, store: Store, table: Table) -> None:
        with _driver().connected(self._properties, store) as catalog:
            for entry in self._entries(catalog, store, table, paths.HISTORY, _given_names(store, table, paths.HISTORY)):
                entry.drop()

    def _sync(self, store: Store, table: Table, layers: Sequence[str], *, is_erasing: bool) -> None:
        errors = []
        for layer in layers:
            if not (merged := MergedTable(store, table.name, layer)).state:
                continue
            name, given = self._name(table, layer), _given_names(store, table, layer)
            if name not in given:  # It is noted first, so that no entry exists which the lake does not know of.
                store.write_document(paths.iceberg_name(merged.folder, ".".join(name)), name)
            with _driver().connected(self._properties, store) as catalog:
                for entry in self._entries(catalog, store, table, layer, given):
                    try:
                        _driver().sync_entry(entry, merged, self._keep_ms, is_erasing=is_erasing)
                    except Unavailable:
                        raise
                    except LakefeedError as error:
                        errors.append(error)
        if errors:
            raise errors[0]

    def _name(self, table: Table, layer: str) -> "Name":
        names = CatalogNames(table.name)
        name = names.history if layer == paths.HISTORY else names.table
        return hive_name(table.database), name + hive_name(self._suffix)

    def _entries(self, catalog: Any, store: Store, table: Table, layer: str, others: list["Name"]) -> list["Entry"]:
        """Under the config's name, and then under the others."""
        own, folder = self._name(table, layer), paths.delta_table(layer, table.name)
        names = dict.fromkeys([own, *others])
        return [_driver().Entry(catalog, name, store, folder, is_former=name != own) for name in names]


def _given_names(store: Store, table: Table, layer: str) -> list["Name"]:
    """In any catalog, under any `database` and suffix that the config has had."""
    return store.read_documents(paths.iceberg_names(paths.delta_table(layer, table.name)), tuple[str, ...])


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
