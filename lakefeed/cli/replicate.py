"""`replicate`."""

from typing import Annotated

import typer

from lakefeed.cli.common import (
    AsJson,
    Listen,
    Tables,
    exit_for,
    note,
    print_json,
    print_table,
    read_config,
    stop_on_signals,
)
from lakefeed.errors import LakefeedError


def replicate(
    table: Tables = None,
    drain: Annotated[bool, typer.Option("--drain", help="Stop once the targets hold what the lake holds now.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, max=1024, help="Requests in flight for each target.")] = None,
    rate: Annotated[float | None, typer.Option(min=0.01, help="Rows a second for each target, at most.")] = None,
    listen: Listen = None,
    as_json: AsJson = False,
) -> None:
    """Keep the tables' targets equal to them: backfill, then follow the changes."""
    stop, config = stop_on_signals(), read_config()
    from lakefeed.cli.progress import RowProgress
    from lakefeed.replicate.replicator import Replicator
    from lakefeed.replicate.service import replicators, run_all

    given = {name: value for name, value in (("workers", workers), ("rate", rate)) if value}
    tables = [
        chosen.model_copy(update={"targets": [target.model_copy(update=given) for target in chosen.targets]})
        for chosen in config.select(table)
    ]
    with replicators(config, tables, stop) as running, RowProgress() as bar:
        if listen:
            from lakefeed.monitor.web.server import serve

            serve(listen, config, tables)

        def show() -> None:
            if busy := [item for item in running if item.outcome.pending and not item.outcome.error]:
                done, pending = sum(item.done for item in busy), sum(item.outcome.pending for item in busy)
                bar.show(", ".join(item.target.label for item in busy), done, done + pending)

        run_all(running, Replicator.drain if drain else Replicator.follow, show)
    outcomes = [item.outcome for item in running]
    for outcome in outcomes:
        if drain and outcome.dead_letters and not outcome.error:
            outcome.error = LakefeedError(
                f"The target cannot hold {outcome.dead_letters:,} of the rows.", "`lakefeed dlq list` says why."
            )
    if as_json:
        print_json([vars(outcome) | {"error": outcome.error and str(outcome.error)} for outcome in outcomes])
    else:
        rows = ((o.table, o.target, o.written, o.deleted, o.pending, o.dead_letters) for o in outcomes)
        print_table(("table", "target", "written", "deleted", "pending", "dead letters"), rows)
    for outcome in outcomes:
        if outcome.error:
            note(f"error: {outcome.table} to {outcome.target}: {outcome.error}")
    exit_for([outcome.error for outcome in outcomes if outcome.error])
