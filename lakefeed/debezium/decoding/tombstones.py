"""Finds the tombstones that stand for a delete by themselves, called lone tombstones.

Debezium sends a tombstone after each delete event, and sends both again when it repeats itself. Such a tombstone says
nothing new. Any other is a delete: flattening has turned the event into it, or log compaction has removed the event.
"""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from lakefeed.debezium.decoding.keys import KeyForm
from lakefeed.kafka.records import KafkaRecords
from lakefeed.model.arrays import Flags, Ints

# A sender is the connector that wrote an event, as a number.
_UNNAMED = 0  # The event does not name its connector.
_NO_EVENT = -1  # The record is no event.


class TopicForm(Struct, frozen=True, omit_defaults=True):
    """How a topic writes its keys and its deletes, as its latest row shows."""

    key: KeyForm = KeyForm()
    has_delete_events: bool = True  # false if it has only tombstones, as when it is flattened without `__deleted`
    reshaped_by: str | None = None  # the connector whose `Reshaper` makes rows of its records
    was_flattened: bool = False  # noted only for such a topic


class TopicMemory(Struct, omit_defaults=True):
    """What is needed of a topic's earlier records to read the next ones. It is stored with the offsets."""

    form: TopicForm | None = None
    # By partition and sender, if its last record there was a delete event: a checksum of the key.
    last_deletes: dict[int, dict[int, int]] = {}
    late_labels: list[str] = []  # the names in `Origin.labels` that the topic's first rows lacked
    nulls_sent_with: list[str] = []  # the kinds of schema id whose records have had null in a column with a default


def sender_number(connector_name: str | None) -> int:
    return zlib.crc32(connector_name.encode(errors="replace")) if connector_name else _UNNAMED


def lone_tombstones(
    batch: KafkaRecords, events: pa.Table, tombstones: Flags, after_gap: set[int], memory: TopicMemory, masked: bool
) -> list[int]:
    """The indexes of the tombstones that belong to no delete event. Brings `memory` up to date.

    `events` are those of the batch's other records, usable or not. A `masked` table remembers nothing of a key.
    """
    deletes, senders = np.zeros(len(batch), bool), np.full(len(batch), _NO_EVENT)
    deletes[events["record"].filter(pc.equal(events["op"], "d")).to_numpy()] = True
    senders[events["record"].to_numpy()] = events["sender"].to_numpy()

    lone = {at for at in after_gap if tombstones[at]}  # Log compaction may have removed an insert and its delete.
    for partition in np.flatnonzero(np.bincount(batch.partitions)).tolist():
        rows = np.flatnonzero(batch.partitions == partition)
        own = _PartitionRecords(batch.table["key"].take(rows), tombstones[rows], deletes[rows], senders[rows], masked)
        if waiting := own.pair(memory.last_deletes.pop(partition, {})):
            memory.last_deletes[partition] = waiting
        lone.update(rows[own.lone()].tolist())
    return sorted(lone)


class _PartitionRecords:
    """Pairs the deletes and the tombstones of one partition.

    Several connectors may write to it, and one's records may come between another's delete and its tombstone.
    """

    def __init__(self, keys: pa.ChunkedArray, tombstones: Flags, deletes: Flags, senders: Ints, masked: bool) -> None:
        self._keys, self._senders, self._masked, self._removes_row = keys, senders, masked, tombstones | deletes
        self._tombstones, self._deletes = tombstones.copy(), deletes.copy()  # those that are not paired yet
        # Nearly always the delete is the very record before.
        before = np.flatnonzero(deletes[:-1] & tombstones[1:])
        paired = before[pc.equal(keys.take(before), keys.take(before + 1)).fill_null(False).to_numpy()]
        self._deletes[paired] = self._tombstones[paired + 1] = False

    def pair(self, earlier: dict[int, int]) -> dict[int, int]:
        """Takes the deletes that waited for their tombstones before the batch, and returns those that wait after it."""
        waiting = {}
        for sender, checksum in earlier.items():
            if self._still_waits(sender, checksum, 0, masked=self._masked):
                waiting[sender] = checksum
        next_sender = np.append(self._senders[1:], _NO_EVENT)
        for at in np.flatnonzero(self._deletes & (next_sender != self._senders)).tolist():
            sender = int(self._senders[at])
            if self._still_waits(sender, self._checksum(at, masked=False), at + 1, masked=False):
                waiting[sender] = self._checksum(at, self._masked)
        return waiting

    def lone(self) -> Flags:
        if not self._tombstones.any():
            return self._tombstones
        return self._tombstones & ~_follow_a_delete(self._keys, self._removes_row)

    def _still_waits(self, sender: int, checksum: int, start: int, masked: bool) -> bool:
        """Pairs a delete with its tombstone, which comes before the next event that may be of the same connector.

        True if the batch ends before either comes.
        """
        later = self._senders[start:]
        ends = later != _NO_EVENT if sender == _UNNAMED else (later == sender) | (later == _UNNAMED)
        end = start + int(ends.argmax()) if ends.any() else len(self._senders)
        for at in (start + np.flatnonzero(self._tombstones[start:end])).tolist():
            if self._checksum(at, masked) == checksum:
                self._tombstones[at] = False
                return False
        return end == len(self._senders)

    def _checksum(self, at: int, masked: bool) -> int:
        return 0 if masked else zlib.crc32(self._keys[at].as_py() or b"")  # A masked key could be guessed from it.


def _follow_a_delete(keys: pa.ChunkedArray, removes_row: Flags) -> Flags:
    """For each record of one partition, whether its key's previous record was a delete or a tombstone."""
    codes = pc.dictionary_encode(keys.combine_chunks(), "encode").indices.to_numpy()
    by_key = np.argsort(codes, kind="stable")
    follows = np.zeros(len(codes), bool)
    follows[by_key[1:]] = (np.diff(codes[by_key]) == 0) & removes_row[by_key[:-1]]
    return follows
