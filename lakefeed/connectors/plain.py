"""From the plain text in which the databases send values to typed Arrow arrays."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.errors import TableStopped
from lakefeed.model.types import DATE_KINDS, Column, Type, arrow_schema

_ITEMS = msgspec.json.Decoder(list[str | None])
NESTED = "[[]]"  # the text of any array with several dimensions


def typed_batch(columns: Sequence[Column], texts: Sequence[pa.Array]) -> pa.RecordBatch:
    arrays = []
    for column, values in zip(columns, texts, strict=True):
        try:
            arrays.append(_typed(values, column.type))
        except msgspec.ValidationError:
            raise TableStopped(
                f"Column {column.name!r} of the source holds an array of several dimensions, which Debezium cannot "
                "send.",
                "Change its type to jsonb, or name it in `column.exclude.list`, in the connector and under the table's "
                "`debezium`.",
            ) from None
        except ValueError:  # its text would quote the value
            raise TableStopped(
                f"Column {column.name!r} of the source holds a value that is not a valid {column.type}.",
                f"For NaN in a decimal, set `types: {{{column.name}: numeric}}`. If the table was altered meanwhile, "
                "run the command again.",
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(list(columns)))


def _typed(values: pa.Array, type: Type) -> pa.Array:
    if type.item:
        items = [text and _ITEMS.decode(text) for text in values.to_pylist()]
        lists = pa.array(items, pa.list_(pa.string()))
        elements = _typed(lists.values, type.item)
        return pa.ListArray.from_arrays(lists.offsets, elements, type.arrow(), mask=pc.is_null(lists))
    if type.kind == "binary":
        return values if values.type == pa.binary() else _unhex(values)
    values = values.cast(pa.string())
    if type.kind == "float":  # sent as the double that equals it
        values = values.cast(pa.float64())
    elif type.kind in DATE_KINDS:  # an instant is sent as UTC without a zone
        values = _moments(values, type.kind == "date")
    return values.cast(type.arrow())


def _moments(texts: pa.Array, are_dates: bool) -> pa.Array:
    try:
        return texts.cast(pa.date32() if are_dates else pa.timestamp("us"))
    except pa.ArrowInvalid:  # Arrow reads only the years 0 to 9999.
        spelled = [_with_signed_year(text) if text else "NaT" for text in texts.to_pylist()]
        return pa.array(np.array(spelled, "datetime64[D]" if are_dates else "datetime64[us]"))


def _with_signed_year(text: str) -> str:
    """ISO 8601 calls 1 BC the year 0."""
    year, _, rest = text.removesuffix(" BC").partition("-")
    return f"{1 - int(year):05}-{rest}" if text.endswith(" BC") else text


def _unhex(texts: pa.Array) -> pa.Array:
    validity, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, texts.offset + len(texts) + 1)
    raw = bytes.fromhex(data[: ends[-1]].to_pybytes().decode()) if data else b""
    buffers = [validity, pa.py_buffer(ends // 2), pa.py_buffer(raw)]
    return pa.Array.from_buffers(pa.binary(), len(texts), buffers, offset=texts.offset)
