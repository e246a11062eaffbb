"""`verify`."""

from typing import Annotated

import typer

from lakefeed.cli.common import AsJson, Tables, exit_for, note, print_json, print_table, read_config
from lakefeed.cli.progress import RowProgress
from lakefeed.cli.snapshot_scan import seconds
from lakefeed.errors import LakefeedError, Unavailable, UsageError
from lakefeed.kafka.connect import with_withheld_columns
from lakefeed.verify.report import VerifyOptions, VerifyReport
from lakefeed.verify.run import verify_tables

_DEFAULTS = VerifyOptions()


def verify(
    table: Tables = None,
    repair: Annotated[bool, typer.Option("--repair", help="Write corrections for the rows that differ.")] = False,
    target: Annotated[bool, typer.Option("--target", help="Compare the lake with its `targets` instead.")] = False,
    rate: Annotated[int, typer.Option(metavar="ROWS", min=0, help="Rows a second; 0 for no limit.")] = _DEFAULTS.rate,
    chunk_rows: Annotated[
        int, typer.Option(metavar="ROWS", min=1, max=1_000_000, help="The most rows in one query.")
    ] = _DEFAULTS.chunk_rows,
    wait: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How long to wait for ingestion. Default: twice ingest.interval, plus 2m."),
    ] = None,
    settle: Annotated[
        str, typer.Option(metavar="TIME", help="The silence after which the connector counts as caught up.")
    ] = f"{_DEFAULTS.settle:g}s",
    limit: Annotated[
        int, typer.Option(metavar="ROWS", min=0, help="The most rows to list per table.")
    ] = _DEFAULTS.limit,
    restart: Annotated[bool, typer.Option("--restart", help="Begin anew instead of resuming.")] = False,
    write_times: Annotated[
        bool, typer.Option("--write-times", help="Compare Cassandra's write times and TTLs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare every value of every row with the source."""
    config = read_config()
    tables = config.select(table)
    if target:
        from lakefeed.cli.verify_target import verify_targets

        return verify_targets(config, tables, repair, as_json)
    if passed := [item.name for item in tables if not item.source]:
        if table or len(passed) == len(tables):
            raise UsageError(
                f"There is no `source` to compare {', '.join(passed)} with.",
                "Add one to the table, such as mysql://reader:${PASSWORD}@host/database/table.",
            )
        note(f"Passed over, for lack of a `source`: {', '.join(passed)}")
    patience = 2 * config.ingest.interval.total_seconds() + 120 if wait is None else seconds("--wait", wait)
    options = VerifyOptions(
        repair, rate, chunk_rows, patience, seconds("--settle", settle), limit, restart, write_times
    )
    try:
        config = with_withheld_columns(config)
    except Unavailable as outage:
        if repair:  # which could store what the connector masks
            raise
        note(f"{outage.cause} Only the `debezium` settings say which columns the connector withholds.")
    with RowProgress() as bar:
        reports = verify_tables(config, [item for item in config.select(table) if item.source], options, bar.show)
    if as_json:
        print_json([report.document() for report in reports])
    for report in reports:
        if not as_json:
            _print(report, repair)
        for error in report.errors:
            note(f"error: {report.table}: {error}")
    differences = [LakefeedError("") for report in reports if report.state == "different"]
    return exit_for(differences + [error for report in reports for error in report.errors])


def _print(report: VerifyReport, repair: bool) -> None:
    resumed = f", {report.resumed_rows:,} of them compared by an earlier run" if report.resumed_rows else ""
    counts = {"missing": report.missing, "extra": report.extra, "changed": report.changed}
    counts |= {"repaired": report.repaired, "still to check": report.pending, "too busy to compare": report.busy}
    found = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    outcome = f" The lake had {report.rows:,} rows{resumed}{found and '; ' + found}."
    print(f"{report.table}: {report.state}.{outcome if report.rows or not report.errors else ''}")
    if report.differences:
        sharded = any(item.shard for item in report.differences)
        print_table(
            ["row", "key", "columns", *["shard"] * sharded],
            (
                [item.kind, ", ".join(f"{n}={v}" for n, v in item.key.items()), ", ".join(item.columns)]
                + [item.shard] * sharded
                for item in report.differences
            ),
        )
    if unlisted := report.found - len(report.differences):
        print(f"  {unlisted:,} are not listed; --limit lists more.")
    for text in report.notes:
        print(f"  {text}")
    if report.found and not repair:
        print(f"  Mend them with `lakefeed verify --repair --table {report.table}`.")
