"""`run`."""

import logging
import os

from lakefeed.cli.common import Listen, Tables, read_config, stop_on_signals

_GRACE_SECONDS = 10


def run(table: Tables = None, listen: Listen = None) -> None:
    """Ingest, compact, merge and monitor in one process, on their schedules."""
    stop, config = stop_on_signals(), read_config()
    from lakefeed.ingest.consumer import Ingest
    from lakefeed.service.run import Service
    from lakefeed.service.view_keeper import keeping_views

    tables = config.select(table)
    consumer = Ingest(config, tables, stop) if any(item.topics for item in tables) else None  # polls need no Kafka
    service = Service(config, tables)
    if listen:
        from lakefeed.monitor.web.server import serve

        serve(listen, config, tables, consumer)
    service.start(stop)
    try:
        with keeping_views(config, tables, consumer.progress if consumer else dict):
            if consumer:
                consumer.follow()
            stop.wait()
    finally:
        stop.set()
        finished = service.join(_GRACE_SECONDS)
    if not finished:
        logging.getLogger(__name__).info("unfinished work is left for the next start")
        os._exit(0)  # a merge cannot be interrupted, and is safe against a crash
