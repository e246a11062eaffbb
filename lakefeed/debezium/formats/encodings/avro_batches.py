"""Avro to JSON a batch at a time: Polars reads the messages as the one block of an Avro file.

This is about nine times as fast as `avro.AvroReader`. It is used if the `avro` extra is installed.
"""

import io
import json
from collections.abc import Callable, Collection
from typing import Any

import fastavro
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.formats.screening import edges_of

_SYNC = bytes(16)
# Follows each message, so that one which is too long or too short cannot shift the others unnoticed.
_END, _END_FIELD = 0x5A17C0DE, "end of message"


def as_json(
    schema: Any, prefix: bytes, messages: pa.Array, unread_members: Callable[[Collection[str]], Collection[str]]
) -> pa.Array | None:
    """None if they must be read one by one: for another prefix, a damaged message, a map or a NaN."""
    if not pc.all(pc.starts_with(messages, prefix)).as_py():
        return None
    try:
        fields = [*_inlined(schema, {})["fields"], {"name": _END_FIELD, "type": "long"}]
        frame = pl.read_avro(_avro_file({"type": "record", "name": "message", "fields": fields}, len(prefix), messages))
        if len(frame) != len(messages) or not (frame[_END_FIELD] == _END).all():
            return None
        frame = frame.drop(_END_FIELD)
        if {"before", "after", "source", "op"} <= set(frame.columns) and frame.schema["source"] == pl.Struct:
            frame = _without_unread(frame, unread_members(frame["source"].struct.fields))
        return _with_json_values(frame.to_struct()).struct.json_encode().rechunk().to_arrow().cast(pa.binary())
    except (Exception, pl.exceptions.PanicException):
        return None


def _avro_file(schema: Any, prefix_size: int, framed: pa.Array) -> io.BytesIO:
    end = io.BytesIO()
    fastavro.schemaless_writer(end, "long", _END)
    ended = pc.binary_join_element_wise(pc.binary_replace_slice(framed, 0, prefix_size, b""), end.getvalue(), b"")
    size = int(edges_of(ended)[-1])
    file = io.BytesIO()
    file.write(b"Obj\1")
    fastavro.schemaless_writer(file, {"type": "map", "values": "string"}, {"avro.schema": json.dumps(schema)})
    file.write(_SYNC)
    for number in (len(framed), size):
        fastavro.schemaless_writer(file, "long", number)
    file.writelines((ended.buffers()[2][:size], _SYNC))
    file.seek(0)
    return file


def _inlined(schema: Any, named: dict[str, Any]) -> Any:
    """Polars does not follow a type's name to its definition."""
    if isinstance(schema, list):
        return [_inlined(branch, named) for branch in schema]
    if isinstance(schema, str):
        return named.get(schema, schema)
    if schema["type"] == "record":
        fields = [{"name": field["name"], "type": _inlined(field["type"], named)} for field in schema["fields"]]
        name = schema["name"].rpartition(".")[2]
        return named.setdefault(schema["name"], {"type": "record", "name": name, "fields": fields})
    if schema["type"] == "array":
        return {"type": "array", "items": _inlined(schema["items"], named)}
    if schema["type"] in ("map", "enum", "fixed"):
        raise NotImplementedError(schema["type"])
    return schema["type"]


def _without_unread(envelopes: pl.DataFrame, unread: Collection[str]) -> pl.DataFrame:
    source = [name for name in envelopes["source"].struct.fields if name not in unread]
    envelopes = envelopes.drop([name for name in unread if name != "before"], strict=False)
    envelopes = envelopes.with_columns(source=pl.struct(pl.col("source").struct.field(source)))
    if "before" in unread:
        return envelopes.with_columns(before=pl.when(pl.col("op") == "d").then("before"))
    return envelopes


def _with_json_values(values: pl.Series) -> pl.Series:
    """Gives bytes as base64 and floats as doubles, as `AvroReader` does."""
    if values.dtype == pl.Binary:
        return values.bin.encode("base64")
    if values.dtype.is_float():
        if not values.is_finite().all():
            raise NotImplementedError("Polars writes NaN as null")
        return values.cast(pl.Float64)
    if values.dtype == pl.Struct:
        fields = pl.DataFrame([_with_json_values(field) for field in values.struct.unnest()])
        return fields.select(pl.when(values.is_not_null()).then(pl.struct(pl.all())).alias(values.name)).to_series()
    if values.dtype == pl.List:
        lists = values.rechunk().to_arrow()
        items = _with_json_values(pl.Series(lists.values)).to_arrow()
        return pl.Series(values.name, pa.LargeListArray.from_arrays(lists.offsets, items, mask=lists.is_null()))
    return values
