"""A version's columns as an Iceberg schema.

The data files have no field ids, so readers find a column by its name, through the table's one name mapping.
"""

from collections.abc import Iterator, Mapping
from itertools import count

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema, index_by_name
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import create_mapping_from_schema
from pyiceberg.types import IcebergType, NestedField

from lakefeed.lake.merged import Manifest, StoredColumn

NAME_MAPPING = "schema.name-mapping.default"
_SIMPLE_TYPES: dict[pa.DataType, IcebergType] = {
    pa.bool_(): types.BooleanType(),
    pa.int8(): types.IntegerType(),
    pa.int16(): types.IntegerType(),
    pa.int32(): types.IntegerType(),
    pa.int64(): types.LongType(),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.date32(): types.DateType(),
}
_PROMOTIONS = [(types.IntegerType(), types.LongType()), (types.FloatType(), types.DoubleType())]


def first_schema(manifest: Manifest) -> Schema:
    return Schema(*_fields(manifest.schema, {}, count(1)))


def next_schema(metadata: TableMetadata, manifest: Manifest, shown: Manifest | None) -> Schema:
    """`shown` is the version that the table shows now. The result is one of the table's schemas, if one fits.

    A column keeps its comment through any change, and its id unless Iceberg forbids the change of its type.
    """
    before = {field.name: field for field in metadata.schema().fields}
    if shown and shown is not manifest:
        before |= {new: before[old] for new, old in _old_names(shown, manifest).items() if old in before}
    fields = _fields(manifest.schema, before, count(metadata.last_column_id + 1))
    known = (schema for schema in (metadata.schema(), *metadata.schemas) if schema.fields == fields)
    return next(known, Schema(*fields, schema_id=max(schema.schema_id for schema in metadata.schemas) + 1))


def name_mapping(schema: Schema) -> str:
    return create_mapping_from_schema(schema).model_dump_json()


def is_readable_under(older: Schema, present: Schema) -> bool:
    """True if the present schema's name mapping leads to all the columns of files with the older one."""
    return index_by_name(older).items() <= index_by_name(present).items()


def layout(schema: Schema) -> list[tuple[str, int, str]]:
    """All of a schema but its comments."""
    found = ((name, id, schema.find_type(id)) for name, id in index_by_name(schema).items())
    return [(name, id, str(type) if type.is_primitive else "") for name, id, type in found]


def _old_names(before: Manifest, after: Manifest) -> dict[str, str]:
    """By its new name, the old one of each renamed column. A miss costs only its id and its comment."""

    def is_same(old: StoredColumn, new: StoredColumn) -> bool:
        if old.number and new.number:
            return old.number == new.number
        is_in_its_place = before.columns.index(old) == after.columns.index(new)
        return old.source_name == new.source_name or (is_in_its_place and before.renames != after.renames)

    left = [column for column in before.columns if column.name not in after.schema.names]
    names = {}
    for new in after.columns:
        if new.name not in before.schema.names and (old := next((old for old in left if is_same(old, new)), None)):
            names[new.name] = old.name
            left.remove(old)
    return names


def _fields(
    columns: pa.Schema | pa.StructType, before: Mapping[str, NestedField], new_ids: Iterator[int]
) -> tuple[NestedField, ...]:
    fields = []
    for column in columns:
        old = before.get(column.name)
        kept = old if old and _can_become(old.field_type, column.type) else None
        id = kept.field_id if kept else next(new_ids)
        type = _type(column.type, kept.field_type if kept else None, new_ids)
        fields.append(NestedField(id, column.name, type, required=False, doc=old.doc if old else None))
    return tuple(fields)


def _type(type: pa.DataType, old: IcebergType | None, new_ids: Iterator[int]) -> IcebergType:
    """`old` can become `type`, and lends it its ids."""
    if pa.types.is_struct(type):
        members = {field.name: field for field in old.fields} if isinstance(old, types.StructType) else {}
        return types.StructType(*_fields(type, members, new_ids))
    if pa.types.is_map(type):
        was = old if isinstance(old, types.MapType) else None
        key_id, value_id = (was.key_id, was.value_id) if was else (next(new_ids), next(new_ids))
        key = _type(type.key_type, was.key_type if was else None, new_ids)
        value = _type(type.item_type, was.value_type if was else None, new_ids)
        return types.MapType(key_id, key, value_id, value, value_required=False)
    if pa.types.is_list(type):
        id, element = (old.element_id, old.element_type) if isinstance(old, types.ListType) else (next(new_ids), None)
        return types.ListType(id, _type(type.value_type, element, new_ids), element_required=False)
    return _primitive(type)


def _primitive(type: pa.DataType) -> IcebergType:
    if pa.types.is_decimal(type):
        return types.DecimalType(type.precision, type.scale)
    if pa.types.is_timestamp(type):
        return types.TimestamptzType() if type.tz else types.TimestampType()
    return _SIMPLE_TYPES[type]


def _can_become(old: IcebergType, type: pa.DataType) -> bool:
    if pa.types.is_struct(type):
        return isinstance(old, types.StructType)
    if pa.types.is_map(type):
        return (
            isinstance(old, types.MapType)
            and _can_become(old.key_type, type.key_type)
            and _can_become(old.value_type, type.item_type)
        )
    if pa.types.is_list(type):
        return isinstance(old, types.ListType) and _can_become(old.element_type, type.value_type)
    if pa.types.is_decimal(type) and isinstance(old, types.DecimalType):
        return bool(old.scale == type.scale and old.precision <= type.precision)
    return old == _primitive(type) or (old, _primitive(type)) in _PROMOTIONS
