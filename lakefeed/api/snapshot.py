"""`snapshot` and `poll`."""

from collections.abc import Callable
from threading import Event

from lakefeed.api.report import Failure, ProgressCallback, Report
from lakefeed.config import Config, Table
from lakefeed.exports import ExportOptions
from lakefeed.kafka.connect import with_withheld_columns
from lakefeed.snapshot import PollReport, ScanOptions, SnapshotReport, load_export, poll_tables, scan_sources
from lakefeed.snapshot.download import local_export

DEFAULTS = ScanOptions()


def from_sources(
    config: Config,
    name: str | None,
    options: ScanOptions,
    *,
    shard: str | None,
    missing: bool,
    progress: ProgressCallback,
    on_note: Callable[[str], None],
    stop: Event | None,
) -> Report[SnapshotReport]:
    """Scans one table, or with no `name` all that must have a snapshot."""
    config, notes = with_withheld_columns(config), []
    if name is not None:
        tables = [config.table(name)]
    else:
        required = [table for table in config.tables.values() if table.snapshot == "required"]
        tables = [table for table in required if table.source]
        if without_source := [table.name for table in required if not table.source]:
            notes.append(f"Passed over, for lack of a `source`: {', '.join(without_source)}")
            on_note(notes[-1])
    results = scan_sources(config, tables, options, shard=shard, missing=missing, progress=progress, stop=stop)
    return Report(results, [Failure(result.table, error) for result in results for error in result.errors], notes)


def from_export(
    config: Config,
    name: str,
    location: str,
    options: ExportOptions,
    *,
    taken_ms: int,
    shard: str | None,
    progress: ProgressCallback,
    on_note: Callable[[str], None],
    stop: Event | None,
) -> Report[SnapshotReport]:
    config = with_withheld_columns(config)
    table = config.table(name)
    with local_export(location, table.name, config.merge.temp_dir, stop) as path:
        loaded = load_export(config, table, path, taken_ms, shard, options, note=on_note, progress=progress, stop=stop)
    return Report([loaded])


def poll(config: Config, tables: list[Table], stop: Event | None) -> Report[PollReport]:
    results = poll_tables(config, tables, stop=stop)
    return Report(results, [Failure(result.table, error) for result in results for error in result.errors])
