"""`monitor`."""

from typing import Annotated

import typer

from lakefeed.cli.common import (
    AsJson,
    Listen,
    Tables,
    cause_lines,
    exit_for,
    open_pipeline,
    print_json,
    stop_on_signals,
)
from lakefeed.errors import UsageError


def monitor(
    table: Tables = None,
    once: Annotated[bool, typer.Option("--once", help="Run every probe once; exit 1 if a finding is open.")] = False,
    listen: Listen = None,
    as_json: AsJson = False,
) -> None:
    """Probe source, Kafka and lake on their schedules, and report late and lost rows."""
    if as_json and not once:
        raise UsageError("--json reports on one round.", "Add --once, or use --log-format json.")
    stop = stop_on_signals()
    report = open_pipeline().monitor(table, once=once, listen=listen, stop=stop, strict=False)
    if not once:
        return
    findings = report.results
    if as_json:
        print_json(findings)
    elif findings:
        print(*cause_lines((f.table, f.cause, f.fix) for f in findings), sep="\n")
    else:
        print("There are no findings.")
    exit_for(report)
