"""Hands the records of a connector that sends no rows to its `Reshaper`. The later steps see ordinary envelopes."""

import re
from collections.abc import Iterable

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.connectors import NAME_HEADER, connector_of
from lakefeed.debezium.decoding.tombstones import TopicForm
from lakefeed.debezium.formats.framing import Unframed, Unframer, Unusable, members
from lakefeed.debezium.reshaper import Change, Members, Message, Moments
from lakefeed.debezium.schemas import ConnectSchema
from lakefeed.debezium.source_block import SourceBlocks
from lakefeed.kafka.records import KafkaRecords

_CONNECTOR = re.compile(rb'"connector"\s*:\s*"([^"]*)"')
# How Kafka Connect's converter begins an envelope that has a row.
_ROW_STARTS = (b'{"before":{', b'{"before":null,"after":{')
_encode = msgspec.json.Encoder().encode


class Reshaping:
    def __init__(self, blocks: SourceBlocks, settings: dict[str, str], values: Unframer, keys: Unframer) -> None:
        self._reshapers = {name.encode(): reshaper(settings) for name, reshaper in blocks.reshapers.items()}
        self._values, self._keys = values, keys
        self.moments: Moments | None = None  # set by a caller that stores the rows

    def may_apply(self, envelopes: pa.ChunkedArray) -> bool:
        """For envelopes that all begin with `before`. Of one that begins with a row, it reads no more."""
        others = envelopes.filter(pc.invert(pc.or_(*(pc.starts_with(envelopes, start) for start in _ROW_STARTS))))
        return any(
            pc.any(found).as_py()
            for name, reshaper in self._reshapers.items()
            for found in (
                pc.match_substring(others, name),
                *(pc.starts_with(others, own) for own in reshaper.envelope_starts),
            )
        )

    def connector_of(self, envelope: Members) -> str | None:
        """The envelope's connector, if that has a reshaper."""
        name = _connector(envelope)
        return name.decode() if name in self._reshapers else None

    def reshape(self, values: Unframed, keys: Unframed) -> None:
        """Changes both. Each of the values must be an envelope or null."""
        value_bodies = values.bodies.to_pylist()
        for name, reshaper in self._reshapers.items():
            starts = reshaper.envelope_starts
            suspects = [at for at, own in enumerate(value_bodies) if own and (own.startswith(starts) or name in own)]
            if suspects:
                self._reshape(name, suspects, value_bodies, values, keys)
                values.bodies = pa.chunked_array([value_bodies], pa.binary())

    def reshape_tombstones(
        self, batch: KafkaRecords, keys: Unframed, tombstones: Iterable[int], form: TopicForm | None
    ) -> dict[int, str]:
        """Changes their keys. Returns the cause for each that cannot be read."""
        reshaped, unusable = {}, {}
        for at in tombstones:
            name = (form.reshaped_by or "").encode() if form else dict(batch[at].headers() or ()).get(NAME_HEADER)
            if reshaper := self._reshapers.get(name or b""):
                try:
                    key = Message(keys.body(at), self._keys.fields[keys.schemas[at]])
                    reshaped[at] = _encode(reshaper.deleted_key(key, form.was_flattened if form else None))
                    keys.schemas[at] = _number(self._keys, reshaper.key_fields)
                except Unusable as cause:
                    unusable[at] = keys.unusable.get(at, str(cause))
        if reshaped:
            bodies = pa.chunked_array([[reshaped.get(at) for at in range(len(batch))]], pa.binary())
            keys.bodies = pc.coalesce(bodies, keys.bodies)
        return unusable

    def _reshape(
        self, name: bytes, suspects: list[int], value_bodies: list[bytes | None], values: Unframed, keys: Unframed
    ) -> None:
        reshaper = self._reshapers[name]
        key_bodies = keys.bodies.to_pylist()
        changes: dict[int, Change] = {}
        value_schemas, key_schemas = values.schemas.tolist(), keys.schemas.tolist()
        for at in suspects:
            try:
                envelope = members(value_bodies[at] or b"")
            except Unusable:
                continue  # The parser judges it.
            if _connector(envelope) != name:
                continue
            try:
                sent_key = Message(key_bodies[at] or b"", self._keys.fields[key_schemas[at]])
                changes[at] = reshaper.change(envelope, self._values.fields[value_schemas[at]], sent_key)
            except Unusable as cause:
                value_bodies[at], values.unusable[at] = None, keys.unusable.get(at, str(cause))
        reshaper.finish(list(changes.values()), self.moments)
        for at, change in changes.items():
            key_bodies[at], value_bodies[at] = _encode(change.key), _encode(change.envelope)
        if reshaped := list(changes):
            keys.bodies = pa.chunked_array([key_bodies], pa.binary())
            keys.schemas[reshaped] = _number(self._keys, reshaper.key_fields)
            values.schemas[reshaped] = _number(self._values, reshaper.row_fields)


def _connector(envelope: Members) -> bytes:
    source = bytes(envelope.get("source", b""))
    if found := _CONNECTOR.search(source):
        return found[1]
    try:
        return (connector_of(None, members(source)) or "").encode()
    except Unusable:
        return b""


def _number(unframer: Unframer, fields: list[ConnectSchema]) -> int:
    if fields not in unframer.fields:
        unframer.fields.append(fields)
    return unframer.fields.index(fields)
