"""Turns a batch's flattened records into envelopes, and those of its tombstones that are the only word of a delete."""

import pyarrow as pa

from lakefeed.debezium import records
from lakefeed.debezium.framing import ENVELOPE, NO_SCHEMA, Unframed, Unusable
from lakefeed.debezium.records import Record

Flattened = dict[tuple[str, int | None], bool]  # by topic and partition; None stands for the rest


def rewrite(
    batch: list[Record], values: Unframed, keys: list[bytes | None], after_gap: set[int], flattened: Flattened
) -> None:
    """Changes `values`, and notes in `flattened` which form each partition has."""
    topic, bodies = batch[0].topic(), values.bodies.to_pylist()
    previous: dict[int, bytes] = {}
    previous_key: dict[int, bytes | None] = {}
    waiting: dict[int, list[int]] = {}  # tombstones that the partition's next record will explain

    def delete(at: int, neighbour: bytes | None) -> None:
        bodies[at], values.schemas[at] = records.as_delete(batch[at], neighbour), NO_SCHEMA

    for at, (record, body) in enumerate(zip(batch, bodies, strict=True)):
        partition = record.partition()
        if body is None:
            if at in values.unusable or keys[at] is None:
                continue
            flat = flattened.get((topic, partition), flattened.get((topic, None)))
            if flat:
                delete(at, None)
            elif (
                at in after_gap or previous_key.get(partition) != keys[at] or not records.is_delete(previous[partition])
            ):
                waiting.setdefault(partition, []).append(at)
            continue
        flat = False
        if not body.startswith(ENVELOPE):
            try:
                body, flat = records.as_envelope(body, keys[at], values.schemas[at] != NO_SCHEMA, record)
            except Unusable as cause:
                body, values.unusable[at] = None, str(cause)
            bodies[at] = body
        if body:
            flattened[topic, partition] = flattened[topic, None] = flat
            previous[partition], previous_key[partition] = body, keys[at]
            for tombstone in waiting.pop(partition, ()):
                if flat or tombstone in after_gap:
                    delete(tombstone, None if flat else body)
    for partition, tombstones in waiting.items():
        flat = flattened.get((topic, None), True)
        for at in tombstones:
            if flat or at in after_gap:
                delete(at, None if flat else previous.get(partition))
    values.bodies = pa.chunked_array([bodies], pa.binary())
