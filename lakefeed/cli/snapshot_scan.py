"""`snapshot` from a table's `source`, and its options."""

from typing import Annotated, Any

import typer

from lakefeed.cli.common import exit_for, note
from lakefeed.cli.progress import RowProgress
from lakefeed.config import Config
from lakefeed.config.values import parse_duration
from lakefeed.errors import UsageError
from lakefeed.snapshot.scan import TableScan, scan_tables
from lakefeed.snapshot.shard_scan import ScanOptions

DEFAULTS = ScanOptions()


def _option(help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Scanning the source", **settings)


Missing = Annotated[bool, _option("Load every table and shard that has no history.", "--missing")]
Connections = Annotated[int, _option("At most this many to each server.", metavar="N", min=1, max=64)]
Rate = Annotated[int, _option("Rows a second from each server; 0 for no limit.", metavar="ROWS", min=0)]
ChunkRows = Annotated[int, _option("The most rows in one query.", metavar="ROWS", min=1)]
Wait = Annotated[str, _option("How long to wait for open transactions.", metavar="TIME")]
Restart = Annotated[bool, _option("Begin anew instead of resuming.", "--restart")]


def seconds(option: str, text: str) -> float:
    try:
        return parse_duration(text + "s" * text.isdigit()).total_seconds()
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None


def snapshot_sources(config: Config, name: str | None, shard: str | None, missing: bool, options: ScanOptions) -> None:
    if name is not None:
        tables = [config.table(name)]
    else:
        wanting = [table for table in config.tables.values() if table.snapshot == "required"]
        tables = [table for table in wanting if table.source]
        if passed := [table.name for table in wanting if not table.source]:
            note(f"Passed over, for lack of a `source`: {', '.join(passed)}")
    errors = []
    if wide := [table for table in tables if table.is_wide_column]:
        from lakefeed.cli.cells import snapshot_cells

        errors = snapshot_cells(config, wide, shard, missing, options)
        tables = [table for table in tables if not table.is_wide_column]
    with RowProgress() as bar:

        def progress(scans: list[TableScan]) -> None:
            label = name or f"{sum(bool(scan.shards) for scan in scans)} tables"
            bar.show(label, sum(scan.rows for scan in scans), sum(scan.expected_rows for scan in scans))

        scans = scan_tables(config, tables, options, shard, missing, progress)
    for scan in scans:
        _report(scan)
    if not wide and not any(scan.shards or scan.error for scan in scans):
        print("No table with a `source` lacks its history.")
    exit_for(errors + [error for scan in scans for error in scan.errors])


def _report(scan: TableScan) -> None:
    if loaded := [shard for shard in scan.shards if shard.finished]:
        shards = f" from {len(loaded)} of {len(scan.shards)} shards" if len(scan.shards) > 1 else ""
        earlier = sum(shard.resumed_rows for shard in loaded)
        resumed = f", {earlier:,} of them read by an earlier run" if earlier else ""
        rows = sum(shard.rows for shard in loaded)
        print(f"{scan.table.name}: loaded {rows:,} rows{shards}{resumed}. The next merge publishes them.")
    if scan.emptied:
        print(f"{scan.table.name}: emptied the shards that the source no longer has: {', '.join(scan.emptied)}.")
    for message in dict.fromkeys(map(str, scan.errors)):
        note(f"error: {scan.table.name}: {message}")
