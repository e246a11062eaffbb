"""Records decoded on their own, with no broker and no lake."""

from functools import cache

from lakefeed import sql
from lakefeed.connectors import source_blocks
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.kafka.records import KafkaRecords
from lakefeed.lake.dead_letters import DeadLetter


@cache
def connection():
    return sql.connect(256 << 20, threads=1)


def delivered(records, piece=7):
    """As a batch that was fetched `piece` records at a time."""
    place = {"topic": records[0].topic, "timestamp_ms": 1, "headers": []}
    rows = [
        DeadLetter(place | {"partition": record.partition, "offset": at, "key": record.key, "value": record.value})
        for at, record in enumerate(records)
    ]
    return KafkaRecords.joined([KafkaRecords.of(rows[at : at + piece]) for at in range(0, len(rows), piece)])


def decoded_by(decoder, batch):
    """The events as dicts that hold their shape, and the causes for the unusable records."""
    found = decoder.decode(connection(), batch, set())
    return [row | {"shape": found.shapes[row["shape"]]} for row in found.events.to_pylist()], found.unusable


def decoded(batch, primary_key=(), settings=None):
    decoder = EnvelopeDecoder(list(primary_key), settings or {}, lambda _: None, 1 << 24, source_blocks())
    return decoded_by(decoder, decoder.prepare(batch, lambda task: task))
