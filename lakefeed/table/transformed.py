"""A merged table's `transform`.

The merge first writes the untransformed rows, outside `merged/`, and the published files are made from those. So a
changed transform needs only another merge, and verify and replicate still have every column.
"""

import hashlib

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.config import Config
from lakefeed.config.targets import Transform
from lakefeed.errors import UsageError
from lakefeed.lake.merged import (
    OWN_COLUMNS,
    ROW_GROUP_ROWS,
    DataFile,
    Manifest,
    MergedTable,
    StoredColumn,
    merged_schema,
)
from lakefeed.model.types import Type
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb, with_zone
from lakefeed.transforms import select
from lakefeed.transforms.hashes import identity


def fingerprint(transform: Transform | None) -> str:
    """A version records this, so that a merge notices when the transform has changed."""
    if transform is None:
        return ""
    hashes = [(rule.column, rule.name, rule.keep_source, identity(rule)) for rule in transform.hash]
    settings = (transform.columns, transform.exclude, transform.where, hashes)
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


def transformed(
    db: duckdb.DuckDBPyConnection, transform: Transform, names: list[str], key: list[str], rows: str
) -> str:
    """The SQL that applies the transform to `rows`, a query with the columns in `names` and lakefeed's own."""
    select.add_hashes(db, transform)
    values = [f"{select.value(made)} AS {sql.identifier(made.name)}" for made in select.outputs(transform, names, key)]
    if not values:
        raise UsageError("The transform leaves no column.")
    matching = f"SELECT * FROM ({rows}) WHERE {select.condition(transform, names)}"
    with select.binding():
        db.sql(matching)
    return f"SELECT {', '.join(values + OWN_COLUMNS.names)} FROM ({matching})"


def write_transformed(
    config: Config, transform: Transform, merged: MergedTable, folder: str, whole: Manifest
) -> Manifest:
    """Fills a version's published folder from the one that holds its whole rows, a file at a time."""
    stored = {column.name: column for column in whole.columns}
    outputs = select.outputs(transform, list(stored), whole.key)
    columns = [StoredColumn(o.name, Type("text"), o.name) if o.hash else stored[o.name] for o in outputs]
    zoned = [f"{with_zone(sql.identifier(c.name), c.type)} AS {sql.identifier(c.name)}" for c in whole.columns]
    key = [output.name for output in outputs if output.source in whole.key]
    files: list[DataFile] = []
    with open_duckdb(config, merged.store) as db, explaining_bad_values(merged.name):
        for file in whole.files:
            source = merged.store.scan([merged.untransformed().path(folder, file.name)])
            rows = f"SELECT {', '.join(zoned + OWN_COLUMNS.names)} FROM {source}"
            reader = db.sql(transformed(db, transform, list(stored), whole.key, rows)).to_arrow_reader(ROW_GROUP_ROWS)
            name = f"part-{len(files):05}.parquet"
            written = merged.write(folder, name, map(pa.table, reader), merged_schema(columns), key)
            if written.rows:
                files.append(written)
            else:
                merged.store.delete([merged.path(folder, name)])
    manifest = replace(whole, columns=columns, key=key, files=files, clustered=False)
    merged.write_manifest(folder, manifest)
    return manifest
