"""`status`."""

from lakefeed import Status, TableStatus
from lakefeed.cli.common import AsJson, Tables, note, open_pipeline, print_json, print_table
from lakefeed.monitor.findings import span


def status(table: Tables = None, as_json: AsJson = False) -> None:
    """Show where each table stands, and what to do about those that are not well."""
    report = open_pipeline().status(table)
    if as_json:
        print_json(report)
    else:
        _print(report)
    if report.kafka_error:
        note(f"The lag is not known. {report.kafka_error}")


def _print(report: Status) -> None:
    def ago(moment_ms: int | None) -> str:
        return f"{span(report.at_ms - moment_ms)} ago" if moment_ms else "-"

    def number(count: int | None) -> str:
        return "-" if count is None else f"{count:,}"

    def last_merge(table: TableStatus) -> str:
        if not table.merges:
            return "-"
        run = table.merges[-1]
        outcome = f"{run.state} {ago(run.finished_ms)}"
        return f"{run.day} {outcome}" if run.day else outcome

    print_table(
        ("table", "state", "lag", "newest change", "dead letters", "merged rows", "last merge"),
        (
            (t.table, t.state, number(t.lag), ago(t.newest_change_ms), t.dead_letters, number(t.rows), last_merge(t))
            for t in report.tables
        ),
    )
    if targets := [(table.table, target) for table in report.tables for target in table.targets]:
        print()
        print_table(
            ("table", "target", "state", "written", "deleted", "pending", "dead letters", "caught up"),
            (
                (
                    name,
                    t.name,
                    t.state,
                    *map(number, (t.written, t.deleted, t.pending, t.dead_letters)),
                    ago(t.caught_up_ms),
                )
                for name, t in targets
            ),
        )
    for table in report.tables:
        causes_by_fix = {table.fix: [table.cause]} if table.cause and not table.findings else {}
        for finding in table.findings:
            causes_by_fix.setdefault(finding.fix, []).append(finding.cause)
        for fix, causes in causes_by_fix.items():
            print(f"\n{table.table}: {' '.join(causes)}")
            if fix:
                print(f"  {fix}")
    if report.monitored_ms:
        print(f"\nThe monitor last ran {ago(report.monitored_ms)}.")
