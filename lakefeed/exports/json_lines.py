"""JSON Lines. Values are taken as they are written, so no number passes through a float."""

from collections.abc import Iterator
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.files import MAX_ROW_BYTES, ExportBatch, ExportFile
from lakefeed.exports.header import HeaderNames
from lakefeed.exports.options import ExportError, ExportOptions, shown
from lakefeed.model.types import Column, Type

_Object = dict[str, msgspec.Raw]
_decode_object = msgspec.json.Decoder(_Object).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_text = msgspec.json.Decoder(str).decode
_NULL = msgspec.Raw(b"null")


def read_json_lines(files: list[ExportFile], names: HeaderNames, options: ExportOptions) -> Iterator[ExportBatch]:
    # Some programs leave out the keys whose value is null, so only the whole export shows which columns it has.
    columns: dict[str, Column | None] = {}
    nested: set[str] = set()  # the JSON columns whose documents are written as they are, and not as strings
    for file in files:
        for objects, lines in _objects(file, options):
            for row, line in zip(objects, lines, strict=True):
                if not row.keys() <= columns.keys():
                    columns |= zip(row, names.columns(list(row), f"{file.path}, line {line}"), strict=True)
            for key, column in columns.items():
                if column and column.declared in ("json", "jsonb") and key not in nested:
                    nested.update({key for row in objects if not _is_json_text(bytes(row.get(key, _NULL)))})
    for file in files:
        for objects, lines in _objects(file, options):
            batch = ExportBatch(file, {}, np.array(lines, np.int64))
            for key, column in columns.items():
                if column:
                    values = _column(batch, [bytes(row.get(key, _NULL)) for row in objects], column, key in nested)
                    other_case = batch.values.get(column.name)  # its values under another spelling of its name
                    batch.values[column.name] = values if other_case is None else pc.coalesce(other_case, values)
            yield batch


def _objects(file: ExportFile, options: ExportOptions) -> Iterator[tuple[list[_Object], list[int]]]:
    pending, number = b"", 0
    for block in chain(file.blocks(options), [b"\n"]):
        *complete, pending = (pending + block).split(b"\n")
        objects, lines = [], []
        for line in complete:
            number += 1
            if line.strip():
                objects.append(_object(line, file, number))
                lines.append(number)
        if len(pending) > MAX_ROW_BYTES:
            raise ExportError(f"{file.path}, line {number + 1}: it is longer than 64 MiB.", "Write one row a line.")
        if objects:
            yield objects, lines


def _object(line: bytes, file: ExportFile, number: int) -> _Object:
    try:
        return _decode_object(line)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ExportError(f"{file.path}, line {number}: {error}.", "Write one JSON object a line, in UTF-8.") from None


def _is_json_text(value: bytes) -> bool:
    """Whether a JSON column's value could be its document wrapped in a string, as opposed to the document itself."""
    try:
        return value == b"null" or bool(msgspec.json.decode(_decode_text(value), type=msgspec.Raw))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False


def _column(batch: ExportBatch, values: list[bytes], column: Column, nested: bool) -> pa.Array:
    read = []
    for row, value in enumerate(values):
        try:
            read.append(_value(value, column.type, nested))
        except (ValueError, msgspec.DecodeError):
            raise ExportError(
                f"{batch.place(row)}, column {column.name!r}: {shown(value)} is not a valid {column.type}.",
                "Export it again, as UTF-8.",
            ) from None
    return pa.array(read, pa.list_(pa.binary()) if column.type.item else pa.binary())


def _value(value: bytes, type: Type, nested: bool) -> object:
    if value == b"null":
        return None
    if type.item:
        items = _decode_items(value)
        if not nested and any(bytes(item).startswith(b"[") for item in items):
            raise ValueError("an array of several dimensions")
        return [_value(bytes(item), type.item, nested) for item in items]
    if nested or not value.startswith(b'"'):
        return value
    return _decode_text(value).encode() if b"\\" in value else value[1:-1]
