"""What lakefeed makes of a history: through its decoder and its order alone, or through a whole lake."""

import json
from collections import Counter

import duckdb
import msgspec
import numpy as np

from lakefeed.connectors import source_blocks
from lakefeed.connectors.mysql.schema_records import schema_changes
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.debezium.order import Log, order_bytes
from lakefeed.debezium.order.marks import Events
from lakefeed.debezium.order.statements import as_events, statement_orders
from lakefeed.ingest.writing.batch import Batch
from lakefeed.ingest.writing.placement import as_given
from lakefeed.kafka.records import KafkaRecords
from lakefeed.lake.dead_letters import DeadLetter
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.schema_history import SchemaHistory, SchemaTopicProgress
from tests.end_to_end.simulator.commit_history import CommitHistory
from tests.end_to_end.simulator.connector import TOPIC
from tests.end_to_end.simulator.history import History
from tests.support.rig import Record

AT_ONCE = 250  # histories, which are decoded together


def wrong_seeds(first, dialect=None, count=AT_ONCE):
    """Without a dialect, each history is of MySQL or PostgreSQL."""
    seeds = range(first, first + count)
    histories = [CommitHistory(seed, dialect) if dialect else History(seed) for seed in seeds]
    return [history.seed for history in wrong_by_order(histories)]


def wrong_by_order(histories):
    """The histories in which each key's highest order, above the highest truncate or snapshot, is not the truth."""
    records = [record for history in histories for batch in history.batches for record in _rows(batch)]
    partitions, events = _decoded(records)
    wrong, start = [], 0
    for history in histories:
        count = sum(len(_rows(batch)) for batch in history.batches)
        orders, statements = orders_of(history, partitions, events.take(slice(start, start + count)))
        start += count
        if current_rows(history, orders, statements) != history.database.rows:
            wrong.append(history)
    return wrong


def orders_of(history, partitions, events):
    """Each row record with its order, and the orders of the statements."""
    log, offsets, statements, found = Log(), Counter(), {}, []
    for batch in history.batches:
        for record in batch:
            if record.partition is None:
                (change,) = schema_changes(record.encoded()[1])
                first = statements.setdefault((change.source_ms, change.position), change)
                first.repeated_ms = change.stamped_ms
        if rows := _rows(batch):
            own = events.take(slice(len(found), len(found) + len(rows)))
            ordered = log.follow(partitions, Events.joined(own, as_events(log, list(statements.values()))))
            log = msgspec.json.decode(msgspec.json.encode(log), type=Log)
            offset = np.array([offsets.update([row.partition]) or offsets[row.partition] for row in rows])
            orders = order_bytes.pack(ordered.places[: len(rows)], ordered.rank[: len(rows)], offset).to_pylist()
            found += zip(orders, rows, strict=True)
    return found, statement_orders(log, list(statements.values()))


def current_rows(history, orders, statements):
    floors = [*statements, *(order for order, record in orders if record.message["op"] == "t")]
    for number in history.connector.finished_snapshots:
        floors.append(min(order for order, record in orders if record.snapshot == number)[:24])
    floor = max(floors, default=b"")
    latest = {
        record.key: record.message for order, record in sorted(orders, key=lambda pair: pair[0]) if order >= floor
    }
    return {key: message["after"]["value"] for key, message in latest.items() if message["after"]}


def through_lake(history, lake):
    """The merged rows, with a fold after each batch and now and then a merge."""
    statements, copied = SchemaHistory(lake.store, "db"), 0
    for batch in history.batches:
        for record in batch:
            if record.partition is None:
                statements.add(*schema_changes(record.encoded()[1]))
                statements.save_progress(SchemaTopicProgress({0: (copied := copied + 1)}))
        records = []
        for row in _rows(batch):
            records.append(Record(TOPIC, *row.encoded(), row.partition, row.message["ts_ms"]))
            records += [records[-1]._replace(value=None)] * (row.message["op"] == "d")
        if records:
            assert not lake.ingest(records), json.dumps(history.seed)
    lake.merge()
    if history.dialect == "mongodb":
        documents = [json.loads(row["document"]) for row in lake.merged("_id").values()]
        return {document["_id"]: document["value"] for document in documents}
    return {key: row["value"] for key, row in lake.merged().items()}


def _rows(batch):
    return [record for record in batch if record.partition is not None]


def _decoded(records):
    given = []
    for offset, record in enumerate(records):
        key, value = record.encoded()
        place = {"topic": TOPIC, "partition": record.partition, "offset": offset, "timestamp_ms": 0}
        given.append(DeadLetter(place | {"key": key, "value": value, "headers": []}))
    batch = Batch(EnvelopeDecoder([], {}, lambda _: None, 1 << 20, source_blocks()), RawState())
    with duckdb.connect(config={"threads": 1}) as connection:
        batch.add(connection, KafkaRecords.of(given), set())
    assert not batch.dead and len(batch.events()) == len(records)
    return as_given(batch.events(), batch.shapes, in_stream=True)
