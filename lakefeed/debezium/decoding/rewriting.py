"""Turns a batch's flattened records into envelopes."""

from collections.abc import Sequence

import pyarrow as pa

from lakefeed.debezium.decoding import records
from lakefeed.debezium.formats.framing import ENVELOPE, NO_SCHEMA, Unframed, Unusable
from lakefeed.kafka.records import KafkaRecords


def rewrite(batch: KafkaRecords, values: Unframed, keys: Unframed, primary_key: Sequence[str]) -> None:
    """Changes `values`. The connector's bookkeeping is left with no body."""
    bodies = values.bodies.to_pylist()
    for at, (record, key, body) in enumerate(zip(batch, keys.bodies.to_pylist(), bodies, strict=True)):
        if body is not None and not body.startswith(ENVELOPE):
            try:
                bodies[at] = records.as_envelope(body, key, values.schemas[at] != NO_SCHEMA, record, primary_key)
            except Unusable as cause:
                bodies[at], values.unusable[at] = None, str(cause)
    values.bodies = pa.chunked_array([bodies], pa.binary())
