"""`monitor`."""

from contextlib import closing
from typing import Annotated

import typer

from lakefeed.cli.common import AsJson, Listen, Tables, print_json, print_table, read_config, stop_on_signals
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
    stop, config = stop_on_signals(), read_config()
    from lakefeed.monitor.runner import Monitor

    with closing(Monitor(config, config.select(table), stop)) as watcher:
        if listen:
            from lakefeed.monitor.web.server import serve

            serve(listen, config, config.select(table), watcher)
        if not once:
            return watcher.follow()
        findings = watcher.run_round()
    if as_json:
        print_json(findings)
    elif findings:
        rows = ((f.table, f.kind, f.probe, f.cause, f.fix) for f in findings)
        print_table(("table", "kind", "probe", "cause", "fix"), rows)
    else:
        print("There are no findings.")
    raise typer.Exit(1 if findings else 0)
