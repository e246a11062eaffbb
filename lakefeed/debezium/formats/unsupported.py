"""Formats that lakefeed knows by sight and does not read. They stop the table, so that the records stay in Kafka."""

import re
from collections.abc import Mapping
from typing import Any

from lakefeed.errors import TableStopped
from lakefeed.kafka.records import Headers

# Kafka keeps the records that were written before the connector was mended.
THEN_ANEW = (
    "The records that are there stay as they are, so have the connector write to a new topic, put that in the table's "
    "`topics`, and load the table anew with `lakefeed snapshot`."
)

_BY_START = {
    rb"Struct\{\w+=": "text from StringConverter",
    rb"Obj\x01": "Avro container files",
    rb"\xc3\x01.{9}": "Avro's single-object encoding",
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd": "compressed by the producer's serializer",
    rb"\xac\xed\x00\x05": "serialized Java objects",
    rb"<\?xml": "XML",
}
_BY_MEMBERS = {
    ("specversion", "id", "source", "type"): "CloudEvents",
    ("database", "table", "type", "isDdl"): "Canal's JSON",
    ("database", "table", "type", "ts", "data"): "Maxwell's JSON",
    ("table", "op_type", "op_ts"): "GoldenGate's JSON",
    ("data", "metadata", "record-type"): "AWS DMS's JSON",
}
_BY_HEADER = {
    ("ce_specversion", b""): "CloudEvents",
    ("content-type", b"avro/binary+"): "Avro with its schemas in Azure's registry",
    ("value.schema.version.id", b""): "Avro with its schemas in Cloudera's registry",
}
_DEBEZIUMS_ENVELOPE = re.compile(rb'\s*\{\s*"before"')  # Its row may have columns of any name.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_FEWEST_OF_A_FORMAT = 2  # One record alone may be damaged.


class UnsupportedFormat(TableStopped):
    def __init__(self, name: str, fix: str = "Give the connector a converter that docs/formats.md lists.") -> None:
        super().__init__(f"The records are {name}, which lakefeed does not read.", f"{fix} {THEN_ANEW}")


def is_cloud_event(members: Mapping[str, Any]) -> bool:
    """For a value that would otherwise pass for a flattened row."""
    return "specversion" in members and bytes(members.get("type", b"")).startswith(b'"io.debezium.')


def refuse_known_formats(unusable: Mapping[int, tuple[bytes, Headers]], last_usable: int) -> None:
    """`unusable` has the values of a batch that are no change events, by their index.

    One stray record before a usable one does not stop the table, and neither do records that are merely damaged.
    """
    names = {at: name for at, value in unusable.items() if (name := _format_of(*value))}
    if len(names) > 1 or max(names, default=-1) > last_usable:
        raise UnsupportedFormat(names[min(names)])


def refuse_unknown_binary(values: list[bytes]) -> None:
    """For the values of a topic that has not had one usable record."""
    if len(values) >= _FEWEST_OF_A_FORMAT and all(_CONTROL_BYTE.search(value) for value in values):
        raise UnsupportedFormat("in a binary form with no schema id, or encrypted")


def _format_of(body: bytes, headers: Headers) -> str | None:
    if _DEBEZIUMS_ENVELOPE.match(body):
        return None
    names = [name for start, name in _BY_START.items() if re.match(start, body, re.DOTALL)]
    names += [name for members, name in _BY_MEMBERS.items() if all(b'"%b"' % own.encode() in body for own in members)]
    given = {name: value or b"" for name, value in headers or ()}
    names += [name for (own, start), name in _BY_HEADER.items() if own in given and given[own].startswith(start)]
    return names[0] if names else None
