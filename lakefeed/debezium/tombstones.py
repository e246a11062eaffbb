"""Finds the tombstones that are the only word of a delete.

Debezium sends a tombstone after each delete event, and sends both again when it repeats itself. Such a tombstone says
nothing new. Any other is a delete: flattening has turned the event into it, or log compaction has removed the event.
"""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from lakefeed.debezium.columns import Records
from lakefeed.debezium.keys import KeyForm
from lakefeed.debezium.timeline import Flags


class TopicForm(Struct, frozen=True, omit_defaults=True):
    """What a topic's latest row has shown."""

    key: KeyForm = KeyForm()
    has_delete_events: bool = True  # and not only tombstones, as when it is flattened without `__deleted`


class TopicMemory(Struct, omit_defaults=True):
    """What is needed of a topic's earlier records to read the next ones. It is stored with the offsets."""

    form: TopicForm | None = None
    last_deletes: dict[int, int] = {}  # by partition, if its last record was a delete event: a checksum of the key
    late_labels: list[str] = []  # those of `Origin.labels` that its first rows lacked


def lone_tombstones(
    batch: Records, tombstones: Flags, deletes: Flags, after_gap: set[int], memory: TopicMemory, masked: bool
) -> list[int]:
    """The indexes of the tombstones whose key's previous record was no delete. Brings `memory` up to date."""
    keys, partitions, gone = batch.table["key"], batch.partitions, tombstones | deletes

    def checksum(at: int) -> int:
        return 0 if masked else zlib.crc32(keys[at].as_py() or b"")  # A masked key could be guessed from it.

    lone = {at for at in after_gap if tombstones[at]}  # Log compaction may have removed an insert and its delete.
    for partition in np.flatnonzero(np.bincount(partitions)).tolist():
        rows = np.flatnonzero(partitions == partition)
        own = np.flatnonzero(tombstones[rows])
        # Nearly always the delete is the very record before.
        previous = rows[np.maximum(own - 1, 0)]
        same_key = pc.equal(keys.take(rows[own]), keys.take(previous)).fill_null(False).to_numpy()
        if len(others := own[~(same_key & gone[previous] & (own > 0))]):
            explained = _follow_a_delete(keys.take(rows), gone[rows])
            explained[0] = memory.last_deletes.get(partition) == checksum(rows[0])
            lone.update(rows[others[~explained[others]]].tolist())
        memory.last_deletes.pop(partition, None)
        if deletes[rows[-1]]:
            memory.last_deletes[partition] = checksum(rows[-1])
    return sorted(lone)


def _follow_a_delete(keys: pa.ChunkedArray, gone: Flags) -> Flags:
    """For each record of one partition. Several connectors may write to it, and put records between the two."""
    codes = pc.dictionary_encode(keys.combine_chunks(), "encode").indices.to_numpy()
    by_key = np.argsort(codes, kind="stable")
    follows = np.zeros(len(codes), bool)
    follows[by_key[1:]] = (np.diff(codes[by_key]) == 0) & gone[by_key[:-1]]
    return follows
