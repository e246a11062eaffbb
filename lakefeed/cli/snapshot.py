"""`snapshot`."""

from pathlib import Path
from typing import Annotated

import typer

from lakefeed.cli import snapshot_export as export
from lakefeed.cli import snapshot_scan as scan
from lakefeed.cli.common import read_config
from lakefeed.errors import UsageError
from lakefeed.exports import ExportOptions
from lakefeed.kafka.connect import with_withheld_columns
from lakefeed.snapshot.shard_scan import ScanOptions


def snapshot(
    name: Annotated[str | None, typer.Argument(metavar="TABLE", show_default=False)] = None,
    path: Annotated[Path | None, typer.Option("--from", help="An export: a file or a folder.")] = None,
    taken_at: Annotated[str | None, typer.Option(metavar="TIME", help="When the export began.")] = None,
    shard: Annotated[str | None, typer.Option(metavar="NAME", help="Replace only this shard's history.")] = None,
    missing: scan.Missing = False,
    connections: scan.Connections = scan.DEFAULTS.connections,
    rate: scan.Rate = scan.DEFAULTS.rate,
    chunk_rows: scan.ChunkRows = scan.DEFAULTS.chunk_rows,
    wait: scan.Wait = "5m",
    restart: scan.Restart = False,
    null: export.Null = None,
    escapes: export.Escapes = None,
    quotes: export.Quotes = None,
    delimiter: export.Delimiter = None,
    timezone: export.Timezone = None,
    date_order: export.DateOrder = None,
    decimal_comma: export.DecimalComma = False,
    binary: export.Binary = None,
    encoding: export.Encoding = "utf-8",
    columns: export.Columns = None,
    ignore_column: export.IgnoreColumn = None,
    skip_lines: export.SkipLines = 0,
) -> None:
    """Load a table's historic rows from an export, or from its `source`."""
    if name is None and not (missing and path is None and shard is None):
        raise UsageError("Which table?", "Name it, or load all that have no history with --missing.")
    config = with_withheld_columns(read_config())
    options = ExportOptions(
        delimiter=delimiter and export.unescaped(delimiter),
        quotes=quotes,
        escapes=escapes,
        null=null,
        encoding=encoding,
        columns=tuple(columns.split(",")) if columns else (),
        ignore_columns=tuple(ignore_column or ()),
        skip_lines=skip_lines,
        timezone=timezone,
        date_order=date_order,
        decimal_comma=decimal_comma,
        binary=binary,
    )
    if name is not None and path is not None:
        if missing:
            raise UsageError("--missing scans the source.", "Leave it or --from out.")
        return export.snapshot_from(config, config.table(name), path, taken_at, shard, options)
    if taken_at is not None or options != ExportOptions():
        raise UsageError("Some of these options are for reading an export.", "Name it with --from, or leave them out.")
    limits = ScanOptions(connections, rate, chunk_rows, scan.seconds("--wait", wait), restart)
    scan.snapshot_sources(config, name, shard, missing, limits)
