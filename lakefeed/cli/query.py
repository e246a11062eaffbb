"""`query`."""

import json
import math
import signal
import sys
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, BinaryIO
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from lakefeed import clock
from lakefeed.cli.common import AsJson, note, print_table, read_config
from lakefeed.errors import UsageError
from lakefeed.lake.store import Store
from lakefeed.merge.live import open_duckdb
from lakefeed.merge.query import run_query

_SHOWN_ROWS = 200


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


def query(
    sql: Annotated[str, typer.Argument(help="`orders` is live; `merged.orders` and `raw.orders` are as stored.")],
    format: Annotated[
        Format | None, typer.Option(help="Default: by --output's ending; a table on a terminal, else CSV.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help="Read `mode: history` tables as they were; a day means its end.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run DuckDB SQL on the lake."""
    config = read_config()
    by_ending = Format.__members__.get(output.suffix[1:].lower()) if output else None
    on_terminal = sys.stdout.isatty() and not output
    format = Format.json if as_json else format or by_ending or (Format.table if on_terminal else Format.csv)
    if (format == Format.parquet and on_terminal) or (format == Format.table and output):
        raise UsageError(f"The format {format} cannot go there.", "Parquet needs --output, and a table a terminal.")
    store = Store(config.lake)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that its temporary files go
    with open_duckdb(config, store) as connection:
        reader = run_query(config, store, connection, sql, None if as_of is None else _moment(as_of, config.timezone))
        if format == Format.table:
            return show(reader)
        if output is None:
            return _write(reader, format, sys.stdout.buffer)
        with output.open("wb") as file:
            return _write(reader, format, file)


def _moment(text: str, zone: str) -> int:
    with suppress(ValueError, OverflowError):
        return clock.end_of(date.fromisoformat(text), zone) - 1
    try:
        moment = datetime.fromisoformat(text)
        return round(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).timestamp() * 1_000_000) // 1000
    except (ValueError, OverflowError):
        raise UsageError(f"--as-of: {text!r} is not a time.", "Write it as 2026-01-31T09:00Z.") from None


def show(reader: pa.RecordBatchReader) -> None:
    rows = list(
        islice(chain.from_iterable(_rows(batch.slice(0, _SHOWN_ROWS + 1)) for batch in reader), _SHOWN_ROWS + 1)
    )
    print_table(
        reader.schema.names, (["NULL" if cell is None else _text(cell) for cell in row] for row in rows[:_SHOWN_ROWS])
    )
    if len(rows) > _SHOWN_ROWS:
        note(f"Only the first {_SHOWN_ROWS} rows are shown; --format csv gives all.")


def _write(reader: pa.RecordBatchReader, format: Format, file: BinaryIO) -> None:
    if format == Format.parquet:
        with pq.ParquetWriter(file, reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
    elif format == Format.json:
        separator = b"[\n"
        for row in chain.from_iterable(map(_rows, reader)):
            file.write(separator + msgspec.json.encode(dict(zip(reader.schema.names, map(_plain, row), strict=True))))
            separator = b",\n"
        file.write(b"[]\n" if separator == b"[\n" else b"\n]\n")
    else:
        for row in chain([reader.schema.names], chain.from_iterable(map(_rows, reader))):
            file.write((",".join(map(_csv_cell, row)) + "\n").encode())
    file.flush()


def _rows(batch: pa.RecordBatch) -> "zip[tuple[Any, ...]]":
    return zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _plain(value: Any) -> Any:
    """Binary is hex, and what JSON has no number for is text."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else f"{value:f}"
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _text(value: Any) -> str:
    value = _plain(value)
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict | bool) else str(value)


def _csv_cell(value: Any) -> str:
    """As PostgreSQL writes it: null is nothing, and empty text is quoted."""
    if value is None:
        return ""
    text = _text(value)
    return '"' + text.replace('"', '""') + '"' if not text or any(mark in text for mark in ',"\r\n') else text
