"""`dlq list`, `dlq replay` and `dlq dismiss`."""

from typing import Annotated

import typer

from lakefeed.cli.common import AsJson, DryRun, Tables, exit_for, open_pipeline, print_failures, print_json, print_table

OfCause = Annotated[str | None, typer.Option(metavar="TEXT", help="Only those of this cause, as `dlq list` words it.")]


def dlq_list(table: Tables = None, as_json: AsJson = False) -> None:
    """Show the dead letters, by cause."""
    causes = open_pipeline().dlq_list(table).results
    if as_json:
        print_json(causes)
    elif causes:
        rows = ((c.table, c.cause, c.count, " ".join(c.examples), c.fix) for c in causes)
        print_table(("table", "cause", "count", "for example", "fix"), rows)
    else:
        print("There are no dead letters.")


def dlq_replay(table: Tables = None, cause: OfCause = None) -> None:
    """Decode dead letters again, under today's config. Safe to repeat: a newer change always wins."""
    report = open_pipeline().dlq_replay(table, cause=cause, strict=False)
    for result in report.results:
        if result.replayed or result.left:
            print(f"{result.table}: {result.replayed} replayed, {result.left} left")
        if rows := result.queued:
            print(f"{result.table}: {rows} rows go to their targets again with the next pass of `lakefeed replicate`")
    print_failures(report)
    exit_for(report)


def dlq_dismiss(table: Tables = None, cause: OfCause = None, dry_run: DryRun = False) -> None:
    """Accept the loss of dead letters, so that merges no longer wait for them."""
    report = open_pipeline().dlq_dismiss(table, cause=cause, dry_run=dry_run, strict=False)
    affected = [result for result in report.results if result.dismissed]
    for result in affected:
        print(f"{result.table}: {result.dismissed} {'would be dismissed' if dry_run else 'dismissed'}")
    if report.ok and not affected:
        print("There are no dead letters of that cause." if cause else "There are no dead letters.")
    print_failures(report)
    exit_for(report)
