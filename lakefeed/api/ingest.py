"""`ingest`."""

from collections import Counter
from dataclasses import dataclass
from threading import Event

from lakefeed.api.background import listening
from lakefeed.api.report import Failure, Report
from lakefeed.config import Config, Table
from lakefeed.ingest.consumer import Ingest
from lakefeed.service.view_keeper import keeping_views


@dataclass(frozen=True)
class Ingested:
    """What one call committed to one table."""

    table: str
    events: int
    dead_letters: int


def ingest(config: Config, tables: list[Table], *, drain: bool, listen: str | None, stop: Event) -> Report[Ingested]:
    consumer = Ingest(config, tables, stop)
    with listening(listen, config, tables, consumer), keeping_views(config, tables, consumer.progress):
        if drain:
            consumer.drain()
        else:
            consumer.follow()
    return report_of(consumer)


def report_of(consumer: Ingest) -> Report[Ingested]:
    """Of a consumer that has ended."""
    return Report(
        [Ingested(runner.table.name, runner.events, runner.dead_letters) for runner in consumer.runners],
        [Failure(runner.table.name, runner.error) for runner in consumer.runners if runner.error],
    )


def summed(results: list[Ingested]) -> list[Ingested]:
    """One result for each table."""
    events, dead_letters = Counter[str](), Counter[str]()
    for result in results:
        events[result.table] += result.events
        dead_letters[result.table] += result.dead_letters
    return [Ingested(table, events[table], dead_letters[table]) for table in events]
