"""`run`."""

from dataclasses import dataclass, field
from threading import Event

from lakefeed.api.background import listening
from lakefeed.api.ingest import Ingested, report_of
from lakefeed.api.report import Report
from lakefeed.config import Config, Table
from lakefeed.ingest.consumer import Ingest
from lakefeed.scheduler import Scheduler
from lakefeed.service.run import Service
from lakefeed.service.view_keeper import keeping_views

_GRACE_SECONDS = 10  # for the jobs that are under way when the service is stopped


@dataclass
class RunReport(Report[Ingested]):
    unfinished: list[str] = field(default_factory=list)  # jobs such as "merge" that still run in the background


def run(config: Config, tables: list[Table], *, listen: str | None, stop: Event) -> RunReport:
    # A config of polled tables alone needs no Kafka.
    consumer = Ingest(config, tables, stop) if any(table.topics for table in tables) else None
    service, scheduler = Service(config, tables), Scheduler()
    with listening(listen, config, tables, consumer):
        try:
            service.schedule(scheduler)
            with keeping_views(config, tables, consumer.progress if consumer else dict):
                if consumer:
                    consumer.follow()
                stop.wait()
        finally:
            unfinished = scheduler.close(_GRACE_SECONDS)
    ingested: Report[Ingested] = report_of(consumer) if consumer else Report()
    return RunReport(ingested.results, ingested.failures, unfinished=unfinished)
