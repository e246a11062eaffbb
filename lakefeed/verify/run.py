"""Compares tables with their sources. A failure ends one shard's comparison, and the others go on."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache

from lakefeed.config import Config, Table
from lakefeed.connectors import KeyRange, Source
from lakefeed.errors import explained
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import gap_error
from lakefeed.lake.store import Store
from lakefeed.rate_limit import RateLimiter
from lakefeed.table.current_table import explaining, open_duckdb
from lakefeed.table.source_shards import sources_by_shard
from lakefeed.verify.lake_rows import LakeRows
from lakefeed.verify.report import Progress, VerifyOptions, VerifyReport
from lakefeed.verify.shard import ShardCheck, VerifyContext
from lakefeed.verify.unpaired import check_inheritors, check_lake_shards

_log = logging.getLogger(__name__)


def verify_tables(
    config: Config, tables: Sequence[Table], options: VerifyOptions, progress: Progress
) -> list[VerifyReport]:
    store, reports = Store(config.lake), [VerifyReport(table.name) for table in tables]
    with open_duckdb(config, store) as db, ExitStack() as stack:
        cluster = cache(lambda: stack.enter_context(closing(KafkaCluster(config.kafka))))
        context = VerifyContext(config, store, db, options, progress, RateLimiter(options.rate), cluster)
        # All are scanned before any is waited for, so one batch of ingest serves them all.
        waiting: deque[ShardCheck] = deque()
        for table, report in zip(tables, reports, strict=True):
            with _reporting(report):
                for check in _checks(context, table, report):
                    _advance(check, check.scan, waiting)
        while waiting:
            check = waiting.popleft()
            _advance(check, check.recheck, waiting)
        for table, report in zip(tables, reports, strict=True):
            with _reporting(report):
                _require_going(context, table, report)
    return reports


def _require_going(context: VerifyContext, table: Table, report: VerifyReport) -> None:
    """A table that only a repair can bring back is not equal, even if no row differs."""
    if gaps := RawTable(context.store, table.name).state.open_gaps():
        raise gap_error(table.name, gaps)
    if report.state in ("equal", "repaired", "partial") and not table.is_wide_column:
        plan = LakeRows(context.store, table, context.db).plan
        if plan and plan.unknown_rows:
            raise plan.unknown_rows


def _checks(context: VerifyContext, table: Table, report: VerifyReport) -> list[ShardCheck]:
    if table.is_wide_column:
        from lakefeed.verify.cells import verify_cells

        verify_cells(context, table, report)
        return []
    raw = RawTable(context.store, table.name)
    sources = sources_by_shard(table, raw, retired=True)
    check_inheritors(context.config, sources, report)
    if not any(shard.schemas for shard in raw.state.shards.values()) and all(map(_is_empty, sources.values())):
        return []
    if raw.state.shards.keys() - sources.keys():
        with _reporting(report):
            check_lake_shards(context, table, sources, report)
    at_rest = not table.topics or bool(raw.state.open_gaps())
    retired = raw.state.shards.keys() - raw.state.active_shards.keys()
    return [
        ShardCheck(context, table, shard, source, report, at_rest or shard in retired)
        for shard, source in sources.items()
    ]


def _is_empty(source: Source) -> bool:
    with closing(source):
        return not source.holds_more(KeyRange(), 0)


def _advance(check: ShardCheck, step: Callable[[], None], waiting: deque[ShardCheck]) -> None:
    with _reporting(check.report), closing(check.source):
        step()
        if check.waits:
            waiting.append(check)
        else:
            check.finish()


@contextmanager
def _reporting(report: VerifyReport) -> Iterator[None]:
    try:
        with explaining(report.table):
            yield
    except Exception as error:
        _log.debug("verify failed", exc_info=True)
        report.fail(explained(error))
