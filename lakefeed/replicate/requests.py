"""Asks a target's writer, which may be another process, to write or delete some rows again."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from lakefeed.lake.raw import ROW_GROUP_ROWS, fresh_name
from lakefeed.replicate.ledger import EXTRA, Ledger
from lakefeed.replicate.progress import TargetFolder

REQUEST = pa.schema([("kind", pa.string()), ("slot", pa.string()), ("key", pa.string())])


def request(folder: TargetFolder, db: duckdb.DuckDBPyConnection, query: str) -> None:
    """`query` gives `kind` (missing, changed, extra or dead), `slot` and `key`."""
    draft = f"{folder.path}/requests/{fresh_name()}"
    with folder.lake.create(draft) as sink, pq.ParquetWriter(sink, REQUEST) as writer:
        for batch in db.sql(f"SELECT kind, slot, key FROM ({query})").to_arrow_reader(ROW_GROUP_ROWS):
            writer.write_batch(batch.cast(REQUEST))
    folder.lake.files.move(folder.lake.native(draft), folder.lake.native(f"{draft}.parquet"))


def waiting(folder: TargetFolder) -> list[str]:
    return [item.path for item in folder.lake.list(f"{folder.path}/requests") if item.path.endswith(".parquet")]


def accept(ledger: Ledger, db: duckdb.DuckDBPyConnection) -> None:
    """Turns the requests into entries that the next comparison of the whole table finds wanting."""
    if not (paths := waiting(ledger.folder)):
        return
    asked, known = ledger.folder.lake.scan(paths), ledger.current()
    found = db.sql(f"""
        SELECT DISTINCT ON (slot) slot, id, known.key, NULL AS digest, error, false AS kept,
            kind = 'changed' OR (kind = 'missing' AND known.key IS NOT NULL) AS damaged, memo
        FROM {asked} AS asked LEFT JOIN {known} AS known USING (slot) WHERE kind <> 'extra' AND kept IS NOT true
        UNION ALL
        -- No row has such a slot, so it is deleted: unless its key has been written since it was seen.
        SELECT DISTINCT '{EXTRA}' || key, NULL, key, NULL, NULL, false, false, NULL
        FROM {asked} ANTI JOIN {known} USING (key) WHERE kind = 'extra'
    """)
    ledger.add(pa.table(batch) for batch in found.to_arrow_reader(ROW_GROUP_ROWS))
    ledger.progress.signature = ""
    ledger.save()
    ledger.folder.lake.delete(paths)
