"""Whether raw holds all that a merge would publish. Each check raises NotReady with what it waits for.

A day is complete once two things hold. Each of the table's connectors has sent an event from after the day's end, in
any table. And ingest has reached the end offsets that the table's topics had after that event was seen. Where
each of a connector's databases has a log of its own, each counts as a connector.
"""

from collections.abc import Iterator
from datetime import date
from itertools import chain

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, NotReady, TableStopped
from lakefeed.lake.merged import Manifest, MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import ConnectorSnapshot, Floor, RawState, Shard
from lakefeed.lake.store import Store
from lakefeed.remedies import LoadShards
from lakefeed.table.completeness.ingested import IngestProgress
from lakefeed.table.completeness.known_rows import followed_shards, has_history, require_whole
from lakefeed.table.completeness.resnapshots import (
    fully_ingested,
    looks_filtered,
    may_be_aborted,
    record_whole,
    unapplied,
    unconfirmed,
)
from lakefeed.table.completeness.shard_changes import former_topics, left_out, require_nothing_unread
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table.model import TableModel
from lakefeed.table.plan import version_to_build_on


class Readiness:
    """Serves one round of merges, and reads each other table's state at most once for all of them."""

    def __init__(self, config: Config, store: Store, ingest: IngestProgress) -> None:
        self._config, self._store, self.ingest = config, store, ingest
        self._states: dict[str, RawState] = {}

    def states(self) -> Iterator[RawState]:
        """The states of all raw tables, each read when it is first needed."""
        for name in self._config.tables:
            if name not in self._states:
                try:
                    self._states[name] = RawTable(self._store, name).state
                except LakefeedError:  # its own merge reports that
                    self._states[name] = RawState()
            yield self._states[name]

    def require_day(self, table: Table, raw: RawTable, day: date) -> None:
        cutoff_ms = clock.end_of(day, self._config.timezone)
        if not has_history(table, raw.state, cutoff_ms):
            raise NotReady(
                f"{table.name} waits for its history: it has no snapshot from before the end of {day}.",
                f"Run `lakefeed snapshot {table.name}` and merge a day from then on, or set `snapshot: none` if the "
                "topic holds the table's whole life.",
            )
        if not table.topics or all(map(raw.state.is_retired, table.topics)):
            return
        connectors = _connectors(table, raw.state)
        self._require_connectors_past(table, raw.state, connectors, day, cutoff_ms)
        # Some connectors report truncates and renames only on their schema-change topic.
        schema_topics = {shard.schema_topic for shard in followed_shards(table, raw.state) if shard.schema_topic}
        ends = self.ingest.require_ingested(
            table, raw, f"day-{day}", evidence=[str(cutoff_ms), *connectors], schema_topics=schema_topics
        )
        has_dead_letters_of_the_day = any(
            topic not in ends or offset < ends[topic].get(partition, 0)
            for file in raw.state.dead
            for topic, offsets in file.offsets.items()
            for partition, offset in offsets.items()
        )
        if has_dead_letters_of_the_day:
            raise NotReady(
                f"{table.name} waits for its dead letters ({raw.state.dead_letters}).",
                "See `lakefeed dlq list`, then replay or dismiss them.",
            )

    def require_nothing_left_unread(self, table: Table, model: TableModel, state: RawState) -> None:
        """Stops the table if a topic that was taken out of `topics` has records that ingest did not read."""
        shards = left_out(table, state)
        if self._config.kafka and (shards or former_topics(table, state)):
            with self.ingest.kafka(table) as cluster:
                require_nothing_unread(table, state, shards, cluster, can_remove_rows=model.has_shards)

    def resnapshots(
        self, table: Table, model: TableModel, raw: RawTable, merged: Manifest | None, cutoff_ms: int | None
    ) -> dict[str, Floor]:
        """By shard, the floor of the connector's new snapshot, which removes the rows that it did not have."""

        def streamed_ms(shard: Shard) -> int:
            return max(self._newest_times(table, raw.state, shard.stream))

        floors = {}
        for name, item in unapplied(table, raw.state, merged, cutoff_ms, streamed_ms).items():
            if table.topics:  # If this snapshot was interrupted, the wait also brings in the one that followed.
                self.ingest.require_ingested(table, raw, f"snapshot-{item.order[:16].hex()}")
            if may_be_aborted(table, raw.state.shards[name], item, self.states()) and (
                gone := self._rows_below(table, model, name, item)
            ):
                raise TableStopped(
                    f"The connector's new snapshot of {name} lacks {gone:,} of the table's rows, and may have been "
                    "aborted: the row that marks its end is in none of the lake's tables so far.",
                    "If the connector's log says that it was completed, set `resnapshot: full`; if not, "
                    "`resnapshot: partial`.",
                    remedy=LoadShards((name,)),
                )
            if (
                looks_filtered(table, raw.state, name, item, merged)
                and (gone := self._rows_below(table, model, name, item)) > item.rows
            ):
                raise TableStopped(
                    f"The connector's new snapshot of {name} has {item.rows:,} rows "
                    f"where the table had {item.rows + gone:,}.",
                    "If it is the whole table, set `resnapshot: full`; if it was filtered, `resnapshot: partial`.",
                    remedy=LoadShards((name,)),
                )
            floors[name] = Floor(item.order, item.source_ms)
        return floors

    def confirm_resnapshots(self, table: Table, model: TableModel) -> bool:
        """Lets the current rows drop what an undated merge would, and raises where that would.

        True if a snapshot is left whose end only a later change of the connector can show, in any table.
        """
        raw = RawTable(self._store, table.name)
        if not unconfirmed(table, raw.state, None):
            return False
        merged = MergedTable(self._store, table.name)
        version = version_to_build_on(merged, raw.state)
        manifest = merged.manifest(version) if version else None
        if not unconfirmed(table, raw.state, manifest):
            return False
        require_whole(table, raw.state)
        record_whole(raw, fully_ingested(table, raw.state, merged))
        if unconfirmed(table, raw.state, manifest):
            record_whole(raw, self.resnapshots(table, model, raw, manifest, None))
        return bool(unconfirmed(table, raw.state, manifest))

    def _rows_below(self, table: Table, model: TableModel, shard: str, snapshot: ConnectorSnapshot) -> int:
        """How many current rows the snapshot would remove."""
        with open_duckdb(self._config, self._store) as connection, explaining_bad_values(table.name):
            current = model.current(self._store, table, connection, forgiving=True)
            assert current
            keys = current.keys_only()  # the snapshot may be there to mend a value that cannot be read
            below = f"_shard = {sql.literal(shard)} AND _order < unhex('{snapshot.order.hex()}')"
            return int(connection.sql(f"SELECT count(*) FROM ({keys.rows()}) WHERE {below}").fetchall()[0][0])

    def _require_connectors_past(
        self, table: Table, state: RawState, connectors: list[str], day: date, cutoff_ms: int
    ) -> None:
        if clock.now_ms() < cutoff_ms and state.source_ms < cutoff_ms:
            raise NotReady(f"{table.name} waits for {day} to end, at {clock.iso(cutoff_ms)}.")
        patience = table.assume_complete_after
        if patience is not None and clock.now_ms() >= cutoff_ms + clock.millis(patience):
            return
        for connector in connectors:
            if not any(newest_ms >= cutoff_ms for newest_ms in self._newest_times(table, state, connector)):
                sender = f"a topic that matches {connector}" if connector.startswith("^") else f"connector {connector}"
                raise NotReady(
                    f"{table.name} waits for an event of {sender} from after the end of {day}.",
                    self.ingest.why_stopped(table)
                    or "Check that the connector and `lakefeed ingest` run. If the database is silent at night, "
                    "capture a heartbeat table or set `assume_complete_after`.",
                )

    def _newest_times(self, table: Table, own: RawState, connector: str) -> Iterator[int]:
        """The time of a connector's newest change in each table, this one first."""
        self._states[table.name] = own
        return (_newest_by_connector(state).get(connector, 0) for state in chain([own], self.states()))


def _connectors(table: Table, state: RawState) -> list[str]:
    """The names of the table's connectors. A topic with no event yet is taken to be connector.database.table."""
    with_events = {shard.topic for shard in state.shards.values()}
    connectors = {shard.stream for shard in followed_shards(table, state) if shard.topic}
    named = {topic for topic in (*table.topics, *state.offsets) if not topic.startswith("^") and table.reads(topic)}
    of_empty_topics = {topic.rsplit(".", 2)[0] for topic in named - with_events if topic.count(".") > 1}
    return sorted(connectors | of_empty_topics) or table.topics[:1]


def _newest_by_connector(state: RawState) -> dict[str, int]:
    newest: dict[str, int] = {}
    for shard in state.shards.values():
        if shard.log in state.logs:
            for name in (shard.stream, shard.captured[0]):  # A topic with no event yet may not name its database.
                newest[name] = max(newest.get(name, 0), state.logs[shard.log].source_ms)
    return newest
