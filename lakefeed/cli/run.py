"""`run`."""

import logging
import os

from lakefeed.cli.common import Listen, Tables, collect_garbage_rarely, open_pipeline, stop_on_signals


def run(table: Tables = None, listen: Listen = None) -> None:
    """Ingest, compact, merge and monitor in one process, on their schedules."""
    stop = stop_on_signals()
    collect_garbage_rarely()
    report = open_pipeline().run(table, listen=listen, stop=stop, strict=False)
    if report.unfinished:
        logging.getLogger(__name__).info("unfinished work is left for the next start")
        os._exit(0)  # A merge cannot be interrupted, but it is safe against a crash.
