"""`snapshot` and `poll`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from lakefeed import SnapshotReport
from lakefeed.api.report import ProgressCallback
from lakefeed.api.snapshot import DEFAULTS
from lakefeed.cli import snapshot_options as options
from lakefeed.cli.common import AsJson, Tables, exit_for, note, open_pipeline, print_failures, print_json, print_table
from lakefeed.cli.progress import RowProgress


def snapshot(
    name: Annotated[str | None, typer.Argument(metavar="TABLE", show_default=False)] = None,
    path: Annotated[
        str | None, typer.Option("--from", metavar="PATH", help="An export: a file or a folder, here or in a bucket.")
    ] = None,
    taken_at: Annotated[str | None, typer.Option(metavar="TIME", help="When the export began.")] = None,
    shard: Annotated[str | None, typer.Option(metavar="NAME", help="Replace only this shard's history.")] = None,
    missing: options.Missing = False,
    connections: options.Connections = DEFAULTS.connections,
    rate: options.Rate = DEFAULTS.rate,
    chunk_rows: options.ChunkRows = DEFAULTS.chunk_rows,
    wait: options.Wait = "5m",
    restart: options.Restart = False,
    null: options.Null = None,
    escapes: options.Escapes = None,
    quotes: options.Quotes = None,
    delimiter: options.Delimiter = None,
    timezone: options.Timezone = None,
    date_order: options.DateOrder = None,
    decimal_comma: options.DecimalComma = False,
    binary: options.Binary = None,
    encoding: options.Encoding = "utf-8",
    columns: options.Columns = None,
    ignore_column: options.IgnoreColumn = None,
    skip_lines: options.SkipLines = 0,
) -> None:
    """Load a table's historic rows from an export, or from its `source`."""
    pipeline = open_pipeline()
    with _showing_progress(path) as progress:
        report = pipeline.snapshot(
            name,
            shard=shard,
            missing=missing,
            connections=connections,
            rate=rate,
            chunk_rows=chunk_rows,
            wait=wait,
            restart=restart,
            from_=path,
            taken_at=taken_at,
            null=null,
            escapes=escapes,
            quotes=quotes,
            delimiter=delimiter and _unescaped(delimiter),
            timezone=timezone,
            date_order=date_order,
            decimal_comma=decimal_comma,
            binary=binary,
            encoding=encoding,
            columns=columns or None,
            ignore_column=ignore_column,
            skip_lines=skip_lines,
            progress=progress,
            on_note=note,
            strict=False,
        )
    for result in report.results:
        _print_loaded(result)
        if path is None:  # The notes on an export were printed as they came.
            for text in result.notes:
                note(f"{result.table}: {text}")
    if report.ok and not any(result.shards for result in report.results):
        print("No table with a `source` lacks its history.")
    print_failures(report)
    exit_for(report)


def poll(table: Tables = None, as_json: AsJson = False) -> None:
    """Read what has changed in the Cassandra tables that have no change stream."""
    report = open_pipeline().poll(table, strict=False)
    print_failures(report)
    polled = [result for result in report.results if not result.errors]
    if as_json:
        print_json([result.document() for result in polled])
    else:
        print_table(("table", "rows", "changed", "deleted"), ((r.table, r.rows, r.changed, r.deleted) for r in polled))
    exit_for(report)


def _unescaped(delimiter: str) -> str:
    if code := re.fullmatch(r"\\(?:x|u00)([0-7][0-9a-fA-F])", delimiter):
        return chr(int(code[1], 16))
    return "\t" if delimiter in ("\\t", "tab") else delimiter


@contextmanager
def _showing_progress(export: str | None) -> Iterator[ProgressCallback]:
    """A scan gets a bar. An export gets a spinner, since its number of rows is not known ahead."""
    if export is None:
        with RowProgress() as bar:
            yield bar.show
    else:
        with Console(stderr=True).status(Text(f"Reading {export}")) as spinner:
            yield lambda label, rows, _: spinner.update(Text(f"{label}: {rows:,} rows"))


def _print_loaded(result: SnapshotReport) -> None:
    if result.loaded_shards:
        shards = f" from {result.loaded_shards} of {result.shards} shards" if result.shards > 1 else ""
        resumed = f", {result.resumed_rows:,} of them read by an earlier run" if result.resumed_rows else ""
        print(f"{result.table}: loaded {result.rows:,} rows{shards}{resumed}. The next merge publishes them.")
    if result.emptied_shards:
        print(f"{result.table}: emptied the shards that the source no longer has: {', '.join(result.emptied_shards)}.")
