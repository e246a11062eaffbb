"""`ingest` and `compact`."""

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
from lakefeed.errors import explained


def ingest(
    table: Tables = None,
    drain: Annotated[bool, typer.Option("--drain", help="Join no group, and stop at the present end offsets.")] = False,
    listen: Listen = None,
    as_json: AsJson = False,
) -> None:
    """Consume the tables' topics into their raw tables."""
    stop, config = stop_on_signals(), read_config()
    from lakefeed.ingest.consumer import Ingest
    from lakefeed.service.view_keeper import keeping_views

    consumer = Ingest(config, config.select(table), stop)
    if listen:
        from lakefeed.monitor.web.server import serve

        serve(listen, config, config.select(table), consumer)
    with keeping_views(config, config.select(table), consumer.progress):
        if not drain:
            return consumer.follow()
        consumer.drain()
    header = ("table", "events", "dead_letters", "error")
    rows = [
        (slot.table.name, slot.events, slot.dead_letters, slot.error and str(slot.error)) for slot in consumer.slots
    ]
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    else:
        print_table(("table", "events", "dead letters"), (row[:3] for row in rows))
    for slot in consumer.slots:
        if slot.error:
            note(f"error: {slot.table.name}: {slot.error}")
    return exit_for([slot.error for slot in consumer.slots if slot.error])


def compact(table: Tables = None, as_json: AsJson = False) -> None:
    """Fold and join raw files, expire merged days, and delete unused files."""
    from lakefeed.lake.store import Store
    from lakefeed.maintain.upkeep import compact_table

    config = read_config()
    store, results, errors = Store(config.lake), [], []
    for chosen in config.select(table):
        try:
            results.append(compact_table(config, store, chosen))
        except Exception as error:
            errors.append(explained(error))
            note(f"error: {chosen.name}: {errors[-1]}")
    if as_json:
        print_json(results)
    else:
        rows = ((r.table, r.folded_rows, r.expired_rows, r.deleted_files, r.files) for r in results)
        print_table(("table", "rows folded", "rows expired", "files deleted", "raw files"), rows)
    exit_for(errors)
