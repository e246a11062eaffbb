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

# Enough to tell one key from the next, and too little to give away a key that is masked.
_CHECKSUM_BITS = 0xFFFF


class TopicForm(Struct, frozen=True, omit_defaults=True):
    """What a topic's latest row has shown."""

    key: KeyForm = KeyForm()
    has_delete_events: bool = True  # and not only tombstones, as when it is flattened without `__deleted`


class TopicMemory(Struct, omit_defaults=True):
    """What is needed of a topic's earlier records to read a tombstone. It is stored with the offsets."""

    form: TopicForm | None = None
    last_deletes: dict[int, int] = {}  # by partition, if its last record was a delete: a checksum of the key


def lone_tombstones(
    batch: Records, tombstones: Flags, deletes: Flags, after_gap: set[int], last_deletes: dict[int, int]
) -> list[int]:
    """The indexes of the tombstones whose key's previous record was no delete. Brings `last_deletes` up to date."""
    keys, partitions = batch.table["key"], batch.partitions
    gone = tombstones | deletes
    lone = [at for at in after_gap if tombstones[at]]  # Log compaction may have removed an insert and its delete.
    for partition in np.flatnonzero(np.bincount(partitions)).tolist():
        rows = np.flatnonzero(partitions == partition)
        own = np.flatnonzero(tombstones[rows])
        # Nearly always the delete is the very record before.
        previous = rows[np.maximum(own - 1, 0)]
        same_key = pc.equal(keys.take(rows[own]), keys.take(previous)).fill_null(False).to_numpy()
        if len(others := own[~(same_key & gone[previous] & (own > 0))]):
            explained = _follow_a_delete(keys.take(rows), gone[rows], last_deletes.get(partition))
            lone += rows[others[~explained[others]]].tolist()
        last_deletes.pop(partition, None)
        if gone[rows[-1]]:
            last_deletes[partition] = _checksum(keys[rows[-1]].as_py())
    return sorted(set(lone))


def _follow_a_delete(keys: pa.ChunkedArray, gone: Flags, last_delete: int | None) -> Flags:
    """For each record of one partition. Several connectors may write to it, and put records between the two."""
    codes = pc.dictionary_encode(keys.combine_chunks(), "encode").indices.to_numpy()
    by_key = np.argsort(codes, kind="stable")
    follows = np.zeros(len(codes), bool)
    follows[by_key[1:]] = (np.diff(codes[by_key]) == 0) & gone[by_key[:-1]]
    follows[0] = last_delete == _checksum(keys[0].as_py())
    return follows


def _checksum(key: bytes | None) -> int:
    return zlib.crc32(key or b"") & _CHECKSUM_BITS
