"""Finds the events in which a column's default may stand for NULL.

The converters of Apicurio (Avro) and of AWS Glue send a nullable column's default in place of NULL, and have no
setting against it. One null in such a column shows that a topic's converter is not like that.
"""

from collections.abc import Callable, Collection

import msgspec
import pyarrow as pa

from lakefeed.debezium.decoding.parser import with_quoted_non_finite
from lakefeed.debezium.decoding.tombstones import TopicMemory
from lakefeed.debezium.formats.framing import Unframer
from lakefeed.debezium.schemas import unescape
from lakefeed.kafka.records import KafkaRecords

CONFLUENT_KEEPS_NULLS = ("value.converter.ignore.default.for.nullables", "true")
JSON_KEEPS_NULLS = ("value.converter.replace.null.with.default", "false")
DEFAULT_OR_NULL = "holds the DEFAULT, which its converter also sends in place of NULL, in "  # and the fields' names
KEEP_NULLS = (
    "If such a column never holds NULL, list it in the table's `never_null`. Otherwise drop its DEFAULT in the "
    f"database, or give the connector Kafka's JsonConverter with {'='.join(JSON_KEEPS_NULLS)}, or Confluent's "
    f"converter with {'='.join(CONFLUENT_KEEPS_NULLS)} (repeat that under `debezium`)"
)


def is_never_null(field: str, never_null: Collection[str], settings: dict[str, str]) -> bool:
    """The setting may have the database's name, or that in the messages, which errors give."""
    return field in never_null or unescape(field, settings) in never_null


def in_doubt(
    events: pa.Table,
    batch: KafkaRecords,
    unframer: Unframer,
    memory: TopicMemory,
    settings: dict[str, str],
    null_matters: Callable[[str], bool],
) -> dict[int, str]:
    """The cause for each such event, by the index of its record. Brings `memory` up to date."""
    trusted = set(memory.nulls_sent_with)
    name, value = CONFLUENT_KEEPS_NULLS
    if settings.get(name, "").lower() == value and "apicurio" not in settings.get("value.converter", ""):
        trusted.add("short")  # Confluent's converter can use Apicurio's registry.
    suspects = {
        id: defaults
        for id, defaults in unframer.defaults_for_null.items()
        if id.kind not in trusted and any(map(null_matters, defaults))
    }
    if not suspects:
        return {}
    found: dict[str, dict[int, str]] = {id.kind: {} for id in suspects}
    for at, op, text in zip(*(events[own].to_pylist() for own in ("record", "op", "json_record")), strict=True):
        id = unframer.id_of(batch[at]) if op in ("c", "u", "r") else None
        if id is None or id not in suspects or id.kind not in found:
            continue
        row = msgspec.json.decode(with_quoted_non_finite(text.encode()))
        values = {field: row[field] for field in suspects[id] if field in row}
        if None in values.values():
            memory.nulls_sent_with = [*memory.nulls_sent_with, id.kind]
            del found[id.kind]
        elif fields := [field for field, own in values.items() if own in suspects[id][field] and null_matters(field)]:
            found[id.kind][at] = DEFAULT_OR_NULL + ", ".join(fields)
    return {at: cause for causes in found.values() for at, cause in causes.items()}
