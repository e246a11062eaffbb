"""`heal`."""

from lakefeed.cli.common import (
    AsJson,
    DryRun,
    Tables,
    exit_for,
    note,
    open_pipeline,
    print_failures,
    print_json,
    print_table,
    stop_on_signals,
)


def heal(table: Tables = None, dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Mend from `source` whatever stops a table or leaves it wrong."""
    report = open_pipeline().heal(table, dry_run=dry_run, stop=stop_on_signals(), strict=False)
    if as_json:
        print_json(report.results)
    elif report.results:
        print_table(
            ("table", "state", "rows read", "remedy", "cause"),
            (
                (e.table, "left to a person" if e.state == "left" else e.state, e.rows_read, e.done, e.cause)
                for e in report.results
            ),
        )
    elif report.ok:
        print("There is nothing to heal.")
    for text in report.notes:
        note(text)
    print_failures(report)
    exit_for(report)
