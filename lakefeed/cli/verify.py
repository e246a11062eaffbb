"""`verify`."""

from typing import Annotated

import typer

from lakefeed import Failure, Report, VerifyReport
from lakefeed.api.verify import DEFAULTS
from lakefeed.cli.common import (
    AsJson,
    Tables,
    cause_lines,
    exit_for,
    note,
    open_pipeline,
    print_failures,
    print_json,
    print_table,
)
from lakefeed.cli.progress import RowProgress


def verify(
    table: Tables = None,
    repair: Annotated[bool, typer.Option("--repair", help="Write corrections for the rows that differ.")] = False,
    target: Annotated[bool, typer.Option("--target", help="Compare the lake with its `targets` instead.")] = False,
    rate: Annotated[int, typer.Option(metavar="ROWS", min=0, help="Rows a second; 0 for no limit.")] = DEFAULTS.rate,
    chunk_rows: Annotated[
        int, typer.Option(metavar="ROWS", min=1, max=1_000_000, help="The most rows in one query.")
    ] = DEFAULTS.chunk_rows,
    wait: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How long to wait for ingestion. Default: twice ingest.interval, plus 2m."),
    ] = None,
    settle: Annotated[
        str, typer.Option(metavar="TIME", help="The silence after which the connector counts as caught up.")
    ] = f"{DEFAULTS.settle:g}s",
    limit: Annotated[
        int, typer.Option(metavar="ROWS", min=0, help="The most rows to list per table.")
    ] = DEFAULTS.limit,
    restart: Annotated[bool, typer.Option("--restart", help="Begin anew instead of resuming.")] = False,
    write_times: Annotated[
        bool, typer.Option("--write-times", help="Compare Cassandra's write times and TTLs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare every value of every row with the source."""
    pipeline = open_pipeline()
    with RowProgress() as bar:
        report = pipeline.verify(
            table,
            repair=repair,
            target=target,
            rate=rate,
            chunk_rows=chunk_rows,
            wait=wait,
            settle=settle,
            limit=limit,
            restart=restart,
            write_times=write_times,
            progress=bar.show,
            on_note=note,
            strict=False,
        )
    if as_json:
        print_json([result.document() for result in report.results])
    elif target:
        _print_targets([result for result in report.results if not result.errors])
    else:
        _print_tables(report.results, repair)
    errors = (Failure(result.table, error, result.target) for result in report.results for error in result.errors)
    print_failures(Report(failures=list(errors)))
    if target and any(result.found for result in report.results):
        fix = "`lakefeed dlq list` shows the rows that they cannot hold" if repair else "Add --repair to mend them"
        note(f"Targets differ from the lake. {fix}.")
    exit_for(report)


def _print_tables(results: list[VerifyReport], repair: bool) -> None:
    for result in results:
        _print_table_result(result)
    if len(results) == 1:
        indent, lines = "  ", list(results[0].notes)
    else:
        indent, lines = "", list(cause_lines((result.table, text, "") for result in results for text in result.notes))
    if not repair and (differing := [result.table for result in results if result.found]):
        lines.append(f"Mend them with `lakefeed verify --repair --table {','.join(differing)}`.")
    for line in lines:
        print(indent + line)


def _print_table_result(result: VerifyReport) -> None:
    summary = f"{result.table}: {result.state}."
    print(f"{summary} {_counts(result)}" if result.rows or not result.errors else summary)
    if result.differences:
        header = ["row", "key", "columns"]
        rows = [[row.kind, row.key_text, ", ".join(row.columns), row.shard] for row in result.differences]
        if any(row.shard for row in result.differences):
            header.append("shard")
        print_table(header, (row[: len(header)] for row in rows))
    if unlisted := result.found - len(result.differences):
        print(f"  {unlisted:,} are not listed; --limit lists more.")


def _counts(result: VerifyReport) -> str:
    sentence = f"The lake had {result.rows:,} rows"
    if result.resumed_rows:
        sentence += f", {result.resumed_rows:,} of them compared by an earlier run"
    counts = {
        "missing": result.missing,
        "extra": result.extra,
        "changed": result.changed,
        "repaired": result.repaired,
        "still to check": result.pending,
        "too busy to compare": result.busy,
    }
    found = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{sentence}; {found}." if found else f"{sentence}."


def _print_targets(results: list[VerifyReport]) -> None:
    if results:
        print_table(
            ("table", "target", "rows", "missing", "extra", "changed", "left alone", "changing", "repaired"),
            (
                (r.table, r.target, r.rows, r.missing, r.extra, r.changed, r.left_alone, r.busy, r.repaired)
                for r in results
            ),
        )
    examples = [(r.target, row.kind, row.key_text, ", ".join(row.columns)) for r in results for row in r.differences]
    if examples:
        print()
        print_table(("target", "difference", "key", "columns"), examples)
