"""`query`."""

import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, BinaryIO

import pyarrow as pa
import typer

from lakefeed.cli.common import AsJson, open_pipeline
from lakefeed.cli.query_output import show, write_csv, write_json, write_parquet
from lakefeed.errors import UsageError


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
    pipeline = open_pipeline()
    by_ending = Format.__members__.get(output.suffix[1:].lower()) if output else None
    on_terminal = sys.stdout.isatty() and not output
    format = Format.json if as_json else format or by_ending or (Format.table if on_terminal else Format.csv)
    if (format == Format.parquet and on_terminal) or (format == Format.table and output):
        raise UsageError(f"The format {format} cannot go there.", "Parquet needs --output, and a table a terminal.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are removed
    reader = pipeline.query(sql, as_of=as_of)
    if format == Format.table:
        show(reader)
    elif output is None:
        _write(reader, format, sys.stdout.buffer)
    else:
        with output.open("wb") as file:
            _write(reader, format, file)


def _write(reader: pa.RecordBatchReader, format: Format, file: BinaryIO) -> None:
    {Format.csv: write_csv, Format.json: write_json, Format.parquet: write_parquet}[format](reader, file)
    file.flush()
