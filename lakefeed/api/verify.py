"""`verify`."""

from collections.abc import Callable
from threading import Event

from lakefeed.api.report import Failure, ProgressCallback, Report
from lakefeed.config import Config, Table
from lakefeed.connectors.facts import listed
from lakefeed.errors import LakefeedError, Unavailable, UsageError
from lakefeed.kafka.connect import with_withheld_columns
from lakefeed.model.verify_report import VerifyReport
from lakefeed.remedies import ADD_SOURCE
from lakefeed.verify import VerifyOptions, verify_tables

DEFAULTS = VerifyOptions()


def with_sources(
    config: Config,
    tables: list[Table],
    options: VerifyOptions,
    *,
    were_named: bool,
    progress: ProgressCallback,
    on_note: Callable[[str], None],
    stop: Event | None,
) -> Report[VerifyReport]:
    """A table without a `source` is passed over, unless the caller named it or there is no other."""
    notes = []
    if without_source := [table.name for table in tables if not table.source]:
        if were_named or len(without_source) == len(tables):
            raise UsageError(
                f"There is no `source` to compare {', '.join(without_source)} with.",
                ADD_SOURCE,
            )
        notes.append(f"Passed over, for lack of a `source`: {listed(without_source)}")
        on_note(notes[-1])
    try:
        config = with_withheld_columns(config)
    except Unavailable as outage:
        if options.repair:  # A repair could store the values that the connector masks.
            raise
        notes.append(f"{outage.cause} Only the `debezium` settings say which columns the connector withholds.")
        on_note(notes[-1])
    tables = [config.table(table.name) for table in tables if table.source]
    results = verify_tables(config, tables, options, progress=progress, stop=stop)
    return Report(results, _failures(results), notes)


def with_targets(config: Config, tables: list[Table], *, repair: bool, stop: Event | None) -> Report[VerifyReport]:
    from lakefeed.replicate.verify import verify_targets  # noqa: PLC0415 (start-up)

    results = verify_targets(config, tables, repair, stop=stop)
    return Report(results, _failures(results))


def _failures(results: list[VerifyReport]) -> list[Failure]:
    failures = []
    for result in results:
        failures += [Failure(result.table, error, result.target) for error in result.errors]
        if result.state == "different":
            sides = "The target differs from the lake" if result.target else "The lake differs from the source"
            difference = LakefeedError(f"{sides}.", "`verify` lists the differences, and --repair mends rows.")
            failures.append(Failure(result.table, difference, result.target))
    return failures
