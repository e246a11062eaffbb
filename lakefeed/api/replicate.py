"""`replicate`."""

from threading import Event

from lakefeed.api.background import listening
from lakefeed.api.report import Failure, ProgressCallback, Report
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError
from lakefeed.replicate.replicator import ReplicationOutcome, Replicator
from lakefeed.replicate.service import replicators, run_all


def replicate(
    config: Config,
    tables: list[Table],
    *,
    drain: bool,
    workers: int | None,
    rate: float | None,
    listen: str | None,
    progress: ProgressCallback | None,
    stop: Event,
) -> Report[ReplicationOutcome]:
    limits = {name: value for name, value in (("workers", workers), ("rate", rate)) if value}
    tables = [
        table.model_copy(update={"targets": [target.model_copy(update=limits) for target in table.targets]})
        for table in tables
    ]
    with replicators(config, tables, stop) as running, listening(listen, config, tables):
        try:
            run_all(running, Replicator.drain if drain else Replicator.follow, lambda: _tell(progress, running))
        except BaseException:  # After Ctrl-C, no thread may go on writing.
            stop.set()
            raise
    outcomes = [replicator.outcome for replicator in running]
    for outcome in outcomes:
        if drain and outcome.dead_letters and not outcome.error:
            outcome.error = LakefeedError(
                f"The target cannot hold {outcome.dead_letters:,} of the rows.", "`lakefeed dlq list` says why."
            )
    return Report(outcomes, [Failure(item.table, item.error, item.target) for item in outcomes if item.error])


def _tell(progress: ProgressCallback | None, running: list[Replicator]) -> None:
    busy = [replicator for replicator in running if replicator.outcome.pending and not replicator.outcome.error]
    if progress and busy:
        done = sum(replicator.done for replicator in busy)
        pending = sum(replicator.outcome.pending for replicator in busy)
        progress(", ".join(replicator.target.label for replicator in busy), done, done + pending)
