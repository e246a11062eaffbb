"""`query`."""

import signal
import sys
from contextlib import suppress
from datetime import date, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, BinaryIO
from zoneinfo import ZoneInfo

import pyarrow as pa
import typer

from lakefeed import clock
from lakefeed.cli.common import AsJson, read_config
from lakefeed.cli.query_output import show, write_csv, write_json, write_parquet
from lakefeed.errors import UsageError
from lakefeed.lake.store import Store
from lakefeed.query.session import run_query
from lakefeed.table.current_table import open_duckdb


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


def _write(reader: pa.RecordBatchReader, format: Format, file: BinaryIO) -> None:
    {Format.csv: write_csv, Format.json: write_json, Format.parquet: write_parquet}[format](reader, file)
    file.flush()
