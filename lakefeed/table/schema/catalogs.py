"""Reads the catalog of each table in a `source`, in the form that the lake may store."""

from contextlib import closing

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors import Source, connector_for
from lakefeed.connectors.catalog import CatalogColumn, TableCatalog
from lakefeed.connectors.source import is_sent
from lakefeed.errors import Unavailable
from lakefeed.transforms.hashes import hasher
from lakefeed.transforms.mask import DROPPED, Mask


def read_catalogs(table: Table, sources: list[Source]) -> dict[str, TableCatalog]:
    """One connection at a time. A table that is gone, or whose server does not answer, has a catalog with no time."""
    access = connector_for(sources[0].dialect).access
    if not (access and access.read_catalog):
        return {}
    found, silent_servers = {}, set()
    for source in sources:
        catalog = TableCatalog(source.name, source.index, 0, {})
        if source.address.server not in silent_servers:
            try:
                with closing(source):
                    catalog = access.read_catalog(source)
            except Unavailable:
                if source is sources[0]:
                    raise
                silent_servers.add(source.address.server)
        found[f"{source.index}/{source.address.database}/{source.name}"] = _as_in_lake(table, catalog)
    return found


def _as_in_lake(table: Table, catalog: TableCatalog) -> TableCatalog:
    """Without the columns that the lake never has. The labels of a hashed column are its values, so they are hashed."""
    mask = Mask(table)

    def masked(column: CatalogColumn) -> CatalogColumn:
        if not (rule := mask.rule(column.name)):
            return column
        digest = hasher(rule)
        return replace(column, labels={digest(id): digest(label) for id, label in column.labels.items()})

    columns = {
        id: masked(column)
        for id, column in catalog.columns.items()
        if is_sent(table, catalog.name, column.name) and mask.how(column.name) != DROPPED
    }
    return replace(catalog, columns=columns)
