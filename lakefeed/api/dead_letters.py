"""`dlq list`, `dlq replay` and `dlq dismiss`, for the records that ingest and the rows that a target could not use."""

from dataclasses import dataclass

from lakefeed.api.report import Report, for_each_table
from lakefeed.config import Config, Table
from lakefeed.ingest import dlq as ingest_dlq
from lakefeed.lake.dead_letters import DeadLetterCause
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.replicate import dlq as target_dlq


@dataclass(frozen=True)
class Replayed:
    table: str
    replayed: int
    left: int  # dead letters that the table still has
    queued: int  # rows that go to their targets again with the next pass of `replicate`


@dataclass(frozen=True)
class Dismissed:
    table: str
    dismissed: int


def list_causes(config: Config, tables: list[Table]) -> Report[DeadLetterCause]:
    store = Store(config.lake)
    of_ingest = [cause for table in tables for cause in ingest_dlq.list_causes(store, table)]
    of_targets = [cause for table in tables for cause in target_dlq.list_causes(config, store, table)]
    return Report(of_ingest + of_targets)


def replay(config: Config, tables: list[Table], cause: str | None) -> Report[Replayed]:
    store = Store(config.lake)

    def replay_table(table: Table) -> Replayed:
        replayed = ingest_dlq.replay(config, store, table, cause)
        left = RawTable(store, table.name).state.dead_letters
        return Replayed(table.name, replayed, left, queued=target_dlq.replay(config, store, table, cause))

    return for_each_table(tables, replay_table)


def dismiss(config: Config, tables: list[Table], cause: str | None, dry_run: bool) -> Report[Dismissed]:
    store = Store(config.lake)

    def dismiss_table(table: Table) -> Dismissed:
        if not dry_run:
            return Dismissed(table.name, ingest_dlq.dismiss(config, store, table, cause))
        matching = (found for found in ingest_dlq.list_causes(store, table) if cause in (None, found.cause))
        return Dismissed(table.name, sum(found.count for found in matching))

    return for_each_table(tables, dismiss_table)
