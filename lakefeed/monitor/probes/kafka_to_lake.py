"""Kafka to lake: notes the newest record of each partition, and looks for its key in raw a round later."""

import duckdb
from confluent_kafka import Message

from lakefeed import clock, sql
from lakefeed.config import Table
from lakefeed.ingest.writing.batch import Batch, new_decoder
from lakefeed.ingest.writing.erased_events import erased_changes
from lakefeed.ingest.writing.placement import place
from lakefeed.kafka.records import KafkaRecords
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.monitor.findings import Finding, counted, ingest_outage, rows_lost, span
from lakefeed.monitor.memory import RecordMark
from lakefeed.monitor.probes.newest_records import newest_records
from lakefeed.monitor.probes.round import Round
from lakefeed.monitor.readings import OffsetRanges, TableReading
from lakefeed.table.schema.orders import LOG_POSITION, POSITION

_PROBE = "kafka_to_lake"
_SQL_MEMORY = 256 << 20
_KEPT_LOST = 100


def probe_kafka(round: Round, reading: TableReading) -> list[Finding]:
    table, memory, offset_range = reading.table, reading.memory, round.offset_ranges[reading.table.name]
    raw = RawTable(round.lake.store, table.name)
    with sql.connect(_SQL_MEMORY, 1, round.config.merge.temp_dir) as connection:
        marks = [mark for mark in memory.marks if _can_be_checked(mark, raw.state, offset_range)]
        unread = [mark for mark in marks if (raw.state.offset(mark.topic, mark.partition) or 0) <= mark.offset]
        passed = [mark for mark in marks if mark not in unread]
        lost = _absent(connection, raw, passed, round.config.timezone)[:_KEPT_LOST]
        # An unread mark keeps its age, and a partition that has not moved has nothing new to show.
        seen = {(mark.topic, mark.partition) for mark in unread}
        seen |= {
            (topic, n) for (topic, n), end in offset_range.ends.items() if memory.marked.get(topic, {}).get(n) == end
        }
        moved = OffsetRanges(offset_range.starts, {at: end for at, end in offset_range.ends.items() if at not in seen})
        memory.marks = lost + unread + _new_marks(round, table, raw, connection, moved)
        for (topic, number), end in moved.ends.items():
            memory.marked.setdefault(topic, {})[number] = end
    found = []
    if lost:
        example = _kafka_position(lost[0])
        cause = f"Raw lacks {counted(len(lost), 'sampled record')} that ingest has passed, such as {example}."
        found.append(rows_lost(table, _PROBE, cause))
    late = [mark for mark in unread if round.started_ms - mark.noted_ms > round.late_ms]
    if late and not (reading.stop or raw.state.open_gaps()):
        waited = span(round.started_ms - late[0].noted_ms)
        found.append(
            ingest_outage(table.name, _PROBE, f"{_kafka_position(late[0])} is not in the lake after {waited}.")
        )
    return found


def _kafka_position(mark: RecordMark) -> str:
    return f"{mark.topic}[{mark.partition}]@{mark.offset}"


def _can_be_checked(mark: RecordMark, state: RawState, offset_range: OffsetRanges) -> bool:
    """False if its row may have expired, been replaced by a load or become a dead letter, or its topic is new."""
    shards = [shard for shard in state.shards.values() if shard.topic == mark.topic]
    horizons = [*(shard.expired_ms for shard in shards), *(f.source_ms for shard in shards for f in shard.floors)]
    dead = (file.offsets.get(mark.topic, {}).get(mark.partition) for file in state.dead)
    return (
        mark.offset < offset_range.ends.get((mark.topic, mark.partition), 0)
        and mark.source_ms > max([state.loaded_ms(mark.topic), *horizons])
        and mark.offset not in dead
    )


def _absent(
    connection: duckdb.DuckDBPyConnection, raw: RawTable, marks: list[RecordMark], zone: str
) -> list[RecordMark]:
    """The records that raw lacks. A later change of the same key will do, since a fold keeps only that one."""
    if not marks:
        return []
    days = {clock.day_of(mark.source_ms, zone) for mark in marks}
    earliest_ms = min(mark.source_ms for mark in marks)
    files = [file for file in raw.files() if file.day in days or file.last_ms >= earliest_ms]
    query = f"""
        SELECT row_key, topic, partition, max("offset"), max(source_ts_ms), max(log_order)
        FROM {raw.scan(connection, files)} WHERE row_key IN (SELECT unnest($keys)) GROUP BY ALL
    """
    rows = connection.execute(query, {"keys": [mark.row_key for mark in marks]}).fetchall()

    def present(mark: RecordMark) -> bool:
        return any(
            ((topic, partition) == (mark.topic, mark.partition) and offset >= mark.offset)
            or source_ms > mark.source_ms
            or (any(mark.position) and order[POSITION] >= mark.position)
            for key, topic, partition, offset, source_ms, order in rows
            if key == mark.row_key
        )

    return [mark for mark in marks if not present(mark)]


def _new_marks(
    round: Round, table: Table, raw: RawTable, connection: duckdb.DuckDBPyConnection, offset_range: OffsetRanges
) -> list[RecordMark]:
    """Marks each partition's newest record. It is decoded as by ingest, so that its key is spelled as in raw."""
    assert round.cluster
    state = raw.delta.state() or RawState()
    decoder = new_decoder(round.config, table, raw, SchemaRegistry(round.config.schema_registry).schema)

    def rows_of(record: Message) -> list[RecordMark]:
        batch = Batch(decoder, state)
        batch.add(connection, KafkaRecords.of([record]), set())
        if (events := batch.events()) is None:
            return []
        rows = place(state, events, batch.shapes, in_stream=False).rows
        if erased_changes(table, raw, state, connection).find(rows, events, batch.shapes).any():
            return []
        return [
            RecordMark(
                **{name: row[name] for name in ("topic", "partition", "offset", "row_key")},
                # The epoch before the position is not known until ingest has seen the record.
                position=row["log_order"][POSITION] if any(row["log_order"][LOG_POSITION]) else b"",
                source_ms=row["source_ts_ms"],
                noted_ms=clock.now_ms(),
            )
            for row in rows.to_pylist()[-1:]
            if row["op"] != "t" and row["row_key"] is not None
        ]

    return [mark for _, record in newest_records(round.cluster, offset_range) for mark in rows_of(record)]
