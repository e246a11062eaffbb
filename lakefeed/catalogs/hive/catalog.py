"""`HiveTablesCatalog`, any catalog of Hive's kind, and `HiveCatalog`, a Thrift metastore."""

from abc import abstractmethod
from contextlib import AbstractContextManager, suppress

from lakefeed import retry
from lakefeed.catalogs.base import Catalog
from lakefeed.catalogs.hive.database import MetastoreDatabase
from lakefeed.catalogs.hive.entries import CatalogNames, hive_name
from lakefeed.catalogs.hive.sync import SyncPass
from lakefeed.catalogs.hive.twins import write_missing_files
from lakefeed.config import Config, Table
from lakefeed.errors import Conflict
from lakefeed.lake import paths
from lakefeed.lake.store import Store
from lakefeed.table.engines.base import files_at_once
from lakefeed.table.model import TableModel


class HiveTablesCatalog(Catalog):
    """Holds Hive tables, Delta tables and views. A subclass says how to reach its server."""

    def __init__(self, config: Config, *, int96: bool) -> None:
        """With `int96`, the Hive tables of a table with timestamps point at twins."""
        self._config, self._int96 = config, int96

    @abstractmethod
    def _connect(self, database: str, owner: str) -> AbstractContextManager[MetastoreDatabase]: ...

    def check(self) -> None:
        """Asks in each of the config's databases, since rights are granted by database."""
        for database in sorted({hive_name(table.database) for table in self._config.tables.values()} or {"default"}):
            with self._connect(database, owner="") as metastore:
                metastore.names("lakefeed")

    def sync(self, store: Store, table: Table, model: TableModel, *, may_write_files: bool = True) -> None:
        threads, int96 = files_at_once(self._config), self._int96
        backoff = retry.Backoff(retry.CATALOG_SYNC)
        while True:
            # The files come before the connection, since a metastore hangs up on a client that is silent for long.
            errors = write_missing_files(store, table.name, threads, int96=int96) if may_write_files else []
            up_to_date = False
            with self._open(store, table) as metastore, suppress(Conflict):
                sync = SyncPass(self._config, store, table, model, metastore, int96)
                up_to_date = sync.run() and not (may_write_files and sync.lacks_files)
            if errors:
                raise errors[0]
            if up_to_date:
                return
            if not backoff.wait():
                raise Conflict(
                    f"Other processes kept changing {table.name} and its entries in {self.label}.", "Try again."
                )

    def pinned_locations(self, store: Store, table: Table) -> set[str]:
        names, locations = CatalogNames(table.name), []
        with self._open(store, table) as metastore:
            for name in (*names.fixed, *metastore.names(names.base_prefix)):
                locations += metastore.locations(name)
        root = store.hadoop_url(paths.ROOT)
        return {store.url(paths.version_location(location).removeprefix(root)) for location in locations}

    def drop(self, store: Store, table: Table) -> list[str]:
        """The database stays, even if it is left empty."""
        with self._open(store, table) as metastore:
            return metastore.drop_everywhere(CatalogNames(table.name).table)

    def drop_history(self, store: Store, table: Table) -> None:
        with self._open(store, table) as metastore:
            metastore.drop(CatalogNames(table.name).history)

    def _open(self, store: Store, table: Table) -> AbstractContextManager[MetastoreDatabase]:
        return self._connect(hive_name(table.database), owner=store.url(paths.merged(table.name)))


class HiveCatalog(HiveTablesCatalog):
    setting = "metastore"
    label = "the metastore"

    def __init__(self, config: Config, uris: str) -> None:
        super().__init__(config, int96=config.hive_timestamps == "int96")
        self._uris = uris

    def _connect(self, database: str, owner: str) -> AbstractContextManager[MetastoreDatabase]:
        from lakefeed.catalogs.hive.metastore import open_metastore  # noqa: PLC0415 (needs the `hive` extra)

        return open_metastore(self._uris, database, owner)
