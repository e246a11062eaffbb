"""`heal`."""

from threading import Event

from lakefeed.api.report import Failure, Report, stopped_early
from lakefeed.config import Config, Table
from lakefeed.errors import UsageError
from lakefeed.heal.job import Healer, HealOutcome
from lakefeed.lake.heal_journal import HealEntry
from lakefeed.rate_limit import RateLimiter
from lakefeed.remedies import ADD_SOURCE


def heal(config: Config, tables: list[Table], *, were_named: bool, dry_run: bool, stop: Event) -> Report[HealEntry]:
    """A table without a `source` is passed over, unless the caller named it or there is no other."""
    report: Report[HealEntry] = Report()
    if without_source := [table.name for table in tables if not table.source]:
        if were_named or len(without_source) == len(tables):
            raise UsageError(
                f"There is no `source` to heal {', '.join(without_source)} from.",
                ADD_SOURCE,
            )
        report.notes.append(f"Passed over, for lack of a `source`: {', '.join(without_source)}")
    healer = Healer(config, RateLimiter(config.monitor.rows_per_second), stop, backs_off=False, dry_run=dry_run)
    for table in (table for table in tables if table.source):
        outcome = HealOutcome(error=stopped_early()) if stop.is_set() else healer.heal(table)
        report.results += outcome.entries
        report.failures += [Failure(table.name, outcome.error)] if outcome.error else []
    return report
