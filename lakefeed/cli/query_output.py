"""A query's rows as a table on the terminal, as CSV, as JSON and as Parquet."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import chain, count, islice
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from lakefeed.cli.common import note, print_table
from lakefeed.model.years import near_epoch, years_later

_SHOWN_ROWS = 200
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6}
_INFINITE_DAYS, _INFINITE_TICKS = 2**31 - 1, 2**63 - 1  # DuckDB's infinity


@dataclass
class _FarMoment:
    """A date or timestamp outside Python's years 1 to 9999: the moment `near`, moved by `years`."""

    near: date
    years: int

    def __str__(self) -> str:
        return years_later(str(self.near), self.years)

    def iso(self) -> str:
        return years_later(msgspec.to_builtins(self.near), self.years)


def show(reader: pa.RecordBatchReader) -> None:
    rows = list(
        islice(chain.from_iterable(_rows(batch.slice(0, _SHOWN_ROWS + 1)) for batch in reader), _SHOWN_ROWS + 1)
    )
    print_table(
        reader.schema.names, (["NULL" if cell is None else _text(cell) for cell in row] for row in rows[:_SHOWN_ROWS])
    )
    if len(rows) > _SHOWN_ROWS:
        note(f"Only the first {_SHOWN_ROWS} rows are shown; --format csv gives all.")


def write_csv(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    for row in chain([reader.schema.names], chain.from_iterable(map(_rows, reader))):
        file.write((",".join(map(_csv_cell, row)) + "\n").encode())


def write_json(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    names, separator = _distinct(reader.schema.names), b"[\n"
    for row in chain.from_iterable(map(_rows, reader)):
        file.write(separator + msgspec.json.encode(dict(zip(names, map(_plain, row), strict=True))))
        separator = b",\n"
    file.write(b"[]\n" if separator == b"[\n" else b"\n]\n")


def write_parquet(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    names = _distinct(reader.schema.names)
    with pq.ParquetWriter(file, reader.schema.empty_table().rename_columns(names).schema) as writer:
        for batch in reader:
            writer.write_batch(batch.rename_columns(names))


def _distinct(names: list[str]) -> list[str]:
    """JSON and Parquet find a value by its name, so a second `id` becomes `id_1`."""
    result: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in count(1))
        free = (other for other in numbered if other not in names and other not in result)
        result.append(next(free) if name in result else name)
    return result


def _rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*map(_values, batch.columns), strict=True)


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":  # Python has no nanoseconds
        column = column.cast(pa.string())
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # Some value does not fit Python's types.
        return [_value(cell) for cell in column]


def _value(cell: pa.Scalar) -> Any:
    type = cell.type
    if not cell.is_valid:
        return None
    if pa.types.is_struct(type):
        members = (_value(cell[at]) for at in range(type.num_fields))
        return dict(zip(_distinct([member.name for member in type]), members, strict=True))
    if pa.types.is_map(type):
        return [(_value(entry[0]), _value(entry[1])) for entry in cell.values]
    if isinstance(cell, pa.ListScalar):
        return _values(cell.values)
    if pa.types.is_timestamp(type) and type.unit == "ns":
        return cell.cast(pa.string()).as_py()
    try:
        return cell.as_py()
    except (OverflowError, ValueError):
        return _far_moment(cell) if pa.types.is_date32(type) or pa.types.is_timestamp(type) else str(cell)


def _far_moment(cell: pa.Scalar) -> _FarMoment | str:
    is_date = pa.types.is_date32(cell.type)
    if abs(cell.value) == (_INFINITE_DAYS if is_date else _INFINITE_TICKS):
        return "infinity" if cell.value > 0 else "-infinity"
    ticks, years = near_epoch(cell.value, 1 if is_date else 86_400 * _TICKS_A_SECOND[cell.type.unit])
    return _FarMoment(pa.scalar(ticks, cell.type).as_py(), years)


def _plain(value: Any) -> Any:
    """A value as JSON can hold it: binary as hex, and fractional decimals, NaN and infinity as text."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {name: _plain(member) for name, member in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else f"{value:f}"
    if isinstance(value, _FarMoment):
        return value.iso()
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return msgspec.json.encode(_plain(value)).decode()
    return str(value if isinstance(value, _FarMoment | tuple) else _plain(value))


def _csv_cell(value: Any) -> str:
    """As PostgreSQL writes it: null is nothing, and empty text is quoted."""
    if value is None:
        return ""
    text = _text(value)
    return '"' + text.replace('"', '""') + '"' if not text or any(mark in text for mark in ',"\r\n') else text
