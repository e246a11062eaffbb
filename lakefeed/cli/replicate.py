"""`replicate`."""

from typing import Annotated

import typer

from lakefeed.cli.common import (
    AsJson,
    Listen,
    Tables,
    exit_for,
    open_pipeline,
    print_failures,
    print_json,
    print_table,
    stop_on_signals,
)
from lakefeed.cli.progress import RowProgress


def replicate(
    table: Tables = None,
    drain: Annotated[bool, typer.Option("--drain", help="Stop once the targets hold what the lake holds now.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, max=1024, help="Requests in flight for each target.")] = None,
    rate: Annotated[float | None, typer.Option(min=0.01, help="Rows a second for each target, at most.")] = None,
    listen: Listen = None,
    as_json: AsJson = False,
) -> None:
    """Keep the tables' targets equal to them: backfill, then follow the changes."""
    stop, pipeline = stop_on_signals(), open_pipeline()
    with RowProgress() as bar:
        report = pipeline.replicate(
            table, drain=drain, workers=workers, rate=rate, listen=listen, progress=bar.show, stop=stop, strict=False
        )
    outcomes = report.results
    if as_json:
        print_json([vars(outcome) | {"error": outcome.error and str(outcome.error)} for outcome in outcomes])
    else:
        rows = ((o.table, o.target, o.written, o.deleted, o.pending, o.dead_letters) for o in outcomes)
        print_table(("table", "target", "written", "deleted", "pending", "dead letters"), rows)
    print_failures(report)
    exit_for(report)
