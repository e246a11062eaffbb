"""A merged table's `transform`.

The merge first writes the untransformed rows, outside `merged/`, and the published files are made from those. So a
changed transform needs only another merge, and verify and replicate still have every column.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.config.targets import Transform
from lakefeed.errors import TableStopped, UsageError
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
from lakefeed.table.duckdb_session import open_duckdb, with_zone
from lakefeed.table.engines.base import file_limits
from lakefeed.transforms import select
from lakefeed.transforms.computed import computed_columns
from lakefeed.transforms.expressions import binding
from lakefeed.transforms.hashes import identity
from lakefeed.transforms.mask import Mask
from lakefeed.transforms.typed_columns import DOCUMENT, UNFIT_MEMBER, typed_columns, unfit_member

_FAILED_EXPRESSION = re.compile(r"(?:Conversion|Invalid Input|Out of Range) Error: (.*)")


def fingerprint(table: Table) -> str:
    """A version records this, so that a merge notices when the transform or the typed `columns` have changed."""
    if (transform := table.transform) is None:
        return ""
    hashes = [(rule.column, rule.name, rule.keep_source, identity(rule)) for rule in transform.hash]
    typed = [(name, column.path, column.type) for name, column in table.columns.items()]
    settings = (transform.columns, transform.exclude, transform.where, hashes, *transform.add.items(), *typed)
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


def transform_outputs(
    db: duckdb.DuckDBPyConnection,
    table: Table,
    transform: Transform,
    columns: Sequence[StoredColumn],
    always: Sequence[str],
) -> list[select.Output]:
    """What the transform of the table, or of a target, makes of `columns`. See `select.outputs`."""
    mask, source_names = Mask(table), {column.name: column.source_name for column in columns}
    types = {column.name: column.type for column in columns}
    if table.columns and types.keys() != {"_id", DOCUMENT}:
        raise UsageError(
            f"`columns` takes members of MongoDB's documents, and {table.name} is not a table of `_id` and `document`.",
            "Choose or compute columns with `transform`, and change their types with `types`.",
        )
    for name, column in table.columns.items():
        if mask.removes(column.path):
            raise UsageError(
                f"The column {name!r} takes {column.path!r}, which `mask` removes.", "Take it out of `columns`."
            )
    typed = typed_columns(table)
    added = computed_columns(
        db, transform, types, lambda name: name not in typed and mask.how(source_names.get(name, name)), typed
    )
    return select.outputs(transform, list(types), always, added, typed)


def transformed(
    db: duckdb.DuckDBPyConnection,
    table: Table,
    transform: Transform,
    columns: Sequence[StoredColumn],
    key: list[str],
    rows: str,
) -> str:
    """The SQL that applies the table's transform to `rows`, a query with these `columns` and lakefeed's own."""
    names = [column.name for column in columns]
    select.add_hashes(db, transform)
    outputs = transform_outputs(db, table, transform, columns, key)
    values = [f"{select.value(made)} AS {sql.identifier(made.name)}" for made in outputs]
    if not values:
        raise UsageError("The transform leaves no column.")
    matching = f"SELECT * FROM ({rows}) WHERE {select.condition(transform, names, typed_columns(table))}"
    with binding(select.WHERE):
        db.sql(matching)
    return f"SELECT {', '.join(values + OWN_COLUMNS.names)} FROM ({matching})"


def write_transformed(
    config: Config, transform: Transform, merged: MergedTable, folder: str, whole: Manifest
) -> Manifest:
    """Makes a version's published files from those that hold its whole rows. A file that stays is not done again."""
    table = config.table(merged.name)
    zoned = [f"{with_zone(sql.identifier(c.name), c.type)} AS {sql.identifier(c.name)}" for c in whole.columns]
    files: list[DataFile] = []
    with open_duckdb(config, merged.store) as db, explaining_failures(table):
        outputs = transform_outputs(db, table, transform, whole.columns, whole.key)
        columns = published_columns(outputs, whole.columns)
        key = [output.name for output in outputs if output.source in whole.key]
        earlier = _earlier_files(merged, table, columns)
        for number, file in enumerate(whole.files):
            if earlier is not None and file.folder != folder:
                files += earlier.get(file.path, [])  # none if `where` left no row
                continue
            source = merged.store.scan(merged.untransformed().paths_of([file]))
            rows = f"SELECT {', '.join(zoned + OWN_COLUMNS.names)} FROM {source}"
            reader = db.sql(transformed(db, table, transform, whole.columns, whole.key, rows)).to_arrow_reader(
                ROW_GROUP_ROWS
            )
            written = merged.write_files(
                folder, number, map(pa.table, reader), merged_schema(columns), key, file_limits(config)
            )
            files += [replace(made, source=file.path) for made in written]
    manifest = replace(whole, columns=columns, key=key, files=files, clustered=False, working_files=[])
    merged.write_manifest(folder, manifest)
    return manifest


def _earlier_files(merged: MergedTable, table: Table, columns: list[StoredColumn]) -> dict[str, list[DataFile]] | None:
    """The current version's published files, by their untransformed file. None if they were made in another way."""
    if not merged.state or merged.state.current.transform != fingerprint(table):
        return None
    manifest = merged.find_manifest(merged.state.current.folder)
    if manifest is None or manifest.columns != columns or not all(file.source for file in manifest.files):
        return None
    by_source: dict[str, list[DataFile]] = {}
    for file in manifest.files:
        by_source.setdefault(file.source, []).append(file)
    return by_source


def published_columns(outputs: Sequence[select.Output], columns: Sequence[StoredColumn]) -> list[StoredColumn]:
    """`outputs` were made of `columns`."""
    stored = {column.name: column for column in columns}
    return [_published_column(output, stored) for output in outputs]


def _published_column(output: select.Output, stored: dict[str, StoredColumn]) -> StoredColumn:
    if output.hash:
        return StoredColumn(output.name, Type("text"), output.name)
    return StoredColumn(output.name, output.computed.type, output.name) if output.computed else stored[output.name]


@contextmanager
def explaining_failures(table: Table) -> Iterator[None]:
    """The rows are typed already, so a value can fail only in one of the transform's expressions."""
    try:
        yield
    except (duckdb.Error, OSError) as error:  # Arrow raises an OSError for a failure in the middle of a stream
        if UNFIT_MEMBER in str(error):
            raise unfit_member(str(error)) from None
        if not (failure := _FAILED_EXPRESSION.search(str(error))):
            raise
        raise TableStopped(
            f"The `transform` of {table.name} fails on a row: {failure[1][:200]}",
            "Make its `add` or `where` hold for every row, as with TRY_CAST, NULLIF or a cast to a wider type.",
        ) from None
