"""`merge` and `rollback`."""

import time
from contextlib import closing
from enum import StrEnum
from typing import Annotated

import typer

from lakefeed import clock
from lakefeed.catalogs.hive.sync import sync_published
from lakefeed.cli.common import AsJson, DryRun, Tables, exit_for, note, parse_day, print_json, print_table, read_config
from lakefeed.config.values import parse_duration
from lakefeed.errors import NotReady, Unavailable, UsageError, explained
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.notes import MergeRun
from lakefeed.lake.publish import roll_back
from lakefeed.lake.store import Store
from lakefeed.merge.job import MergeOutcome, Merger
from lakefeed.merge.script import script_of
from lakefeed.table.completeness.readiness import Readiness

_LONGEST_PAUSE = 15


class EngineChoice(StrEnum):
    duckdb = "duckdb"
    spark = "spark"


def merge(
    table: Tables = None,
    date: Annotated[str | None, typer.Option(metavar="DAY", help="As of the end of this day, or `yesterday`.")] = None,
    wait: Annotated[
        str, typer.Option(metavar="TIME", help="How long to wait for readiness, or through an outage.")
    ] = "0s",
    engine: Annotated[EngineChoice | None, typer.Option(help="Default: each table's `engine`.")] = None,
    print_sql: Annotated[bool, typer.Option("--print-sql", help="Show the engine's script, and run nothing.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Publish the typed tables: all that is ingested, or as of the end of a day."""
    config = read_config()
    day = parse_day(date, config.timezone) if date else None
    try:
        deadline = time.monotonic() + parse_duration(wait + "s" * wait.isdigit()).total_seconds()
    except ValueError as error:
        raise UsageError(f"--wait: {error}.") from None
    store, waiting, pause = Store(config.lake), config.select(table), 0.5
    if print_sql:
        cutoff_ms = clock.end_of(day, config.timezone) if day else None
        for chosen in waiting:
            print(script_of(config, store, chosen, engine or chosen.engine, cutoff_ms))
        return
    outcomes: dict[str, MergeOutcome] = {}
    while True:
        with closing(Readiness(config, store)) as readiness:
            merger = Merger(config, store, readiness, engine and engine.value, dry_run)
            outcomes |= {chosen.name: merger.merge(chosen, day) for chosen in waiting}
        waiting = [chosen for chosen in waiting if isinstance(outcomes[chosen.name].error, NotReady | Unavailable)]
        if not waiting or time.monotonic() >= deadline:
            break
        time.sleep(max(0, min(pause, deadline - time.monotonic())))
        pause = min(2 * pause, _LONGEST_PAUSE)
    _report([run for outcome in outcomes.values() for run in outcome.runs], as_json, dry_run)
    exit_for([outcome.error for outcome in outcomes.values() if outcome.error])


def _report(runs: list[MergeRun], as_json: bool, dry_run: bool) -> None:
    if as_json:
        print_json(runs)
    else:
        print_table(
            ("table", "day", "state", "rows", "inserted", "updated", "deleted"),
            ((r.table, r.day, r.state, r.rows, r.inserted, r.updated, r.deleted) for r in runs),
        )
        for run in runs:
            for change in run.changes if dry_run or run.rows != run.inserted else ():
                print(f"{run.table}: {change}")
    for run in runs:
        if run.dead_letters:
            note(f"{run.table}: {run.dead_letters} dead letters are outstanding; see `lakefeed dlq list`.")
        if run.message:
            note(f"{'error: ' * (run.state == 'failed')}{run.table}: {run.message}")


def rollback(
    to: Annotated[str, typer.Option(metavar="DAY", help="A retained day.")],
    table: Tables = None,
    dry_run: DryRun = False,
) -> None:
    """Put merged tables back to a retained day. New merges rebuild the later days from raw."""
    config = read_config()
    day, store, errors = parse_day(to, config.timezone), Store(config.lake), []
    for chosen in config.select(table):
        try:
            roll_back(MergedTable(store, chosen.name), day, dry_run)
            print(f"{chosen.name}: {'would go' if dry_run else 'went'} back to {day}")
            if not dry_run:
                sync_published(config, store, chosen)
        except Exception as error:
            errors.append(explained(error))
            note(f"error: {errors[-1]}")
    exit_for(errors)
