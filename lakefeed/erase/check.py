"""`erase --check`: searches a table's files again, and writes nothing."""

import pyarrow as pa

from lakefeed import sql
from lakefeed.catalogs.iceberg.catalog import EarlierManifests
from lakefeed.erase.base import Place
from lakefeed.erase.erased_record import left_over
from lakefeed.erase.places import kind_of
from lakefeed.erase.stored_table import StoredTable
from lakefeed.lake import paths
from lakefeed.lake.erasures import last_erasure
from lakefeed.lake.store import Store

_BATCH_ROWS = 1_000_000


def unknown_files(store: Store, table: str) -> list[str]:
    """Those in the table's folders and at the top of the lake that are of no kind on the list."""
    folders = [*(paths.delta_table(layer, table) for layer in paths.LAYERS), paths.state(table)]
    files = [*store.list(paths.ROOT, recursive=False), *(file for folder in folders for file in store.list(folder))]
    return [file.path for file in files if kind_of(file.path) is None]


def count_earlier_bounds(store: Store, table: str) -> dict[str, int]:
    """The entries of Iceberg's manifests that still have bounds from before the last erasure, if there are any."""
    last = last_erasure(store, table)
    count = EarlierManifests(store, table, last.id).count() if last else 0
    return {"Iceberg manifests": count} if count else {}


def count_left_over(stored: StoredTable, place: Place) -> int:
    """The rows here that have the hash of an erased key, and are not later than its erasure."""
    schema = stored.key_schema.append(pa.field("_order", pa.binary())) if stored.key else stored.key_schema
    columns, count = ", ".join(map(sql.identifier, schema.names)), 0
    for keys in place.held_keys():
        # The rows wait in a table, since a stream of them would end at the connection's next query.
        stored.connection.execute(f"CREATE OR REPLACE TABLE erase_held AS SELECT {columns} FROM ({keys})")
        with stored.connection.cursor() as cursor:
            for batch in cursor.sql("FROM erase_held").to_arrow_reader(_BATCH_ROWS):
                count += len(left_over(stored, pa.table(batch).cast(schema)))
    return count
