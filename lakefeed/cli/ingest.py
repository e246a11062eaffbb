"""`ingest`."""

from dataclasses import asdict
from typing import Annotated

import typer

from lakefeed.cli.common import (
    AsJson,
    Listen,
    Tables,
    collect_garbage_rarely,
    exit_for,
    open_pipeline,
    print_failures,
    print_json,
    print_table,
    stop_on_signals,
)


def ingest(
    table: Tables = None,
    drain: Annotated[bool, typer.Option("--drain", help="Join no group, and stop at the present end offsets.")] = False,
    listen: Listen = None,
    as_json: AsJson = False,
) -> None:
    """Consume the tables' topics into their raw tables."""
    stop = stop_on_signals()
    collect_garbage_rarely()
    report = open_pipeline().ingest(table, drain=drain, listen=listen, stop=stop, strict=False)
    if not drain:  # The log has said it all.
        return
    if as_json:
        errors = {failure.table: str(failure.error) for failure in report.failures}
        print_json([asdict(result) | {"error": errors.get(result.table)} for result in report.results])
    else:
        print_table(("table", "events", "dead letters"), ((r.table, r.events, r.dead_letters) for r in report.results))
    print_failures(report)
    exit_for(report)
