"""A data file as an Iceberg manifest describes it, from its Parquet footer.

The statistics that the lake keeps for Delta will not do. They are rounded, and Spark answers `min` and `max` from
Iceberg's bounds without reading a row. So a bound is exact or missing, except that of text, which all engines expect
to be cut short.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from lakefeed.catalogs.base import location_of
from lakefeed.lake.delta.statistics import text_bounds
from lakefeed.lake.store import Store

_DESCRIBED_COLUMNS = 100  # Iceberg's default; the key is described wherever it stands
_INTEGER_BYTES: dict[type, int] = {
    types.IntegerType: 4,
    types.DateType: 4,
    types.LongType: 8,
    types.TimestampType: 8,
    types.TimestamptzType: 8,
}


def bare_file(location: str, size: int, rows: int, **statistics: Any) -> DataFile:
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=rows,
        file_size_in_bytes=size,
        **statistics,
    )


def described_files(store: Store, files: Sequence[str], schema: Schema, key: Collection[str]) -> list[DataFile]:
    fields = {
        field.name: field for at, field in enumerate(schema.fields) if at < _DESCRIBED_COLUMNS or field.name in key
    }
    with ThreadPoolExecutor(store.parallel_reads) as threads:
        return list(threads.map(lambda path: _described_file(store, path, fields), files))


def _described_file(store: Store, path: str, fields: dict[str, types.NestedField]) -> DataFile:
    with store.open(path) as source:
        size, footer = source.size(), pq.read_metadata(source)
    groups = [group for group in map(footer.row_group, range(footer.num_row_groups)) if group.num_rows]
    values, nulls, lower, upper = {}, {}, {}, {}
    for leaf in range(footer.num_columns):
        column = footer.schema.column(leaf)
        # A member of a struct has a path longer than its name, while a column called "a.b" has not.
        field = fields.get(column.name) if column.path == column.name else None
        if field is None or column.physical_type == "INT96":
            continue
        chunks = [group.column(leaf).statistics for group in groups]
        if not all(chunk is not None and chunk.has_null_count for chunk in chunks):
            continue
        values[field.field_id], nulls[field.field_id] = footer.num_rows, sum(chunk.null_count for chunk in chunks)
        filled = [chunk for chunk in chunks if chunk.num_values]
        if filled and all(chunk.has_min_max for chunk in filled):
            extremes = [value for chunk in filled for value in (chunk.min_raw, chunk.max_raw)]
            if bounds := _bounds(field.field_type, extremes):
                lower[field.field_id], upper[field.field_id] = bounds
    return bare_file(
        location_of(store, path),
        size,
        footer.num_rows,
        value_counts=values,
        null_value_counts=nulls,
        lower_bounds=lower,
        upper_bounds=upper,
    )


def _bounds(type: types.IcebergType, stored: list[Any]) -> tuple[bytes, bytes] | None:
    """`stored` are values in Parquet's physical type. A float has no bounds, since a footer's ignore NaN."""
    if size := _INTEGER_BYTES.get(type.__class__):
        return min(stored).to_bytes(size, "little", signed=True), max(stored).to_bytes(size, "little", signed=True)
    if isinstance(type, types.DecimalType):
        unscaled = [int.from_bytes(value, signed=True) if isinstance(value, bytes) else value for value in stored]
        return _shortest_bytes(min(unscaled)), _shortest_bytes(max(unscaled))
    if isinstance(type, types.StringType) and (bounds := text_bounds(min(stored).decode(), max(stored).decode())):
        return bounds[0].encode(), bounds[1].encode()
    return None


def _shortest_bytes(number: int) -> bytes:
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)
