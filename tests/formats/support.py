"""Records with binary headers, decoded with no broker and no lake."""

from lakefeed.config.registry import Registry
from lakefeed.connectors import source_blocks
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.kafka.records import KafkaRecords
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.lake.dead_letters import DeadLetter
from tests.support.decoding import decoded_by


def of_table(case, table):
    return [record for record in case.records if record.topic in case.tables[table]["topics"]]


def letters(records):
    def letter(offset, record):
        headers = [
            {"name": name, "value": own.encode() if isinstance(own, str) else own} for name, own in record.headers
        ]
        place = {"topic": record.topic, "partition": record.partition, "offset": offset, "timestamp_ms": 1}
        return DeadLetter(place | {"key": record.key, "value": record.value, "headers": headers})

    return [letter(*numbered) for numbered in enumerate(records)]


def lookup(settings):
    return SchemaRegistry(settings and Registry(**settings)).schema


def decode(records, settings, debezium=None):
    """The events, and the causes for the unusable records. `settings` is the config's `schema_registry`."""
    decoder = EnvelopeDecoder([], debezium or {}, lookup(settings), 1 << 24, source_blocks())
    return decoded_by(decoder, decoder.prepare(KafkaRecords.of(letters(records)), lambda task: task))
