"""Catalogs, in which query engines find the lake's tables.

To add one, implement `base.Catalog` in a folder of its own, and add a line to `configured`.
"""

from lakefeed.catalogs.base import Catalog, Catalogs
from lakefeed.catalogs.glue.catalog import GlueCatalog
from lakefeed.catalogs.hive.catalog import HiveCatalog
from lakefeed.catalogs.iceberg.catalog import IcebergCatalog
from lakefeed.catalogs.unity.catalog import UnityCatalog
from lakefeed.config import Config
from lakefeed.lake.store import Store


def configured(config: Config) -> list[Catalog]:
    catalogs: list[Catalog] = []
    if config.metastore:
        catalogs.append(HiveCatalog(config, config.metastore))
    catalogs += [GlueCatalog(config, entry.glue) for entry in config.catalogs if entry.glue]
    catalogs += [UnityCatalog(entry.unity) for entry in config.catalogs if entry.unity]
    catalogs += [IcebergCatalog(config, entry.iceberg) for entry in config.catalogs if entry.iceberg is not None]
    return catalogs


def catalogs_of(config: Config, store: Store) -> Catalogs:
    return Catalogs(configured(config), store)
