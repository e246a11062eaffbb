"""`merge` and `rollback`."""

from typing import Annotated, Literal

import typer

from lakefeed import MergeRun
from lakefeed.cli.common import AsJson, DryRun, Tables, exit_for, note, open_pipeline, print_json, print_table


def merge(
    table: Tables = None,
    date: Annotated[str | None, typer.Option(metavar="DAY", help="As of the end of this day, or `yesterday`.")] = None,
    wait: Annotated[
        str, typer.Option(metavar="TIME", help="How long to wait for readiness, or through an outage.")
    ] = "0s",
    engine: Annotated[Literal["duckdb", "spark"] | None, typer.Option(help="Default: each table's `engine`.")] = None,
    print_sql: Annotated[bool, typer.Option("--print-sql", help="Show the engine's script, and run nothing.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Publish the typed tables: all that is ingested, or as of the end of a day."""
    pipeline = open_pipeline()
    if print_sql:
        print(pipeline.merge_sql(table, date=date or None, engine=engine))
        return
    report = pipeline.merge(table, date=date or None, wait=wait, engine=engine, dry_run=dry_run, strict=False)
    _print_runs(report.results, as_json, dry_run)
    exit_for(report)


def _print_runs(runs: list[MergeRun], as_json: bool, dry_run: bool) -> None:
    if as_json:
        print_json(runs)
    else:
        print_table(
            ("table", "day", "state", "rows", "inserted", "updated", "deleted"),
            ((r.table, r.day, r.state, r.rows, r.inserted, r.updated, r.deleted) for r in runs),
        )
        for run in runs:
            is_first_merge = run.rows == run.inserted  # Then every column is new, which is no news.
            if dry_run or not is_first_merge:
                for change in run.changes:
                    print(f"{run.table}: {change}")
    for run in runs:
        if run.dead_letters:
            note(f"{run.table}: {run.dead_letters} dead letters are outstanding; see `lakefeed dlq list`.")
        if run.message:
            prefix = "error: " if run.state == "failed" else ""
            note(f"{prefix}{run.table}: {run.message}")


def rollback(
    to: Annotated[str, typer.Option(metavar="DAY", help="A retained day.")],
    table: Tables = None,
    dry_run: DryRun = False,
) -> None:
    """Put merged tables back to a retained day. New merges rebuild the later days from raw."""
    report = open_pipeline().rollback(table, to=to, dry_run=dry_run, strict=False)
    for result in report.results:
        print(f"{result.table}: {'would go' if dry_run else 'went'} back to {result.day}")
    for failure in report.failures:
        note(f"error: {failure.error}")
    exit_for(report)
