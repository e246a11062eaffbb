"""The metastore's entries for a table's stored data, and their names."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
from deltalake import Schema

from lakefeed.catalogs.hive.twins import HiveFiles
from lakefeed.errors import TableStopped
from lakefeed.lake.merged import Manifest, MergedTable, Version
from lakefeed.lake.store import Store
from lakefeed.model.types import Type, common_type

DAY = "dt"
TABLE_TYPE = "table_type"  # the property by which Athena tells Delta and Iceberg tables from Hive's
NO_COLUMNS = [("col", "array<string>")]  # what Spark registers where readers find the columns elsewhere
# Engines convert a partition's column to the table's type, even if that rounds it or makes it null. No engine can
# convert this type, so a query of such a column fails instead.
_UNREADABLE = "struct<type_has_changed:string>"
_LONGEST_COLUMN = 128
# Hive passes names around inside lists, types and Parquet schemas that it parses, all without quotes.
_UNFIT = re.compile(r"[,:;.=(){}\x00-\x20]")
_PROPERTY_LENGTH = 1000  # characters; a value holds 4000 bytes
_SIMPLE_TYPES = {
    pa.bool_(): "boolean",
    pa.int8(): "tinyint",
    pa.int16(): "smallint",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
}


class FileFormat(NamedTuple):
    """Hive's classes for a table's files."""

    serde: str
    input: str
    output: str


_PARQUET = FileFormat(
    "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
)
# As Spark registers views and Delta tables, so that no reader takes a Delta table's folder for plain Parquet.
_NO_FORMAT = FileFormat(
    "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
    "org.apache.hadoop.mapred.SequenceFileInputFormat",
    "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
)


@dataclass
class MetastoreEntry:
    """A table, a partition (named by its value), or, with no location, a view."""

    name: str
    columns: list[tuple[str, str]]
    location: str | None
    properties: dict[str, str] = field(default_factory=dict)
    delta: bool = False
    partition_keys: list[tuple[str, str]] = field(default_factory=list)
    partitions: "list[MetastoreEntry] | None" = None
    trino_text: str | None = None
    spark_text: str | None = None

    @property
    def file_format(self) -> FileFormat:
        return _PARQUET if self.location and not self.delta else _NO_FORMAT

    @property
    def serde_parameters(self) -> dict[str, str]:
        return {"serialization.format": "1"} | ({"path": self.location} if self.delta and self.location else {})


class CatalogNames:
    """The names of a table's entries. Those in `fixed` never change; each base of the live view has a new one."""

    def __init__(self, table: str) -> None:
        self.table = hive_name(table)
        self.days, self.delta, self.raw, self.history, self.live = (
            f"{self.table}_{role}" for role in ("days", "delta", "raw", "history", "live")
        )
        self.live_delta = f"{self.live}_delta"
        self.fixed = [self.live, self.live_delta, self.table, self.days, self.history, self.delta, self.raw]
        self.base_prefix = f"{self.live}_v"

    def base(self, version: Version) -> str:
        return self.base_prefix + version.folder.rpartition("-")[2]


def hive_name(name: str) -> str:
    """Hive's names are ASCII. Other letters are spelled by their code point, so that names stay distinct."""
    return re.sub(r"\W", lambda c: "_" if c[0].isascii() else f"u{ord(c[0]):04x}", name.lower(), flags=re.ASCII)


def version_entry(name: str, merged: MergedTable, schema: pa.Schema, files: HiveFiles) -> MetastoreEntry:
    """An external table over one version's files."""
    statistics = {"numFiles": len(files.files), "numRows": sum(file.rows for file in files.files)}
    statistics["totalSize"] = sum(file.size for file in files.files)
    location = merged.store.hadoop_url(merged.path(files.folder))
    return MetastoreEntry(name, hive_columns(schema), location, {key: str(n) for key, n in statistics.items()})


def days_entry(
    name: str, merged: MergedTable, latest: MetastoreEntry, days: list[MetastoreEntry], manifests: list[Manifest]
) -> MetastoreEntry:
    """Has every column that some day has, so that each day shows the values it was published with.

    `manifests` are those of the days, oldest first, and then that of the latest version.
    """
    if DAY in dict(latest.columns):
        raise TableStopped(
            f"Column {DAY!r} of {merged.name} has the name of the partition column of {name}.", _renaming(DAY)
        )
    types: dict[str, Type] = {}
    for manifest in reversed(manifests):
        for stored in manifest.columns:
            column = stored.name.lower()
            types[column] = _wider(stored.type, types.get(column, stored.type))
    columns = dict(latest.columns)
    for day, manifest in reversed(list(zip(days, manifests, strict=False))):
        own = {column: type for column, type in day.columns if fits_hive(column) and column != DAY}
        columns |= {column: type for column, type in own.items() if column not in columns}
        for stored in manifest.columns:
            if (column := stored.name.lower()) in own:
                columns[column] = _hive_type(types[column].arrow())
                if own[column] != columns[column] and common_type(stored.type, types[column]) != types[column]:
                    own[column] = _UNREADABLE
        day.columns = list(own.items())
    location = merged.store.hadoop_url(merged.folder)
    return MetastoreEntry(name, list(columns.items()), location, partition_keys=[(DAY, "string")], partitions=days)


def _wider(older: Type, newer: Type) -> Type:
    """A number type that holds both, so that no engine rounds an older day's values. If there is none, the newer."""
    both = common_type(older, newer) or common_type(newer, older)
    return both if both and both.element.kind in ("int16", "int32", "int64", "decimal", "double") else newer


def delta_entry(
    name: str, store: Store, folder: str, schema: pa.Schema | None, partition_by: Sequence[str] = ()
) -> MetastoreEntry:
    """Delta readers take the columns from the log, so the entry can do without a `schema`, and does so if Hive cannot
    hold one of its names. Only Lake Formation and Athena's views need the columns in the entry.
    """
    properties = {"spark.sql.sources.provider": "delta", "spark.sql.partitionProvider": "catalog"}
    entry = MetastoreEntry(name, NO_COLUMNS, store.hadoop_url(folder), properties, delta=True)
    if schema is None or not all(map(fits_hive, _names_at_any_depth(schema))):
        entry.properties |= spark_schema(pa.schema([]))
        return entry
    columns = dict(hive_columns(schema))
    entry.partition_keys = [(column, columns.pop(column)) for column in partition_by]
    entry.columns = list(columns.items())
    entry.properties |= {TABLE_TYPE: "delta"} | spark_schema(schema)
    return entry


def _names_at_any_depth(fields: Iterable[pa.Field]) -> Iterator[str]:
    for member in fields:
        yield member.name
        yield from _names_at_any_depth(map(member.type.field, range(member.type.num_fields)))


def spark_schema(schema: pa.Schema) -> dict[str, str]:
    fields = json.loads(Schema.from_arrow(schema).to_json())["fields"]
    text = json.dumps({"type": "struct", "fields": fields}, separators=(",", ":"))
    parts = [text[start : start + _PROPERTY_LENGTH] for start in range(0, len(text), _PROPERTY_LENGTH)]
    properties = {f"spark.sql.sources.schema.part.{at}": part for at, part in enumerate(parts)}
    return properties | {"spark.sql.sources.schema.numParts": str(len(parts))}


def hive_columns(schema: pa.Schema) -> list[tuple[str, str]]:
    return [(column.name.lower(), _hive_type(column.type)) for column in schema]


def fits_hive(column: str) -> bool:
    return len(column) <= _LONGEST_COLUMN and not _UNFIT.search(column)


def require_fit(table: str, columns: Iterable[str]) -> None:
    for column in columns:
        if not fits_hive(column):
            raise TableStopped(
                f"Hive cannot hold the column {column!r} of {table}: a name has at most {_LONGEST_COLUMN} characters, "
                "no space, and none of , : ; . = ( ) { }.",
                _renaming(column),
            )


def _renaming(column: str) -> str:
    return f"Publish it under another name with `renames: {{{json.dumps(column, ensure_ascii=False)}: NEW_NAME}}`."


def _hive_type(type: pa.DataType) -> str:
    if pa.types.is_map(type):
        return f"map<{_hive_type(type.key_type)},{_hive_type(type.item_type)}>"
    if pa.types.is_list(type):
        return f"array<{_hive_type(type.value_type)}>"
    if pa.types.is_struct(type):
        return f"struct<{','.join(f'{member.name}:{_hive_type(member.type)}' for member in type)}>"
    if pa.types.is_decimal(type):
        return f"decimal({type.precision},{type.scale})"
    return "timestamp" if pa.types.is_timestamp(type) else _SIMPLE_TYPES[type]
