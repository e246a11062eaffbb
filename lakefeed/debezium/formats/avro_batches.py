"""Confluent Avro to JSON a batch at a time: Polars reads the messages as the one block of an Avro file."""

import io
import json
from typing import Any

import fastavro
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.formats.avro import HEADER_BYTES
from lakefeed.debezium.formats.screening import edges_of

_SYNC = bytes(16)
# Follows each message, so that one which is too long or too short cannot shift the others unnoticed.
_END, _END_FIELD = 0x5A17C0DE, "end of message"
_UNUSED = {"transaction", "ts_us", "ts_ns", "version", "gtid", "thread", "query", "txId", "xmin"}


def as_json(schema: Any, header: bytes, messages: pa.Array, before_image: bool) -> pa.Array | None:
    """None if they must be read one by one: for other headers, a damaged message, a map or a NaN."""
    if not pc.all(pc.starts_with(messages, header)).as_py():
        return None
    try:
        fields = [*_inlined(schema, {})["fields"], {"name": _END_FIELD, "type": "long"}]
        frame = pl.read_avro(_container({"type": "record", "name": "message", "fields": fields}, messages))
        if len(frame) != len(messages) or not (frame[_END_FIELD] == _END).all():
            return None
        frame = frame.drop(_END_FIELD)
        if {"before", "after", "source", "op"} <= set(frame.columns) and frame.schema["source"] == pl.Struct:
            frame = _slimmed(frame, before_image)
        return _spelled(frame.to_struct()).struct.json_encode().rechunk().to_arrow().cast(pa.binary())
    except (Exception, pl.exceptions.PanicException):
        return None


def _container(schema: Any, framed: pa.Array) -> io.BytesIO:
    end = io.BytesIO()
    fastavro.schemaless_writer(end, "long", _END)
    ended = pc.binary_join_element_wise(pc.binary_replace_slice(framed, 0, HEADER_BYTES, b""), end.getvalue(), b"")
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
        return named.get(schema.rpartition(".")[2], schema)
    if schema["type"] == "record":
        fields = [{"name": field["name"], "type": _inlined(field["type"], named)} for field in schema["fields"]]
        name = schema["name"].rpartition(".")[2]
        return named.setdefault(name, {"type": "record", "name": name, "fields": fields})
    if schema["type"] == "array":
        return {"type": "array", "items": _inlined(schema["items"], named)}
    if schema["type"] in ("map", "enum", "fixed"):
        raise NotImplementedError(schema["type"])
    return schema["type"]


def _slimmed(envelopes: pl.DataFrame, before_image: bool) -> pl.DataFrame:
    source = [name for name in envelopes["source"].struct.fields if name not in _UNUSED]
    before_image |= "lsn" in source  # PostgreSQL's `before` shows whether a null in `after` is real.
    return envelopes.drop(_UNUSED, strict=False).with_columns(
        source=pl.struct(pl.col("source").struct.field(source)),
        before=pl.when((pl.col("op") == "d") | before_image).then("before"),
    )


def _spelled(values: pl.Series) -> pl.Series:
    """With bytes as base64."""
    if values.dtype == pl.Binary:
        return values.bin.encode("base64")
    if values.dtype.is_float():
        if not values.is_finite().all():
            raise NotImplementedError("Polars writes NaN as null")
        return values.cast(pl.Float64)
    if values.dtype == pl.Struct:
        fields = pl.DataFrame([_spelled(field) for field in values.struct.unnest()])
        return fields.select(pl.when(values.is_not_null()).then(pl.struct(pl.all())).alias(values.name)).to_series()
    if values.dtype == pl.List:
        lists = values.rechunk().to_arrow()
        items = _spelled(pl.Series(lists.values)).to_arrow()
        return pl.Series(values.name, pa.LargeListArray.from_arrays(lists.offsets, items, mask=lists.is_null()))
    return values
