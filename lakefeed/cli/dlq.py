"""`dlq list`, `dlq replay` and `dlq dismiss`."""

from typing import Annotated

import typer

from lakefeed.cli.common import AsJson, DryRun, Tables, print_json, print_table, read_config
from lakefeed.ingest import dlq
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.replicate import dlq as target_dlq

Cause = Annotated[str | None, typer.Option(metavar="TEXT", help="Only those of this cause, as `dlq list` words it.")]


def dlq_list(table: Tables = None, as_json: AsJson = False) -> None:
    """Show the dead letters, by cause."""
    config = read_config()
    store = Store(config.lake)
    causes = [cause for chosen in config.select(table) for cause in dlq.list_causes(store, chosen)]
    causes += [cause for chosen in config.select(table) for cause in target_dlq.list_causes(config, store, chosen)]
    if as_json:
        print_json(causes)
    elif causes:
        rows = ((c.table, c.cause, c.count, " ".join(c.examples), c.fix) for c in causes)
        print_table(("table", "cause", "count", "for example", "fix"), rows)
    else:
        print("There are no dead letters.")


def dlq_replay(table: Tables = None, cause: Cause = None) -> None:
    """Decode dead letters again, under today's config. Safe to repeat: a newer change always wins."""
    config = read_config()
    store = Store(config.lake)
    for chosen in config.select(table):
        used = dlq.replay(config, store, chosen, cause)
        left = RawTable(store, chosen.name).state.dead_letters
        if used or left:
            print(f"{chosen.name}: {used} replayed, {left} left")
        if queued := target_dlq.replay(config, store, chosen, cause):
            print(f"{chosen.name}: {queued} rows go to their targets again with the next pass of `lakefeed replicate`")


def dlq_dismiss(table: Tables = None, cause: Cause = None, dry_run: DryRun = False) -> None:
    """Accept the loss of dead letters, so that merges no longer wait for them."""
    config = read_config()
    store, total = Store(config.lake), 0
    for chosen in config.select(table):
        if dry_run:
            count = sum(found.count for found in dlq.list_causes(store, chosen) if cause in (None, found.cause))
        else:
            count = dlq.dismiss(config, store, chosen, cause)
        total += count
        if count:
            print(f"{chosen.name}: {count} {'would be ' * dry_run}dismissed")
    if not total:
        print(f"There are no dead letters{' of that cause' * bool(cause)}.")
