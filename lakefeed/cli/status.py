"""`status`."""

from contextlib import closing

from lakefeed.cli.common import AsJson, Tables, note, print_json, print_table, read_config
from lakefeed.monitor.findings import span
from lakefeed.monitor.status import Status, StatusReader, TableStatus


def status(table: Tables = None, as_json: AsJson = False) -> None:
    """Show where each table stands, and what to do about those that are not well."""
    config = read_config()
    with closing(StatusReader(config, config.select(table))) as reader:
        report = reader.read()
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
        run = table.merges[-1] if table.merges else None
        return f"{f'{run.day} ' if run.day else ''}{run.state} {ago(run.finished_ms)}" if run else "-"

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
        causes = {table.fix: [table.cause]} if table.cause and not table.findings else {}
        for finding in table.findings:
            causes.setdefault(finding.fix, []).append(finding.cause)
        for fix, own in causes.items():
            print(f"\n{table.table}: {' '.join(own)}" + f"\n  {fix}" * bool(fix))
    if report.monitored_ms:
        print(f"\nThe monitor last ran {ago(report.monitored_ms)}.")
